"""The functions of one number that a graph can apply. Every back end reads this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_Value = Any  # an expressions.Value, which is built on this module

_SMALLEST_FLOAT32 = 2.0**-126
_FLAT_ERF = 10.0  # beyond this it is 1 in any float
_LARGEST_EXPONENT = 88.0  # e to this power is still a float32


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    name: str
    numpy: Callable[[Any], Any]
    """Within the domain."""
    derivative: Callable[[_Value, _Value], _Value | float]
    """From x and f(x), within the domain. Outside it the derivative is 0."""
    curvature: Callable[[float, float], float]
    """A bound on |f''| between two points of the domain. It is infinite across a kink or a jump."""
    c: str
    """An expression in the double `x`."""
    onnx: str | None
    casadi: str | None
    """These two are None only for a function that has a `definition`."""
    domain: tuple[float, float] = (-math.inf, math.inf)
    """An argument beyond these ends is moved to the nearer one."""
    definition: Callable[[_Value], _Value] | None = None
    """The same function exactly, in other operations, if a table of it would be poor."""
    period: float | None = None
    drift: float = 0.0
    """f(x + period) = f(x) + drift. With a period, a table of one serves all."""
    doubling: tuple[float, float] | None = None
    """The gain and offset in f(2x) = gain * f(x) + offset. With them, a table of one octave serves all."""
    doubles_every: float | None = None
    """The step in f(x + step) = 2 * f(x). With it, a table of one step serves all."""

    def __call__(self, x: Any) -> Any:
        """Of any number or array."""
        return self.numpy(np.clip(x, *self.domain))

    def __repr__(self) -> str:
        return self.name


def _reciprocal(x: Any) -> Any:
    return np.where(x == 0, 0.0, 1 / np.where(x == 0, 1.0, x))


def _reciprocal_curvature(low: float, high: float) -> float:
    return math.inf if low <= 0 <= high else 2 / min(abs(low), abs(high)) ** 3


def _tanh_curvature(low: float, high: float) -> float:
    from_zero = max(low, -high, 0.0)
    return min(4 / (3 * math.sqrt(3)), 8 * math.exp(-2 * from_zero))


def _atan_curvature(low: float, high: float) -> float:
    from_zero = max(low, -high, 1.0)
    return min(3 * math.sqrt(3) / 8, 2 * from_zero**-3)


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[float])(x)[()]  # SciPy's is slow to import


def _erf_curvature(low: float, high: float) -> float:
    from_zero = min(max(low, -high, math.sqrt(0.5)), _FLAT_ERF)  # it peaks at the root of a half
    return 4 / math.sqrt(math.pi) * from_zero * math.exp(-from_zero * from_zero)


_ROWS = (
    Function(
        "sqrt",
        np.sqrt,
        derivative=lambda x, y: 0.5 / y,
        curvature=lambda low, high: 0.25 * low**-1.5 if low > 0 else math.inf,
        c="sqrt(x)",
        onnx="Sqrt",
        casadi="sqrt",
        doubling=(math.sqrt(2), 0.0),
        domain=(0.0, math.inf),
    ),
    Function(
        "exp",
        np.exp,
        derivative=lambda x, y: y,
        curvature=lambda low, high: math.exp(high),
        c="exp(x)",
        onnx="Exp",
        casadi="exp",
        doubles_every=math.log(2),
        domain=(-math.inf, _LARGEST_EXPONENT),
    ),
    Function(
        "log",
        np.log,
        derivative=lambda x, y: 1 / x,
        curvature=lambda low, high: low**-2,
        c="log(x)",
        onnx="Log",
        casadi="log",
        doubling=(1.0, math.log(2)),
        domain=(_SMALLEST_FLOAT32, math.inf),
    ),
    Function(
        "sin",
        np.sin,
        derivative=lambda x, y: x.apply("cos"),
        curvature=lambda low, high: 1.0,
        c="sin(x)",
        onnx="Sin",
        casadi="sin",
        period=math.tau,
    ),
    Function(
        "cos",
        np.cos,
        derivative=lambda x, y: -x.apply("sin"),
        curvature=lambda low, high: 1.0,
        c="cos(x)",
        onnx="Cos",
        casadi="cos",
        period=math.tau,
    ),
    Function(
        "tanh",
        np.tanh,
        derivative=lambda x, y: 1 - y * y,
        curvature=_tanh_curvature,
        c="tanh(x)",
        onnx="Tanh",
        casadi="tanh",
    ),
    Function(
        "atan",
        np.arctan,
        derivative=lambda x, y: 1 / (1 + x * x),
        curvature=_atan_curvature,
        c="atan(x)",
        onnx="Atan",
        casadi="atan",
    ),
    Function(
        "erf",
        _erf,
        derivative=lambda x, y: 2 / math.sqrt(math.pi) * (-(x * x)).apply("exp"),
        curvature=_erf_curvature,
        c="erf(x)",
        onnx="Erf",
        casadi="erf",
    ),
    Function(
        "reciprocal",
        _reciprocal,
        derivative=lambda x, y: -(y * y),
        curvature=_reciprocal_curvature,
        c="x == 0 ? 0 : 1 / x",
        onnx=None,  # theirs are infinite at 0
        casadi=None,
        definition=lambda x: 1 / x,
        doubling=(0.5, 0.0),
    ),
    Function(
        "abs",
        np.abs,
        derivative=lambda x, y: x.apply("sign"),
        curvature=lambda low, high: math.inf if low < 0 < high else 0.0,
        c="fabs(x)",
        onnx="Abs",
        casadi="fabs",
        definition=lambda x: x.maximum(-x),
    ),
    Function(
        "sign",
        np.sign,
        derivative=lambda x, y: 0.0,
        curvature=lambda low, high: math.inf if low <= 0 <= high else 0.0,
        c="x < 0 ? -1 : x > 0 ? 1 : 0",
        onnx="Sign",
        casadi="sign",
        definition=lambda x: (x < 0).select(-1, (x > 0).select(1, 0)),
    ),
    Function(
        "floor",
        np.floor,
        derivative=lambda x, y: 0.0,
        curvature=lambda low, high: 0.0 if np.floor(low) == np.floor(high) else math.inf,
        c="floor(x)",
        onnx="Floor",
        casadi="floor",
        period=1.0,
        drift=1.0,
    ),
)

FUNCTIONS = {function.name: function for function in _ROWS}
