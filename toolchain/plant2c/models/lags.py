"""Which past samples a model sees: as the user states them, and as a search fills them in."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from plant2c.errors import InputError

MAX_LAG = 2000

LagSetting = int | Sequence[int | Sequence[int]] | None
"""One count for every channel, or one entry per channel: a count, or a list of the very lags."""

DelaySetting = int | Sequence[int] | None


@dataclass(frozen=True, order=True)
class Lags:
    """For each channel, its lags in ascending order."""

    y: tuple[tuple[int, ...], ...]
    u: tuple[tuple[int, ...], ...]

    @property
    def memory(self) -> int:
        return max((lag for lags in (*self.y, *self.u) for lag in lags), default=0)


@dataclass(frozen=True)
class LagRequest:
    """The lag settings, one entry per channel. None is left to the search."""

    y: tuple[int | tuple[int, ...] | None, ...]
    u: tuple[int | tuple[int, ...] | None, ...]
    delays: tuple[int | None, ...]

    @classmethod
    def parse(
        cls, y_lags: LagSetting, u_lags: LagSetting, delay: DelaySetting, inputs: int, outputs: int
    ) -> "LagRequest":
        y = _per_channel("y lags", y_lags, outputs, "outputs", lowest_lag=1)
        u = _per_channel("u lags", u_lags, inputs, "inputs", lowest_lag=0)
        delays = _per_channel("delay", delay, inputs, "inputs", lowest_lag=None)
        if any(isinstance(lags, tuple) and given for lags, given in zip(u, delays, strict=True)):
            raise InputError("a list of u lags already says when they start: leave the delay out")
        fixed = (
            0 if isinstance(lags, tuple) or lags == 0 else given
            for lags, given in zip(u, delays, strict=True)
        )
        return cls(y, u, tuple(fixed))

    def fill(self, y_count: int, u_count: int, delays: Sequence[int]) -> Lags:
        """These choices, wherever the user made none."""

        def lags(given: int | tuple[int, ...] | None, count: int, first: int) -> tuple[int, ...]:
            return (
                given
                if isinstance(given, tuple)
                else tuple(range(first, first + (count if given is None else given)))
            )

        firsts = [delay if given is None else given for given, delay in zip(self.delays, delays, strict=True)]
        return Lags(
            tuple(lags(given, y_count, 1) for given in self.y),
            tuple(lags(given, u_count, first) for given, first in zip(self.u, firsts, strict=True)),
        )


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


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
