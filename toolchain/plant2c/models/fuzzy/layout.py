"""Which signals each system of a cascade reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

from plant2c.fit.lags import Factor, Lags

FLAT = "flat"
STRUCTURES = ("general", "input-output", "sub-model", "additive", "additive-pairs")
WINDOWED = STRUCTURES[:3]
USUAL_WINDOW = 3

Operands = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    regressors: tuple[Factor, ...]
    """Each output's lags, and then each input's."""
    systems: tuple[Operands, ...]
    sets: tuple[int, ...]
    """For each regressor. A system's value has as many as the most of these."""

    @classmethod
    def of(cls, lags: Lags, structure: str, sets: Sequence[int], window: int | None, stride: int) -> "Layout":
        regressors = lags.regressors
        every = range(len(regressors))
        signals = [
            list(same) for _, same in groupby(every, lambda i: (regressors[i].kind, regressors[i].channel))
        ]
        upper_window = window or (2 if structure == "sub-model" else USUAL_WINDOW)

        systems: list[Operands]
        if structure == FLAT:
            systems = [tuple(every)]
        elif structure not in WINDOWED:
            systems = list(combinations(every, min(1 if structure == "additive" else 2, len(every))))
        elif structure == "general":
            systems = _windows(every, upper_window, stride)
        elif structure == "input-output":
            inputs_first = sorted(signals, key=lambda same: regressors[same[0]].kind != "u")
            systems = [operands for same in inputs_first for operands in _windows(same, window or 2, stride)]
        else:  # a signal with fewer lags than the others lends its oldest one again
            systems = [
                tuple(same[min(age, len(same) - 1)] for same in signals)
                for age in range(max(map(len, signals)))
            ]

        level = len(systems)
        while structure in WINDOWED and level > 1:
            end = len(regressors) + len(systems)
            above = _windows(range(end - level, end), upper_window, stride)
            systems += above
            level = len(above)
        if len(sets) == 1:
            sets = [sets[0]] * len(regressors)
        return cls(tuple(regressors), tuple(systems), tuple(sets))

    def shape(self, operands: Operands) -> tuple[int, ...]:
        return tuple(
            self.sets[operand] if operand < len(self.sets) else max(self.sets) for operand in operands
        )

    @property
    def cells(self) -> int:
        """For one output."""
        return sum(math.prod(self.shape(operands)) for operands in self.systems)

    @property
    def axes(self) -> int:
        """Of the system that has the most."""
        return max(map(len, self.systems))

    @property
    def memory(self) -> int:
        return max(factor.lag for factor in self.regressors)


def _windows(signals: Sequence[int], window: int, stride: int) -> list[Operands]:
    """The last window ends with the last signal, whatever the stride."""
    last = max(len(signals) - window, 0)
    return [tuple(signals[start : start + window]) for start in [*range(0, last, min(stride, window)), last]]
