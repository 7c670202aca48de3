"""SONFIN's schedules, over the epochs in sonfin.c. Samples are rows, scaled to -1..1."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from plant2c.data.record import Floats
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library

COVARIANCES = ("reduced-reset-full", "reduced", "full")

_RATE = 0.02
_MOST_EPOCHS = 99
_MOST_WORK = 1e9


@cache
def _library() -> Library:
    declaration = (
        "int p2c_sonfin(void *, void *, void *, void *, int64_t, int, "
        "void *, void *, void *, void *, void *);"
    )
    return Library(bundled_compiler(), [Path(__file__).with_name("sonfin.c")], declaration, ["-O3", "-lm"])


@dataclass(frozen=True)
class Premises:
    """A membership is exp(-sum of ((x - centre) / width)**2)."""

    centres: Floats
    widths: Floats


@dataclass(frozen=True)
class Sonfin:
    covariance: str
    forgetting: float
    threshold: float

    def train(
        self, x: Floats, y: Floats, start: Premises | float, capacity: int, rng: np.random.Generator
    ) -> tuple[Premises, Floats]:
        """From given premises or, given a width, from none.

        Consequents are by rule, term and output, constant last.
        """
        (samples, inputs), outputs = x.shape, y.shape[1]
        x, y, size = np.ascontiguousarray(x), np.ascontiguousarray(y), capacity * (inputs + 1)
        centres, widths = np.zeros((capacity, inputs)), np.ones((capacity, inputs))
        consequents, rules = np.zeros((capacity, inputs + 1, outputs)), 0

        def epoch(covariance: Floats, threshold: float, rate: float, forgetting: float, is_full: bool) -> int:
            width = 0 if isinstance(start, Premises) else start
            settings = np.array(
                [inputs, outputs, capacity, threshold, width, rate, forgetting, 1e4, is_full], dtype=float
            )
            arrays = centres, widths, consequents, covariance, np.zeros(2 * size)
            return _library().call(
                "p2c_sonfin", settings, x, y, rng.permutation(samples), samples, rules, *arrays
            )

        covariance = 1e4 * np.eye(size)
        if isinstance(start, Premises):  # consequents first, or their errors would throw the premises about
            rules = len(start.centres)
            centres[:rules], widths[:rules] = start.centres, start.widths
            epoch(covariance, 0, 0, 1, True)
            covariance = np.eye(size)
        is_full = self.covariance == "full"
        work = samples * size * (40 + (size if is_full else inputs + 1))
        for number in range(int(np.clip(_MOST_WORK / work, 2, _MOST_EPOCHS))):
            creates = number == 0 and not isinstance(start, Premises)
            rules = epoch(covariance, self.threshold * creates, _RATE, self.forgetting, is_full)
        if self.covariance == COVARIANCES[0]:
            epoch(1e4 * np.eye(size), 0, 0, 1, True)
        return Premises(centres[:rules], widths[:rules]), consequents[:rules]
