"""Which past samples a model sees: as the user states them, and as a search fills them in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec

from plant2c.data.record import Floats, Integers, Record
from plant2c.errors import InputError
from plant2c.fit.settings import whole_number

MAX_LAG = 2000

LagSetting = int | Sequence[int | Sequence[int]] | None
"""One count for every channel, or one entry per channel: a count, or a list of the very lags."""

DelaySetting = int | Sequence[int] | None

Delays = tuple[int, ...]
"""Each input's dead time, in samples."""


class Factor(msgspec.Struct, frozen=True, order=True, array_like=True):
    """A lagged signal less its origin. The kind "dy" is the increment y(k - lag) - y(k - lag - 1).

    The kind "predicted" is the model's own past output, even while it observes.
    """

    kind: Literal["u", "y", "dy", "predicted"]
    channel: Annotated[int, msgspec.Meta(ge=0)]
    lag: Annotated[int, msgspec.Meta(ge=0, le=2 * MAX_LAG)]
    origin: float = 0.0

    @property
    def memory(self) -> int:
        return self.lag + 1 if self.kind == "dy" else self.lag

    def values(self, record: Record, rows: Integers) -> Floats:
        column = (record.u if self.kind == "u" else record.y)[:, self.channel]
        lagged = record.lagged(column, rows, self.lag)
        if self.kind == "dy":
            return lagged - record.lagged(column, rows, self.lag + 1)
        return lagged - self.origin


@dataclass(frozen=True, order=True)
class Lags:
    """For each channel, its lags in ascending order."""

    y: tuple[tuple[int, ...], ...]
    u: tuple[tuple[int, ...], ...]

    @property
    def memory(self) -> int:
        return max((lag for lags in (*self.y, *self.u) for lag in lags), default=0)

    @property
    def longest_delay(self) -> int:
        return max((lags[0] for lags in self.u if lags), default=0)

    @property
    def regressors(self) -> list[Factor]:
        """Each output's lags, and then each input's."""
        outputs = [Factor("y", channel, lag) for channel, lags in enumerate(self.y) for lag in lags]
        inputs = [Factor("u", channel, lag) for channel, lags in enumerate(self.u) for lag in lags]
        return outputs + inputs


@dataclass(frozen=True)
class LagRequest:
    """The lag settings, one entry per channel. None is left to the search."""

    y: tuple[int | tuple[int, ...] | None, ...]
    u: tuple[int | tuple[int, ...] | None, ...]
    delays: tuple[int | None, ...]
    controlled: frozenset[int] = frozenset()
    """Inputs that a search must delay: within one sample the log shows their controller, not the plant."""

    @classmethod
    def of(
        cls, record: Record, y_lags: LagSetting = None, u_lags: LagSetting = None, delay: DelaySetting = None
    ) -> "LagRequest":
        request = cls.parse(y_lags, u_lags, delay, record.u.shape[1], record.y.shape[1])
        return replace(request, controlled=record.controlled)

    @classmethod
    def parse(
        cls, y_lags: LagSetting, u_lags: LagSetting, delay: DelaySetting, inputs: int, outputs: int
    ) -> "LagRequest":
        y = _per_channel("y lags", y_lags, outputs, "outputs", lowest_lag=1)
        u = _per_channel("u lags", u_lags, inputs, "inputs", lowest_lag=0)
        delays = []
        for lags, given in zip(
            u, _per_channel("delay", delay, inputs, "inputs", lowest_lag=None), strict=True
        ):
            if isinstance(lags, tuple) and given:
                raise InputError("a list of u lags already says when they start: leave the delay out")
            has_nothing_to_delay = isinstance(lags, tuple) or lags == 0
            delays.append(0 if has_nothing_to_delay else given)
        return cls(y, u, tuple(delays))

    def fill(self, y_count: int, u_count: int, delays: Sequence[int]) -> Lags:
        """These choices, wherever the user made none."""
        firsts = self.fill_delays(delays)
        return Lags(
            tuple(_window(given, y_count, 1) for given in self.y),
            tuple(_window(given, u_count, first) for given, first in zip(self.u, firsts, strict=True)),
        )

    def fill_delays(self, delays: Sequence[int]) -> Delays:
        allowed = (
            max(delay, 1) if channel in self.controlled else delay for channel, delay in enumerate(delays)
        )
        return tuple(
            delay if given is None else given for given, delay in zip(self.delays, allowed, strict=True)
        )

    @property
    def smallest(self) -> Lags:
        return self.fill(1, 1, [0] * len(self.delays))


def sooner(delays: Delays) -> Delays:
    """By one sample. A linear model does not see an input that acts sooner only through a nonlinearity."""
    return tuple(max(delay - 1, 0) for delay in delays)


def _window(given: int | tuple[int, ...] | None, count: int, first: int) -> tuple[int, ...]:
    if isinstance(given, tuple):
        return given
    return tuple(range(first, first + (count if given is None else given)))


def _per_channel(
    name: str, setting: Any, channels: int, side: str, lowest_lag: int | None
) -> tuple[Any, ...]:
    if setting is None:
        return (None,) * channels
    entries = list(setting) if hasattr(setting, "__len__") else [setting]
    if len(entries) not in (1, channels):
        raise InputError(f"{name}: {len(entries)} values for {channels} {side}; give one, or one for each")

    def checked(entry: Any) -> int | tuple[int, ...]:
        if lowest_lag is not None and hasattr(entry, "__len__"):
            return tuple(sorted({whole_number(name, lag, lowest_lag, MAX_LAG) for lag in entry}))
        return whole_number(name, entry, 0, MAX_LAG)

    return tuple(map(checked, entries)) * (channels if len(entries) == 1 else 1)
