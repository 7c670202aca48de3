"""The operators that compute, other than those that run along time."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import onnx

from plant2c.graph.expressions import Value
from plant2c.interop.networks.activations import ACTIVATIONS, Activation, leaky
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.sheet import Tensor
from plant2c.models.unfitted import UNLIMITED

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)

_LAST_FLATTENING_SOFTMAX = 12  # up to this opset, it also spans every later axis
_EPSILON = 1e-5


def mean(values: Value) -> Value:
    return values.sum() / len(values.nodes)


def largest(values: Value) -> Value:
    return reduce(Value.maximum, (Value(values.build, [node]) for node in values.nodes))


def _smallest(values: Value) -> Value:
    return -largest(-values)


def reduced(x: Value, axes: Sequence[int], function: Callable[[Value], Value]) -> Value:
    """The axes stay, with a size of 1."""
    gone = sorted({range(len(x.shape))[axis] for axis in axes})
    shape = [1 if axis in gone else size for axis, size in enumerate(x.shape)]
    groups = np.moveaxis(x.array, gone, range(-len(gone), 0)).reshape(math.prod(shape), -1)
    return Value(x.build, [function(Value.from_array(x.build, group)).node for group in groups], tuple(shape))


def _reduction(function: Callable[[Value], Value], call: Call) -> Value:
    x = call.value()
    axes = call.setting(1, "axes")
    if not axes and call.attribute("noop_with_empty_axes"):
        return x
    axes = axes or range(len(x.shape))
    result = reduced(x, axes, function)
    return result if call.attribute("keepdims", 1) else call.sheet.of_nodes(result.array.squeeze(tuple(axes)))


def _elementwise(function: Callable[[Value, Value], Value], call: Call) -> Value:
    values = [call.value(place) for place in range(len(call.operands))]
    call.sheet.require_room(math.prod(np.broadcast_shapes(*(value.shape for value in values))))
    return reduce(function, values)


def _activation(activation: Activation, call: Call) -> Value:
    settings = [call.attribute(name, default) for name, default in activation.settings.items()]
    return activation.function(call.value(), *settings)


def _transposed(call: Call, tensor: Tensor) -> Tensor:
    if isinstance(tensor, Value):
        return call.sheet.of_nodes(np.swapaxes(tensor.array, -1, -2))
    return np.swapaxes(tensor, -1, -2)


def _product(call: Call, left: Tensor, right: Tensor) -> Value:
    """As numpy's, for weights on either side."""
    if isinstance(right, np.ndarray) and right.ndim <= 2:
        result = call.sheet.dense(np.atleast_2d(right.T), call.sheet.value(left))
        return result if right.ndim == 2 else result[..., 0]
    if isinstance(left, np.ndarray) and left.ndim == 2 and isinstance(right, Value):
        if len(right.shape) == 1:
            return call.sheet.dense(left, right)
        columns = call.sheet.value(_transposed(call, right))
        return call.sheet.value(_transposed(call, call.sheet.dense(left, columns)))
    raise ValueError("one side must be a matrix of weights, so attention is not supported")


def _matmul(call: Call) -> Value:
    left, right = call.operands
    assert left is not None and right is not None
    return _product(call, left, right)


def _gemm(call: Call) -> Value:
    left, right = call.operands[:2]
    assert left is not None and right is not None
    left = _transposed(call, left) if call.attribute("transA") else left
    right = _transposed(call, right) if call.attribute("transB") else right
    product = call.attribute("alpha", 1.0) * _product(call, left, right)
    return product + call.attribute("beta", 1.0) * call.value(2) if call.has(2) else product


def _linear_regressor(call: Call) -> Value:
    if call.attribute("post_transform", "NONE") != "NONE":
        raise ValueError("it has a post_transform")
    matrix = np.reshape(call.attribute("coefficients"), (call.attribute("targets", 1), -1))
    return call.sheet.dense(matrix, call.value()) + np.array(call.attribute("intercepts", [0.0]))


def _scaler(call: Call) -> Value:
    return (call.value() - np.array(call.attribute("offset", [0.0]))) * np.array(
        call.attribute("scale", [1.0])
    )


