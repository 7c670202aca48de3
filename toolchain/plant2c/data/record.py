"""Measured inputs and outputs, as unbroken stretches of evenly spaced samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plant2c.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_CHANNELS = 64
MAX_MAGNITUDE = 1e30


class Origin(msgspec.Struct, frozen=True):
    """What a log said besides its numbers, and how its columns were chosen."""

    sample_time: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """In seconds."""
    units: tuple[str, ...] = ()
    """For each input, and then each output; likewise their positions, from 1."""
    positions: tuple[int, ...] = ()
    width: int = 0
    """How many columns the log had."""
    by_position: bool = False
    time: str | int | None = None
    """The time column, if the user chose it."""
    hold_missing: bool = False


@dataclass(frozen=True)
class Record:
    """Stretches laid end to end: `u` and `y` have one row per sample and no missing values."""

    u: Floats
    y: Floats
    starts: Integers
    """The first row of each stretch. Nothing before it may be used to predict what follows."""
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    origin: Origin = field(default_factory=Origin)
    notes: tuple[str, ...] = ()
    """What the user should know of how it was read."""
    held: Mask | None = None
    """The rows in which an earlier value stands in for a missing output. They are never fitted or scored."""

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def lengths(self) -> Integers:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def age(self) -> Integers:
        """For each row, how many rows of its stretch come before it."""
        return np.arange(len(self)) - np.repeat(self.starts, self.lengths)

    @property
    def is_measured(self) -> Mask:
        return np.ones(len(self), dtype=bool) if self.held is None else ~self.held

    def rows_after(self, memory: int) -> Integers:
        """Those whose lags, up to `memory`, stay within their stretch."""
        return np.flatnonzero((self.age >= memory) & self.is_measured)

    def lagged(self, values: Floats, rows: Integers, lag: int) -> Floats:
        """`values` has one row per sample. Before its stretch, a signal is taken to have rested."""
        return values[rows - np.minimum(lag, self.age[rows])]

    def part(self, *spans: tuple[int, int]) -> "Record":
        """The rows in these [start, stop) spans, each of which begins a new stretch."""
        pieces = [np.arange(max(start, 0), min(stop, len(self))) for start, stop in spans]
        rows = np.concatenate(pieces)
        begins = (self.age[rows] == 0) | np.concatenate([piece == piece[:1] for piece in pieces])
        held = None if self.held is None else self.held[rows]
        return replace(self, u=self.u[rows], y=self.y[rows], starts=np.flatnonzero(begins), held=held)

    def thinned(self, limit: int, pieces: int = 4) -> "Record":
        """At most `limit` rows, in long pieces spread evenly from the first row to the last."""
        if len(self) <= limit:
            return self
        length = limit // pieces
        firsts = np.linspace(0, len(self) - length, pieces).astype(int)
        return self.part(*((first, first + length) for first in firsts))

    @classmethod
    def from_logs(
        cls,
        logs: Iterable[tuple[Floats, Floats]],
        input_names: Sequence[str],
        output_names: Sequence[str],
        hold_missing: bool = False,
    ) -> "Record":
        """Join (u, y) pairs.

        A row with a NaN is dropped, and splits its log, unless `hold_missing` bridges it.
        """
        if not output_names:
            raise InputError("there must be at least one output")
        if max(len(input_names), len(output_names)) > MAX_CHANNELS:
            raise InputError(f"the limit is {MAX_CHANNELS} inputs and {MAX_CHANNELS} outputs")
        inputs, outputs, begins, held = [], [], [], []
        for u, given in logs:
            y = _bridged(u, given) if hold_missing else given
            complete = ~(np.isnan(u).any(axis=1) | np.isnan(y).any(axis=1))
            inputs.append(u[complete])
            held.append(np.isnan(given[complete]).any(axis=1))
            outputs.append(y[complete])
            begins.append(~np.concatenate([[False], complete])[:-1][complete])
        if not sum(map(len, outputs)):
            raise InputError("no row has a number in every chosen column")
        u, y = (np.ascontiguousarray(np.concatenate(side)) for side in (inputs, outputs))
        for name, column in zip([*input_names, *output_names], [*u.T, *y.T], strict=True):
            if (peak := np.abs(column).max()) > MAX_MAGNITUDE:
                raise InputError(f"{name!r} holds {peak:g}, and the limit is {MAX_MAGNITUDE:g}")
        record = cls(u, y, np.flatnonzero(np.concatenate(begins)), tuple(input_names), tuple(output_names))
        return (
            replace(record, held=np.concatenate(held), origin=Origin(hold_missing=True))
            if hold_missing
            else record
        )

    @classmethod
    def from_arrays(cls, u: Any, y: Any, hold_missing: bool = False) -> "Record":
        """From arrays or data frames, or from lists of them, one per log. `u` may be None."""
        several = isinstance(y, list | tuple) and len(y) > 0 and all(getattr(log, "ndim", 0) for log in y)
        y_logs = list(y) if several else [y]
        u_logs = [None] * len(y_logs) if u is None else list(u) if several else [u]
        if len(u_logs) != len(y_logs):
            raise InputError(f"u has {len(u_logs)} logs and y has {len(y_logs)}")
        logs, names = [], set()
        for u_log, y_log in zip(u_logs, y_logs, strict=True):
            outputs, output_names = as_columns(y_log, "y")
            inputs, input_names = as_columns(np.empty((len(outputs), 0)) if u_log is None else u_log, "u")
            if len(inputs) != len(outputs):
                raise InputError(f"u has {len(inputs)} rows and y has {len(outputs)}")
            logs.append((inputs, outputs))
            names.add((input_names, output_names))
        if len(names) > 1:
            raise InputError("the logs do not all have the same columns")
        return cls.from_logs(logs, *names.pop(), hold_missing)


def _bridged(u: Floats, y: Floats) -> Floats:
    """Each missing output takes its last value, unless the inputs have been missing since."""
    rows = np.arange(len(y))[:, None]
    last = np.maximum.accumulate(np.where(np.isnan(y), -1, rows), axis=0)
    broken = np.maximum.accumulate(np.where(np.isnan(u).any(axis=1, keepdims=True), rows, -1), axis=0)
    return np.where(last > broken, np.take_along_axis(y, last, axis=0), np.nan)


def numbered(letter: str, count: int) -> tuple[str, ...]:
    """Names for channels that have none: y alone, or y1, y2 and so on."""
    return (letter,) if count == 1 else tuple(f"{letter}{channel + 1}" for channel in range(count))


def as_columns(table: Any, letter: str) -> tuple[Floats, tuple[str, ...]]:
    """An array, a series or a data frame as a matrix with one column per channel, and their names."""
    try:
        if np.iscomplexobj(table):
            raise TypeError("it is complex")
        values = np.ma.filled(np.asanyarray(table, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{letter} must hold real numbers: {error}") from error
    if values.ndim not in (1, 2):
        raise InputError(f"{letter} must have one row per sample, and its shape is {values.shape}")
    values = values[:, None] if values.ndim == 1 else values
    labels = list(getattr(table, "columns", [getattr(table, "name", None)]))
    named = all(isinstance(label, str) for label in labels)
    return values, tuple(labels) if named else numbered(letter, values.shape[1])
