"""Convolution and pooling along one axis. Keras writes them in two dimensions, of which one has size 1."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plant2c.graph.expressions import Value
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.operators import largest, mean, reduced

_CHANNELS_AND_BATCH = 2  # the axes before those in space


def _long_axis(call: Call) -> int:
    """Among the axes in space."""
    sizes = call.value().shape[_CHANNELS_AND_BATCH:]
    if sum(size > 1 for size in sizes) > 1 or not sizes:
        raise ValueError("it works on images, and only one dimension is supported")
    return int(np.argmax(sizes))


def sequence_of(call: Call) -> Value:
    """Its input by batch, time and channel."""
    x = call.value()
    length = x.shape[_CHANNELS_AND_BATCH + _long_axis(call)]
    return call.sheet.of_nodes(x.array.reshape(*x.shape[:_CHANNELS_AND_BATCH], length).swapaxes(1, 2))


def _taps(call: Call, kernel: Sequence[int]) -> tuple[np.ndarray, int]:
    """For each result, the positions that it reads, and then the position at which the padding ends."""
    axis = _long_axis(call)
    count = len(kernel)
    length = call.value().shape[_CHANNELS_AND_BATCH + axis]
    if math.prod(kernel) != kernel[axis]:
        raise ValueError("its kernel has two dimensions, and only one is supported")
    stride = call.attribute("strides", [1] * count)[axis]
    dilation = call.attribute("dilations", [1] * count)[axis]
    before, after = call.attribute("pads", [0] * 2 * count)[axis::count]
    span = dilation * (kernel[axis] - 1) + 1
    automatic = call.attribute("auto_pad", "NOTSET")
    if automatic.startswith("SAME"):
        padding = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        before = padding // 2 if automatic == "SAME_UPPER" else padding - padding // 2
        after = padding - before
    steps = (length + before + after - span) / stride
    results = 1 + (math.ceil(steps) if call.attribute("ceil_mode") else math.floor(steps))
    if results < 1:
        raise ValueError(f"its kernel spans {span} samples, and its input has {length}")
    call.sheet.require_room(results * kernel[axis])
    starts = stride * np.arange(results) - before
    if call.attribute("ceil_mode"):
        starts = starts[starts < length]
    return starts[:, None] + dilation * np.arange(kernel[axis]), length + after


def _as_result(call: Call, nodes: np.ndarray) -> Value:
    """From nodes by batch, time and channel."""
    space = [1] * (len(call.value().shape) - _CHANNELS_AND_BATCH)
    space[_long_axis(call)] = nodes.shape[1]
    return call.sheet.of_nodes(nodes.swapaxes(1, 2).reshape(len(nodes), -1, *space))


def _convolution(call: Call) -> Value:
    sheet = call.sheet
    weights = call.constant(1)
    x = sequence_of(call).array
    taps, _ = _taps(call, weights.shape[_CHANNELS_AND_BATCH:])
    length = x.shape[1]
    sheet.require_room(len(x) * taps.size * x.shape[2] // len(weights))
    is_inside = (taps >= 0) & (taps < length)
    windows = np.where(is_inside[..., None], x[:, taps.clip(0, length - 1)], sheet.step.constant(0))

    groups = call.attribute("group", 1)
    parts = []
    for filters, channels in zip(np.split(weights, groups), np.split(windows, groups, axis=-1), strict=True):
        vectors = channels.swapaxes(-1, -2).reshape(len(x), len(taps), -1)
        parts.append(sheet.dense(filters.reshape(len(filters), -1), sheet.of_nodes(vectors)).array)
    sums = sheet.of_nodes(np.concatenate(parts, axis=-1))
    return _as_result(call, (sums + call.constant(2) if call.has(2) else sums).array)


def _pool(function: Callable[[Value], Value], call: Call) -> Value:
    x = sequence_of(call)
    results = []
    windows, end = _taps(call, call.attribute("kernel_shape"))
    for taps in windows:
        inside = taps[(taps >= 0) & (taps < x.shape[1])]
        call.sheet.require_room()
        result = reduced(x[:, inside], [1], function)
        if call.attribute("count_include_pad"):
            result *= len(inside) / int(np.count_nonzero(taps < end))
        results.append(result.array)
    return _as_result(call, np.concatenate(results, axis=1))


def _global_pool(function: Callable[[Value], Value], call: Call) -> Value:
    return _as_result(call, reduced(sequence_of(call), [1], function).array)


CONVOLUTIONS: dict[str, Callable[[Call], Value]] = {
    "Conv": _convolution,
    "MaxPool": partial(_pool, largest),
    "AveragePool": partial(_pool, mean),
    "GlobalMaxPool": partial(_global_pool, largest),
    "GlobalAveragePool": partial(_global_pool, mean),
}
