"""How a log is to be read: what the file itself cannot show."""

import io
import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import msgspec

from plant2c.errors import InputError

NONE = "none"
"""As `time`, it ignores the log's times. As `missing`, it believes every number."""

Missing = str | float | Sequence[str | float] | None


class ReadingOptions(TypedDict, total=False):
    """The keywords of every function that reads logs. None leaves one as it was."""

    time: str | int | None
    """The time column, perhaps with its unit, as in 'timestamp [us]'; or "none"."""
    sample_time: float | None
    """In seconds. It resamples a log that has times, and states the sample time of one that has not."""
    decimal: str | None
    """"." or ",", for numbers such as 1,839 that could be read either way."""
    encoding: str | None
    missing: Missing
    """Further numbers or words that stand for a missing value."""
    unwrap: str | int | Sequence[str | int] | None
    """Angles or counters, each as 'COLUMN' or 'COLUMN:PERIOD'."""
    bridge: float | None
    """The longest pause to interpolate over, in seconds."""
    hold_missing: bool | None
    """Whether a missing output takes its last value, instead of ending the stretch."""


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """The checked `ReadingOptions`. A model keeps them, and reads its other logs alike."""

    time: str | int | None = None
    sample_time: float | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    unwrap: tuple[str, ...] = ()
    bridge: float | None = None
    hold_missing: bool = False

    def __post_init__(self) -> None:
        if self.sample_time is not None and not 0 < self.sample_time < math.inf:
            raise InputError(
                f"the sample time must be a number of seconds above zero, not {self.sample_time}"
            )
        if self.bridge is not None and not 0 <= self.bridge < math.inf:
            raise InputError(f"the pause to bridge must be zero or more seconds, not {self.bridge}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, ValueError) as error:
                raise InputError(
                    f"{self.encoding!r} is not an encoding of text, such as utf-8, cp1252 or shift_jis"
                ) from error

    def updated(self, **options: Unpack[ReadingOptions]) -> "Reading":
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            if name not in self.__struct_fields__:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if name in ("missing", "unwrap"):
                several = value if isinstance(value, list | tuple) else [value]
                given[name] = tuple(map(str, several))
            elif name in ("sample_time", "bridge"):
                given[name] = float(value)
        return Reading(**(msgspec.structs.asdict(self) | given))

    @property
    def ignores_time(self) -> bool:
        return isinstance(self.time, str) and self.time.lower() == NONE

    @property
    def believes_every_number(self) -> bool:
        return NONE in self.missing
