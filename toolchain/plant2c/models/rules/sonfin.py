"""SONFIN's schedules, over the epochs in sonfin.c. Samples are rows, scaled to -1..1."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from plant2c.data.record import Floats
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library

RESET_TO_FULL = "reduced-reset-full"
REDUCED = "reduced"
FULL = "full"
COVARIANCES = (RESET_TO_FULL, REDUCED, FULL)

_RATE = 0.02
"""Of the gradient steps on the premises."""

_UNKNOWN = 1e4
"""The variance of a consequent before any sample."""

_FEWEST_EPOCHS = 2
_MOST_EPOCHS = 99
_MOST_WORK = 1e9
_MEMBERSHIP_WORK = 40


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
        x = np.ascontiguousarray(x)
        y = np.ascontiguousarray(y)
        samples, inputs = x.shape
        outputs = y.shape[1]
        size = capacity * (inputs + 1)
        centres = np.zeros((capacity, inputs))
        widths = np.ones((capacity, inputs))
        consequents = np.zeros((capacity, inputs + 1, outputs))
        rules = 0

        def epoch(covariance: Floats, threshold: float, rate: float, forgetting: float, is_full: bool) -> int:
            """Returns the number of rules."""
            width = 0 if isinstance(start, Premises) else start
            settings = np.array(
                [inputs, outputs, capacity, threshold, width, rate, forgetting, _UNKNOWN, is_full],
                dtype=float,
            )
            arrays = (centres, widths, consequents, covariance, np.zeros(2 * size))
            order = rng.permutation(samples)
            return _library().call("p2c_sonfin", settings, x, y, order, samples, rules, *arrays)

        def fit_consequents() -> None:
            epoch(_UNKNOWN * np.eye(size), threshold=0, rate=0, forgetting=1, is_full=True)

        if isinstance(start, Premises):
            rules = len(start.centres)
            centres[:rules] = start.centres
            widths[:rules] = start.widths
            fit_consequents()  # first, or their errors would throw the premises about
            covariance = np.eye(size)
            threshold = 0.0
        else:
            covariance = _UNKNOWN * np.eye(size)
            threshold = self.threshold
        is_full = self.covariance == FULL
        work = samples * size * (_MEMBERSHIP_WORK + (size if is_full else inputs + 1))
        for _ in range(int(np.clip(_MOST_WORK / work, _FEWEST_EPOCHS, _MOST_EPOCHS))):
            rules = epoch(covariance, threshold, _RATE, self.forgetting, is_full)
            threshold = 0.0  # rules are made in the first epoch alone
        if self.covariance == RESET_TO_FULL:
            fit_consequents()
        return Premises(centres[:rules], widths[:rules]), consequents[:rules]
