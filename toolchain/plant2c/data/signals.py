"""What is known of each input and output once the log is gone."""

import math
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record, numbered
from plant2c.errors import InputError

GivenRanges = Sequence[float] | Sequence[Sequence[float]] | None
"""(low, high) for every channel, or one such pair per channel."""

MIN_SPAN = 1e-30
LEAST_WIDTH = 1e-9  # of a value's size: a narrower range is rounding
FEWEST_ROWS = 16


class Span(msgspec.Struct, frozen=True, array_like=True):
    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"{self} is not a range: it needs finite ends, the lower one first")

    def __str__(self) -> str:
        return f"{self.low:.7g} to {self.high:.7g}"

    @classmethod
    def around(cls, value: float) -> "Span":
        """For something that never moved."""
        margin = abs(value) / 2 if abs(value) > MIN_SPAN else 1.0
        return cls(value - margin, value + margin)

    @classmethod
    def holding(cls, values: Floats) -> "Span":
        """From the least to the most, unless they differ only by rounding."""
        low = float(values.min())
        high = float(values.max())
        return cls(low, high) if high - low > max(MIN_SPAN, LEAST_WIDTH * abs(low)) else cls.around(low)

    @property
    def width(self) -> float:
        return self.high - self.low

    def widened(self, factor: float) -> "Span":
        extra = self.width * (factor - 1) / 2
        return Span(self.low - extra, self.high + extra)

    def reach_from(self, centre: float) -> float:
        """The distance to the further end."""
        return max(self.high - centre, centre - self.low)

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))

    def covers(self, other: "Span") -> bool:
        return self.low <= other.low and other.high <= self.high


class Signal(msgspec.Struct, frozen=True):
    name: str
    training: Span
    """What training met: the measurements and, for an output, the model's predictions of them."""
    limits: Span
    """The model clamps the signal to this range."""
    mean: float
    deviation: float
    centre: float
    """A round number near the middle. Polynomials and integer words both count from it."""
    whole: bool
    """The column held only whole numbers, such as ADC counts."""
    unit: str = ""
    unmeasured: bool | msgspec.UnsetType = msgspec.UNSET
    """True of an output that the log has and the device will not. Otherwise files leave the field out."""

    @classmethod
    def describe(cls, name: str, values: Floats, unit: str = "") -> "Signal":
        if is_constant(values):
            span = Span.around(float(values[0]))
            deviation = span.width / math.sqrt(12)  # of values spread evenly over it
            centre = roundest(span.widened(0.5), whole=False)
            return cls(name, span, span.widened(2), float(values[0]), deviation, centre, False, unit)
        span = Span(float(values.min()), float(values.max()))
        whole = bool((values == np.round(values)).all())
        centre = roundest(span.widened(0.5), whole)
        return cls(
            name, span, span.widened(2), float(values.mean()), float(values.std()), centre, whole, unit
        )

    @property
    def float32_step(self) -> float:
        return float(np.spacing(np.float32(self.training.reach_from(0))))

    def require_float32(self, needer: str) -> None:
        if self.float32_step > self.deviation / 8:
            raise InputError(
                f"{needer} works in float32, which cannot resolve {self.name!r}: it varies by "
                f"{self.deviation:.2g} about {self.mean:.7g}. Subtract that offset in the log"
            )

    def including(self, values: Floats) -> "Signal":
        span = Span(min(self.training.low, float(values.min())), max(self.training.high, float(values.max())))
        return msgspec.structs.replace(self, training=span, limits=span.widened(2))

    def reaching(self, span: Span) -> "Signal":
        """With limits that hold this span too, and an overshoot."""
        return msgspec.structs.replace(self, limits=self.limits.joined(span.widened(1.5)))

    def extent(self, span: Span) -> float:
        """How far the span goes from the middle of the training range, whose own ends count as 1."""
        return span.reach_from((self.training.low + self.training.high) / 2) / (self.training.width / 2)


def training_ends(signals: Sequence[Signal]) -> Floats:
    """A row of the lowest values in training, and a row of the highest."""
    return np.array([(signal.training.low, signal.training.high) for signal in signals]).reshape(-1, 2).T


def is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) < max(MIN_SPAN, 1e-13 * abs(values[0])))


def describe(record: Record, constant_inputs: bool = False) -> tuple[tuple[Signal, ...], tuple[Signal, ...]]:
    """The record's inputs, and its outputs. `constant_inputs` is for a model that is told their effect."""
    names = (*record.input_names, *record.output_names)
    split = len(record.input_names)
    if len(record) < FEWEST_ROWS:
        raise InputError(
            f"too few rows: the log has {len(record)} complete ones, and a fit needs at least {FEWEST_ROWS}"
        )
    signals = []
    for place, (name, values) in enumerate(zip(names, [*record.u.T, *record.y.T], strict=True)):
        if is_constant(values) and not (constant_inputs and place < split):
            if place < split:
                remedy = "so its effect cannot be learnt: leave it out, or log a run that varies it"
                raise InputError(f"the input {name!r} never moves from {values[0]:g}, {remedy}")
            raise InputError(
                f"the output {name!r} is constant at {values[0]:g}, so there is nothing to model"
            )
        signals.append(
            Signal.describe(name, values, record.origin.units[place] if record.origin.units else "")
        )
    for channel in record.unmeasured:
        signals[split + channel] = msgspec.structs.replace(signals[split + channel], unmeasured=True)
    return tuple(signals[:split]), tuple(signals[split:])


def roundest(span: Span, whole: bool) -> float:
    """The multiple of the largest power of two that lies in the span: zero, if that does."""
    step = 2.0 ** math.ceil(math.log2(max(abs(span.low), abs(span.high))) + 1)
    while (multiple := math.ceil(span.low / step) * step) > span.high:
        step /= 2
    return float(math.floor(multiple)) if whole else multiple


def symbols(inputs: Sequence[Signal], outputs: Sequence[Signal]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What equations and C call the signals: their own names if all are plain words, else u1, y1, ..."""
    names = [signal.name for signal in (*inputs, *outputs)]
    plain = all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,23}", name) for name in names)
    if plain and len(set(names)) == len(names):
        return tuple(names[: len(inputs)]), tuple(names[len(inputs) :])
    return numbered("u", len(inputs)), numbered("y", len(outputs))