def _batch_normalisation(call: Call) -> Value:
    if call.attribute("training_mode"):
        raise ValueError("it was exported in training mode")
    x = call.value()
    by_channel = (-1, *[1] * (len(x.shape) - 2))
    scale, bias, centre, variance = (call.constant(place).reshape(by_channel) for place in range(1, 5))
    gain = scale / np.sqrt(variance + call.attribute("epsilon", _EPSILON))
    return gain * x + (bias - gain * centre)


def _layer_normalisation(call: Call) -> Value:
    x = call.value()
    axes = range(len(x.shape))[call.attribute("axis", -1) :]
    centred = x - reduced(x, axes, mean)
    deviation = (reduced(centred * centred, axes, mean) + call.attribute("epsilon", _EPSILON)).apply("sqrt")
    most = math.sqrt(math.prod(x.shape[axes[0] :]))  # which the proof could not see for itself
    scaled = (centred / deviation).clip(-most, most) * call.value(1)
    return scaled + call.value(2) if call.has(2) else scaled


def _softmax(call: Call) -> Value:
    x = call.value()
    axes: Sequence[int] = [call.attribute("axis", -1)]
    if call.opsets[""] <= _LAST_FLATTENING_SOFTMAX:
        axes = range(len(x.shape))[call.attribute("axis", 1) :]
    # The bounds always hold, and are stated for the proof.
    powers = (x - reduced(x, axes, largest)).minimum(0).apply("exp")
    return powers / reduced(powers, axes, Value.sum).maximum(1)


def _clip(call: Call) -> Value:
    x = call.value()
    low = float(np.ravel(call.setting(1, "min", -math.inf))[0])
    high = float(np.ravel(call.setting(2, "max", math.inf))[0])
    if low > UNLIMITED.low:
        x = x.maximum(low)
    return x.minimum(high) if high < UNLIMITED.high else x


def _power(call: Call) -> Value:
    exponents = np.unique(call.constant(1))
    if len(exponents) != 1 or not abs(exponents[0]) <= 16:
        raise ValueError("its exponent must be one number, from -16 to 16")
    return call.value() ** float(exponents[0])


def _cast(call: Call) -> Value:
    if call.attribute("to") not in FLOAT_TYPES:
        raise ValueError("it turns a signal into something other than a float or a double")
    return call.value()


def _dropout(call: Call) -> Value:
    if call.has(2) and call.constant(2).any():
        raise ValueError("it was exported in training mode")
    return call.value()


def _comparison(compare: Callable[[Value, Value], object], call: Call) -> Value:
    """True is 1, and false is 0."""
    return _elementwise(lambda a, b: compare(a, b).select(1, 0), call)  # type: ignore[attr-defined]


def _where(call: Call) -> Value:
    values = [call.value(place) for place in range(3)]
    call.sheet.require_room(math.prod(np.broadcast_shapes(*(value.shape for value in values))))
    return (values[0] > 0.5).select(values[1], values[2])


OPERATORS: dict[str, Callable[[Call], Value]] = {
    **{name: partial(_activation, activation) for name, activation in ACTIVATIONS.items()},
    "Add": partial(_elementwise, operator.add),
    "Sub": partial(_elementwise, operator.sub),
    "Mul": partial(_elementwise, operator.mul),
    "Div": partial(_elementwise, operator.truediv),
    "Sum": partial(_elementwise, operator.add),
    "Max": partial(_elementwise, Value.maximum),
    "Min": partial(_elementwise, Value.minimum),
    "PRelu": partial(_elementwise, leaky),
    "Less": partial(_comparison, operator.lt),
    "LessOrEqual": partial(_comparison, operator.le),
    "Greater": partial(_comparison, operator.gt),
    "GreaterOrEqual": partial(_comparison, operator.ge),
    "ReduceSum": partial(_reduction, Value.sum),
    "ReduceMean": partial(_reduction, mean),
    "ReduceMax": partial(_reduction, largest),
    "ReduceMin": partial(_reduction, _smallest),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "LinearRegressor": _linear_regressor,
    "Scaler": _scaler,
    "BatchNormalization": _batch_normalisation,
    "LayerNormalization": _layer_normalisation,
    "Softmax": _softmax,
    "Clip": _clip,
    "Pow": _power,
    "Where": _where,
    "Cast": _cast,
    "CastLike": Call.value,
    "Dropout": _dropout,
}

SILENT = frozenset(("Cast", "CastLike", "Dropout"))
"""These leave a signal as it is."""
