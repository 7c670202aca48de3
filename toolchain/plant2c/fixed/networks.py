"""Networks in integers: the ranges of their sums, and scaling their weights to fill those."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plant2c.graph.layers import Layer, paired

Bounds = tuple[NDArray[Any], NDArray[Any]]
"""The lowest and the highest value of each number."""

_FULLEST = 0.98


def sum_bounds(layer: Layer[Any], given: Bounds) -> tuple[Bounds, NDArray[Any]]:
    """By position and filter: the bounds of each sum, and the size that no part of it exceeds."""
    kind = given[0].dtype
    low, high, biases = layer.windows(given[0]), layer.windows(given[1]), np.array(layer.biases, kind)
    rising, falling = (part(layer.matrix, 0).T.astype(kind) for part in (np.maximum, np.minimum))

    def extremes(low: NDArray[Any], high: NDArray[Any]) -> Bounds:
        return low @ rising + high @ falling, high @ rising + low @ falling

    least, most = extremes(np.minimum(low, 0), np.maximum(high, 0))
    lowest, highest = extremes(low, high)
    return (biases + lowest, biases + highest), np.maximum(
        most + np.maximum(biases, 0), -least - np.minimum(biases, 0)
    )


def passed_on(layer: Layer[Any], sums: Bounds) -> Bounds:
    """After the shift, ReLU and pooling."""
    low, high = (np.maximum(end >> layer.shift, 0) for end in sums)
    if layer.pooled:
        low, high = np.minimum(*paired(low)), np.maximum(*paired(high))
    return low.ravel(), high.ravel()


def quantised(
    layers: Sequence[Layer[float]], given: Bounds, scale: float, bits: int
) -> tuple[tuple[Layer[int], ...], list[int]]:
    """Integer layers for operands in steps of `scale`, and the power of two that each output counts in.

    ReLU and pooling let each filter have a scale of its own, which the next layer's weights take up.
    """
    result, scales = [], np.full(layers[0].width, scale)
    for number, layer in enumerate(layers, start=1):
        is_last = number == len(layers)
        real = np.reshape(layer.weights, (-1, layer.kernel, layer.width)) * scales
        per_count = msgspec.structs.replace(layer, weights=tuple(real.ravel().tolist()))
        (lowest, highest), reach = sum_bounds(per_count, (given[0].astype(float), given[1].astype(float)))
        # Rounding moves each weight by up to a half.
        room = _FULLEST * 2.0 ** (2 * bits - 1) - layer.taps * float(np.abs(given).max()) / 2
        steps = np.maximum(
            reach.max(axis=0) / max(room, 1),
            np.abs(per_count.matrix).max(axis=1) / (_FULLEST * 2 ** (bits - 1)),
        )
        # Both parts of a complex number share a step, also where a real layer makes them.
        group = 1 if is_last else max(1 + layer.is_complex, 1 + layers[number].is_complex, layer.pooled)
        steps = np.repeat(np.maximum(steps, 1e-200).reshape(-1, group).max(axis=1), group)
        steps = 2 ** np.ceil(np.log2(steps)) if is_last else steps
        weights = np.rint(real / steps[:: 1 + layer.is_complex, None, None]).astype(np.int64)
        biases = [round(bias) for bias in (layer.biases / steps).tolist()]
        whole = Layer(
            layer.kernel,
            layer.padding,
            layer.is_complex,
            layer.pooled,
            tuple(weights.ravel().tolist()),
            tuple(biases),
        )

        lowest, highest = sum_bounds(whole, given)[0]
        peak = max(highest.max(), -lowest.min() if is_last else 0, 1)
        shift = max((peak + (peak >> 8)).bit_length() - (31 if is_last else bits - 1), 0)
        result.append(
            msgspec.structs.replace(
                whole, biases=tuple(bias + (1 << shift >> 1) for bias in biases), shift=shift
            )
        )
        given, scales = passed_on(result[-1], sum_bounds(result[-1], given)[0]), steps * 2**shift
    return tuple(result), np.log2(scales).round().astype(int).tolist()
