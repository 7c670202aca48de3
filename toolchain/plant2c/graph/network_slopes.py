"""The derivatives of a network's outputs by its operands, a layer at a time, in any kind of number.

A network's results are its outputs, and then these slopes, by output and operand. An adjoint is the slope of
one output by one of the numbers within the network. The adjoints of a layer's sums give those of its inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.graph import ops
from plant2c.graph.layers import Layer, paired

Array = NDArray[Any]


def slope_index(network: ops.Network, output: int, operand: int) -> int:
    """For an Element."""
    return len(network.layers[-1].biases) + output * len(network.operands) + operand


def reads_slopes(nodes: Sequence[ops.Op], network: ops.Node) -> bool:
    source = nodes[network]
    assert isinstance(source, ops.Network)
    first = slope_index(source, 0, 0)
    return any(isinstance(op, ops.Element) and op.network == network and op.index >= first for op in nodes)


def result_count(layers: Sequence[Layer[Any]], operands: int, with_slopes: bool) -> int:
    outputs = len(layers[-1].biases)
    return outputs + outputs * operands if with_slopes else outputs


def slopes(
    layers: Sequence[Layer[Any]], activations: Sequence[Array], pull: Callable[[int, Array], Array]
) -> Array:
    """`activations` are each hidden layer's, by position and sum, after ReLU and before pooling.

    `pull` is `pulled_back` for the layer with this index, in the caller's arithmetic.
    """
    gates = [_passing(layer, each) for layer, each in zip(layers[:-1], activations, strict=True)]
    rows = []
    for seed in np.eye(len(layers[-1].biases), dtype=activations[0].dtype):
        adjoints = pull(len(gates), seed[None, :])
        for index, gate in reversed(list(enumerate(gates))):
            adjoints = pull(index, np.where(gate, unpooled(layers[index], adjoints, len(gate)), 0))
        rows.append(adjoints)
    return np.concatenate(rows)


def pulled_back(layer: Layer[Any], matrix: Array, adjoints: Array) -> Array:
    """Those of the layer's inputs, from those of its sums. A total adds up by position, then by sum."""
    padded = np.zeros((len(adjoints) - 1) * layer.width + layer.taps, adjoints.dtype)
    for position, row in enumerate(adjoints):
        window = padded[position * layer.width :][: layer.taps]
        window[:] = np.vstack([window, matrix * row[:, None]]).cumsum(axis=0)[-1]
    before, after = (count * layer.width for count in layer.padding)
    return padded[before : len(padded) - after]


def unpooled(layer: Layer[Any], kept: Array, positions: int) -> Array:
    """By position and sum. Both positions of a pair get the number of the one that pooling kept."""
    rows = kept.reshape(-1, len(layer.biases))
    return np.repeat(rows, 2, axis=0)[:positions] if layer.pooled else rows


def _passing(layer: Layer[Any], activations: Array) -> Array:
    """Whether each activation gets through ReLU and pooling."""
    is_positive: Array = activations > 0
    if not layer.pooled:
        return is_positive
    early, late = (_magnitudes(side, layer.pooled) for side in paired(activations))
    is_later = np.repeat(late > early, layer.pooled, axis=1)
    is_kept = np.hstack([~is_later, is_later]).reshape(-1, len(layer.biases))
    return is_positive & is_kept[: len(activations)]


def _magnitudes(activations: Array, group: int) -> Array:
    """A complex number's is squared."""
    if group == 1:
        return activations
    squares = activations * activations
    return squares[:, ::2] + squares[:, 1::2]
