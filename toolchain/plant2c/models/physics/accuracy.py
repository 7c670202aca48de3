"""Choosing how to integrate, by comparing each method's outputs with those of a much finer one."""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Prediction
from plant2c.transforms.integration import Method

# The C holds a copy of the rates for each evaluation, so none of these has more than 64. More Euler steps are
# never a better buy than Heun's method.
_CANDIDATES = sorted(
    [
        Method("euler", 1),
        *(Method("rk4", substeps) for substeps in (1, 2, 4, 8, 16)),
        *(Method("heun", substeps) for substeps in (1, 2, 4, 8, 16, 32)),
        *(Method("rosenbrock", substeps) for substeps in (1, 2, 4, 8, 16, 32)),
    ],
    key=lambda method: method.cost,
)

_REFERENCES = [Method("rk4", substeps) for substeps in (2, 4, 8, 16, 32)]
_REFERENCES += [Method("rosenbrock", 32), Method("rk4", 64), Method("rosenbrock", 64)]


STABLE = Method("rosenbrock", 8)
"""Rough, but not upset by stiffness."""

_FAR = 0.5  # of an output's deviation


def _unless_diverged(predictions: list[Prediction]) -> Floats:
    y = np.vstack([each.y for each in predictions])
    return np.full_like(y, math.nan) if any((each.status & LIMITED).any() for each in predictions) else y


class Accuracy:
    def __init__(self, predictions_with: Callable[[Method], list[Prediction]], finest: Floats) -> None:
        """The runs have no limits short of overflow. No tolerance will be below `finest`."""
        self._outputs_with = cache(lambda method: _unless_diverged(predictions_with(method)))
        self._finest = finest

    def _distance(self, first: Method, second: Method) -> Floats:
        with np.errstate(all="ignore"):
            distance = rmse(self._outputs_with(first), self._outputs_with(second))
        return np.where(np.isfinite(distance), distance, math.inf)

    def _halving_error(self, method: Method) -> Floats:
        """How far it is from the same method with half the steps."""
        return self._distance(method, Method(method.scheme, method.substeps // 2))

    def _is_stuck(self, method: Method) -> bool:
        """An unstable method may pin a state to its min or max, whatever its number of steps."""
        spread = self._outputs_with(STABLE).std(axis=0)
        return bool((self._distance(method, STABLE) > _FAR * spread + self._finest).any())

    @cached_property
    def _reference(self) -> Method:
        for method in _REFERENCES:
            if (self._halving_error(method) <= self._finest).all() and not self._is_stuck(method):
                return method
        return min(_REFERENCES[-2:], key=lambda method: (self._halving_error(method) / self._finest).max())

    def error(self, method: Method) -> Floats:
        """For each output, an estimate of its RMS distance from the exact solution."""
        distance = self._distance(method, self._reference)
        is_settled = (self._halving_error(self._reference) <= self._finest).all()
        is_informative = is_settled and method != self._reference
        return distance if is_informative else np.maximum(distance, self._halving_error(self._reference))

    def cheapest(self, tolerance: Floats) -> Method:
        """The cheapest method that is within the tolerance or, if none is, the nearest."""
        for method in _CANDIDATES:
            if (self.error(method) <= tolerance).all():
                return method
        return min(_CANDIDATES, key=lambda method: (self.error(method) / tolerance).max())
