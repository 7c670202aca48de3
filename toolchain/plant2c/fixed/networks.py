"""Networks in integers: the ranges of their sums, and scaling their weights to fill those."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plant2c.graph.layers import Layer, paired

Bounds = tuple[NDArray[Any], NDArray[Any]]
"""The lowest and the highest value of each number."""

_FULLEST = 0.98  # of a word, which leaves room for rounding
_SMALLEST_STEP = 1e-200  # for a filter of zeros
_OUTPUT_BITS = 32


def sum_bounds(layer: Layer[Any], given: Bounds) -> tuple[Bounds, NDArray[Any]]:
    """By position and filter: the bounds of each sum, and the size that no part of it exceeds."""
    kind = given[0].dtype
    low, high = map(layer.windows, given)
    biases = np.array(layer.biases, kind)
    rising = np.maximum(layer.matrix, 0).T.astype(kind)
    falling = np.minimum(layer.matrix, 0).T.astype(kind)

    def extremes(low: NDArray[Any], high: NDArray[Any]) -> Bounds:
        return low @ rising + high @ falling, high @ rising + low @ falling

    least, most = extremes(np.minimum(low, 0), np.maximum(high, 0))
    reach = np.maximum(most + np.maximum(biases, 0), -least - np.minimum(biases, 0))
    lowest, highest = extremes(low, high)
    return (biases + lowest, biases + highest), reach


def passed_on(layer: Layer[Any], sums: Bounds) -> Bounds:
    """After the shift, ReLU and pooling."""
    low, high = (np.maximum(end >> layer.shift, 0) for end in sums)
    if layer.pooled:
        low = np.minimum(*paired(low))
        high = np.maximum(*paired(high))
    return low.ravel(), high.ravel()


def quantised(
    layers: Sequence[Layer[float]], given: Bounds, scale: float, bits: int
) -> tuple[tuple[Layer[int], ...], list[int]]:
    """Integer layers for operands in steps of `scale`, and the power of two that each output counts in.

    ReLU and pooling let each filter have a scale of its own, which the next layer's weights take up.
    """
    result = []
    scales = np.full(layers[0].width, scale)
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        weights = np.reshape(layer.weights, (-1, layer.kernel, layer.width)) * scales
        per_count = msgspec.structs.replace(layer, weights=tuple(weights.ravel().tolist()))
        steps = _steps(per_count, following, given, bits)
        filter_steps = steps[:: _parts(layer)]
        whole = Layer(
            layer.kernel,
            layer.padding,
            layer.is_complex,
            layer.pooled,
            tuple(np.rint(weights / filter_steps[:, None, None]).astype(np.int64).ravel().tolist()),
            tuple(round(bias) for bias in (layer.biases / steps).tolist()),
        )
        shifted = _with_shift(whole, given, bits, is_last=following is None)
        result.append(shifted)
        given = passed_on(shifted, sum_bounds(shifted, given)[0])
        scales = steps * 2**shifted.shift
    return tuple(result), np.log2(scales).round().astype(int).tolist()


def _parts(layer: Layer[Any]) -> int:
    """Of each of its numbers."""
    return 2 if layer.is_complex else 1


def _steps(layer: Layer[float], following: Layer[float] | None, given: Bounds, bits: int) -> NDArray[Any]:
    """What one count of each sum is worth, at the finest that fits. The last layer's are powers of two."""
    _, reach = sum_bounds(layer, (given[0].astype(float), given[1].astype(float)))
    # Rounding moves each weight by up to a half.
    room = _FULLEST * 2.0 ** (2 * bits - 1) - layer.taps * float(np.abs(given).max()) / 2
    for_sums = reach.max(axis=0) / max(room, 1)
    for_weights = np.abs(layer.matrix).max(axis=1) / (_FULLEST * 2 ** (bits - 1))
    steps = np.maximum(for_sums, for_weights).clip(min=_SMALLEST_STEP)
    if following is None:
        return 2 ** np.ceil(np.log2(steps))
    # Both parts of a complex number share a step, also where a real layer makes them.
    group = max(_parts(layer), _parts(following), layer.pooled)
    return np.repeat(steps.reshape(-1, group).max(axis=1), group)


def _with_shift(layer: Layer[int], given: Bounds, bits: int, is_last: bool) -> Layer[int]:
    """The least that fits its sums into their words, rounding to the nearest."""
    lowest, highest = sum_bounds(layer, given)[0]
    if is_last:
        peak = max(highest.max(), -lowest.min(), 1)
        word_bits = _OUTPUT_BITS
    else:  # ReLU removes what is negative
        peak = max(highest.max(), 1)
        word_bits = bits
    with_margin = peak + (peak >> 8)  # for the half that rounding adds
    shift = max(with_margin.bit_length() - (word_bits - 1), 0)
    half = 1 << shift >> 1
    return msgspec.structs.replace(layer, biases=tuple(bias + half for bias in layer.biases), shift=shift)
