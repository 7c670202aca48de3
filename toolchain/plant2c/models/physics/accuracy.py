"""Choosing how to integrate, by comparing each method's outputs with those of a much finer one."""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats
from plant2c.transforms.integration import Method, Scheme

_MOST_COST = 64  # evaluations of the rates in a sample: the C holds a copy of them for each

_SCHEMES: tuple[Scheme, ...] = ("euler", "heun", "rk4", "rosenbrock")
_BY_COST = sorted(
    (Method(scheme, substeps) for substeps in (1, 2, 4, 8, 16, 32) for scheme in _SCHEMES),
    key=lambda method: method.cost,
)
# Two Euler steps cost what Heun's method does, and more of them are never the better buy.
_CANDIDATES = [
    method
    for method in _BY_COST
    if method.cost <= _MOST_COST and (method.scheme != "euler" or method.substeps == 1)
]

_REFERENCES = [Method("rk4", substeps) for substeps in (2, 4, 8, 16, 32)]
_REFERENCES += [Method("rosenbrock", 32), Method("rk4", 64), Method("rosenbrock", 64)]


class Accuracy:
    def __init__(self, outputs_with: Callable[[Method], Floats], finest: Floats) -> None:
        """`finest` is the least tolerance that will be asked for, on each output."""
        self._outputs_with = cache(outputs_with)
        self._finest = finest

    def _distance(self, first: Method, second: Method) -> Floats:
        with np.errstate(all="ignore"):
            distance = rmse(self._outputs_with(first), self._outputs_with(second))
        return np.where(np.isfinite(distance), distance, math.inf)

    def _halving_error(self, method: Method) -> Floats:
        """How far it is from the same method with half the steps."""
        return self._distance(method, Method(method.scheme, method.substeps // 2))

    @cached_property
    def _reference(self) -> Method:
        for method in _REFERENCES:
            if (self._halving_error(method) <= self._finest).all():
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
