"""A network's slopes in integers: the bits that each layer drops on the way back, and why that is enough.

They use the network's own weights. Adjoints have 32 bits, and their totals 64.
"""

from collections.abc import Sequence

import numpy as np

from plant2c.errors import CheckError
from plant2c.graph.layers import Layer, lengths
from plant2c.graph.network_slopes import Array, pulled_back, slopes, unpooled

# Without the sign.
_ADJOINT_BITS = 31
_TOTAL_BITS = 63


def fitting_shifts(layers: Sequence[Layer[int]], operands: int) -> tuple[int, ...]:
    """For each layer, a shift after which its adjoints fit their words, and the next totals theirs."""
    positions = [size.summed for size in lengths(layers, operands)]
    shifts = [0] * len(layers)
    peaks = np.ones(len(layers[-1].biases), object)
    for index in reversed(range(len(layers))):
        totals = _largest_totals(layers[index], peaks, positions[index])
        bits = _ADJOINT_BITS
        if index:
            gains = _largest_totals(layers[index - 1], np.ones_like(totals), positions[index - 1])
            bits = min(bits, _TOTAL_BITS - gains.max().bit_length())
        # One bit is spared, since a negative total is rounded away from zero.
        shifts[index] = max(totals.max().bit_length() - (bits - 1), 0)
        peaks = _shifted(totals, shifts[index])
    return tuple(shifts)


def largest_slope(layers: Sequence[Layer[int]], operands: int, shifts: Sequence[int]) -> int | None:
    """In size, whichever activations pass. None if an adjoint or a part of a total could overflow."""
    peaks = np.ones(len(layers[-1].biases), object)
    for layer, size, shift in reversed(list(zip(layers, lengths(layers, operands), shifts, strict=True))):
        totals = _largest_totals(layer, peaks, size.summed)
        peaks = _shifted(totals, shift)
        if totals.max().bit_length() > _TOTAL_BITS or peaks.max().bit_length() > _ADJOINT_BITS:
            return None
    return int(peaks.max())


def slope_words(layers: Sequence[Layer[int]], shifts: Sequence[int], activations: Sequence[Array]) -> Array:
    """The reference, in numpy's 64 bits. The same totals in floating point would show a wrap."""

    def pull(index: int, adjoints: Array) -> Array:
        layer = layers[index]
        largest = np.abs(pulled_back(layer, layer.matrix, adjoints.astype(float))).max()
        if largest >= 2.0 ** min(_TOTAL_BITS, _ADJOINT_BITS + shifts[index]):
            raise CheckError(f"a slope in layer {index + 1} of the integer model overflows")
        return pulled_back(layer, layer.matrix, adjoints) >> shifts[index]

    return slopes(layers, activations, pull)


def _largest_totals(layer: Layer[int], peaks: Array, positions: int) -> Array:
    """For each of the layer's inputs, given the largest size of the adjoint of each of its results."""
    return pulled_back(layer, np.abs(layer.matrix).astype(object), unpooled(layer, peaks, positions))


def _shifted(sizes: Array, shift: int) -> Array:
    """Rounded up."""
    return -(-sizes >> shift)
