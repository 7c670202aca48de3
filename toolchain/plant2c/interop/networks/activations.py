"""ONNX's functions of one number, in the graph's operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from plant2c.graph.expressions import Value

_GELU_CUBIC = 0.044715


@dataclass(frozen=True)
class Activation:
    function: Callable[..., Value]
    """Of a value, and then of the settings in order."""
    settings: dict[str, float | str] = field(default_factory=dict)
    """By their names as attributes, with ONNX's defaults."""


def _sigmoid(x: Value) -> Value:
    """Through tanh, so that one table serves all the gates of a recurrent layer."""
    return 0.5 * (0.5 * x).apply("tanh") + 0.5


def leaky(x: Value, slope: "float | Value") -> Value:
    return slope * x + (1 - slope) * x.maximum(0)


def _elu(x: Value, alpha: float) -> Value:
    return x.maximum(0) + alpha * (x.minimum(0).apply("exp") - 1)


def _softplus(x: Value) -> Value:
    return x.maximum(0) + (1 + (-abs(x)).apply("exp")).apply("log")


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        step = (math.sqrt(2 / math.pi) * (x + _GELU_CUBIC * x**3)).apply("tanh")
    else:
        step = (x / math.sqrt(2)).apply("erf")
    return x * (0.5 * step + 0.5)


def _applied(name: str) -> Activation:
    return Activation(lambda x: x.apply(name))


ACTIVATIONS = {
    "Abs": _applied("abs"),
    "Atan": _applied("atan"),
    "Celu": Activation(lambda x, alpha: alpha * _elu(x / alpha, 1), {"alpha": 1.0}),
    "Cos": _applied("cos"),
    "Elu": Activation(_elu, {"alpha": 1.0}),
    "Erf": _applied("erf"),
    "Exp": _applied("exp"),
    "Gelu": Activation(_gelu, {"approximate": "none"}),
    "HardSigmoid": Activation(lambda x, a, b: (a * x + b).clip(0, 1), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": Activation(lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "LeakyRelu": Activation(leaky, {"alpha": 0.01}),
    "Log": _applied("log"),
    "Mish": Activation(lambda x: x * _softplus(x).apply("tanh")),
    "Neg": Activation(lambda x: -x),
    "Reciprocal": Activation(lambda x: 1 / x),
    "Relu": Activation(lambda x: x.maximum(0)),
    "Selu": Activation(
        lambda x, alpha, gamma: gamma * _elu(x, alpha), {"alpha": 1.6732632, "gamma": 1.050701}
    ),
    "Sigmoid": Activation(_sigmoid),
    "Sign": _applied("sign"),
    "Sin": _applied("sin"),
    "Softplus": Activation(_softplus),
    "Softsign": Activation(lambda x: (x / (1 + abs(x))).clip(-1, 1)),  # the clip shows the proof its range
    "Sqrt": _applied("sqrt"),
    "Swish": Activation(lambda x, alpha: x * _sigmoid(alpha * x), {"alpha": 1.0}),
    "Tanh": _applied("tanh"),
}
