"""A network's weights as training holds them. The same code serves complex and real ones."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats
from plant2c.graph import composites
from plant2c.graph.expressions import Step, Value
from plant2c.graph.layers import Layer

Array = NDArray[Any]

_LAST_LAYER_GAIN = 0.3  # the first outputs are small, so that training starts near the linear model


@dataclass(frozen=True)
class Structure:
    layers: int
    filters: int
    kernel: int
    pooling: bool
    is_complex: bool

    @property
    def padding(self) -> tuple[int, int]:
        return (self.kernel - 1) // 2, self.kernel // 2

    @property
    def parts(self) -> Literal[1, 2]:
        """The real numbers in one weight."""
        return 2 if self.is_complex else 1

    def shapes(self, length: int, outputs: int) -> list[tuple[int, int]]:
        """Of each layer's weights, with the biases as a last row."""
        if self.pooling:
            for _ in range(self.layers):
                length = -(-length // 2)
        taps = [self.kernel, *[self.kernel * self.filters] * (self.layers - 1)]
        return [*((count + 1, self.filters) for count in taps), (length * self.filters + 1, outputs)]

    def size(self, length: int, outputs: int) -> int:
        """In real numbers."""
        return self.parts * sum(rows * columns for rows, columns in self.shapes(length, outputs))


class Net:
    def __init__(
        self,
        structure: Structure,
        length: int,
        outputs: int,
        rng: np.random.Generator,
        real: type = np.float32,
    ) -> None:
        self.structure = structure
        self._shapes = structure.shapes(length, outputs)
        self.parameters: Array = np.zeros(structure.size(length, outputs), real)
        """All of them, as real numbers."""
        *hidden, last = (block[:-1] for block in self._blocks(self.parameters))
        for weights in (*hidden, last):
            weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
        last *= _LAST_LAYER_GAIN

    def layers(self, scales: Floats) -> tuple[Layer[float], ...]:
        """With each output multiplied by its scale."""
        return self._layers_of(self.parameters, scales)

    def outputs(self, step: Step, sequence: Value) -> Value:
        """The network in a graph, with `parameters` as its own."""
        parameters = step.parameter("weight", self.parameters)
        # Each entry of a layer is one parameter, or minus one. Layers of their numbers show which.
        layers = self._layers_of(np.arange(1.0, len(parameters) + 1), np.ones(self._shapes[-1][1]))

        def entries(numbers: Floats) -> Value:
            chosen = parameters[np.abs(numbers).astype(int) - 1]
            nodes = chosen.array
            nodes[numbers < 0] = (-chosen[numbers < 0]).array
            return Value.from_array(step, nodes)

        weights = [(entries(layer.matrix), entries(np.array(layer.biases))) for layer in layers]
        return composites.network(sequence, layers, weights)

    def _blocks(self, parameters: Array) -> list[Array]:
        """A view for each layer: by tap, with the biases last, and then by filter and part."""
        parts = self.structure.parts
        ends = np.cumsum([rows * columns * parts for rows, columns in self._shapes])
        blocks = np.split(parameters, ends[:-1])
        return [block.reshape(rows, -1) for block, (rows, _) in zip(blocks, self._shapes, strict=True)]

    def _layers_of(self, parameters: Array, scales: Floats) -> tuple[Layer[float], ...]:
        """The first layer reads real numbers, and the last gives only real parts. So those two are real."""
        structure = self.structure
        parts = structure.parts
        *hidden, dense = self._blocks(parameters)
        layers: list[Layer[float]] = []
        for block in hidden:
            is_complex = structure.is_complex and bool(layers)
            weights = block[:-1].reshape(len(block) - 1, -1, parts if is_complex else 1).swapaxes(0, 1)
            pooled: Literal[0, 1, 2] = parts if structure.pooling else 0
            layers.append(
                Layer(
                    structure.kernel, structure.padding, is_complex, pooled, _flat(weights), _flat(block[-1])
                )
            )
        by_output = dense.reshape(len(dense), -1, parts).swapaxes(0, 1) * scales[:, None, None]
        # The real part of (a + bi)(x + yi) is ax - by.
        weights = by_output[:, :-1] * [1, -1][:parts]
        length = (len(dense) - 1) // structure.filters
        return (*layers, Layer(length, (0, 0), False, 0, _flat(weights), _flat(by_output[:, -1, 0])))


def _flat(numbers: Array) -> tuple[float, ...]:
    return tuple(numbers.ravel().tolist())
