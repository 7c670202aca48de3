"""The network in numpy, forwards and backwards. The same code serves complex and real weights.

The gradient of a complex number is dL/dRe + i dL/dIm, so a product passes it back through a conjugate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats
from plant2c.graph.layers import Layer

Array = NDArray[Any]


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

    def shapes(self, length: int, outputs: int) -> list[tuple[int, int]]:
        """Of each layer's weights, with the biases as a last row."""
        for _ in range(self.layers * self.pooling):
            length = -(-length // 2)
        taps = [self.kernel, *[self.kernel * self.filters] * (self.layers - 1)]
        return [*((count + 1, self.filters) for count in taps), (length * self.filters + 1, outputs)]

    def size(self, length: int, outputs: int) -> int:
        """In real numbers."""
        return (1 + self.is_complex) * sum(rows * columns for rows, columns in self.shapes(length, outputs))


class Net:
    def __init__(
        self,
        structure: Structure,
        length: int,
        outputs: int,
        rng: np.random.Generator,
        real: type = np.float32,
    ) -> None:
        self.structure, self._real = structure, real
        self._kind = np.result_type(real, np.complex64) if structure.is_complex else real
        self.parameters: Array = np.zeros(structure.size(length, outputs), real)
        """All of them, as real numbers. Likewise the gradient, which `backward` adds to."""
        self.gradient = np.zeros_like(self.parameters)
        shapes = structure.shapes(length, outputs)
        cuts = np.cumsum([rows * columns for rows, columns in shapes])[:-1]
        self._weights, self._gradients = (
            [
                part.reshape(shape)
                for part, shape in zip(np.split(flat.view(self._kind), cuts), shapes, strict=True)
            ]
            for flat in (self.parameters, self.gradient)
        )
        for weights in self._weights:
            parts: Array = weights[:-1].view(real)
            parts[:] = rng.normal(0, len(parts) ** -0.5, parts.shape) * (
                0.3 if weights is self._weights[-1] else 1
            )

    def forward(self, sequences: Array) -> tuple[Array, list[Any]]:
        """The outputs for a batch of real sequences, and what `backward` needs."""
        kernel, before, tape = self.structure.kernel, self.structure.padding[0], list[Any]()
        h = sequences[:, :, None]
        for weights in self._weights[:-1]:
            batch, length, channels = h.shape
            padded = np.zeros((batch, length + kernel - 1, channels), self._kind)
            padded[:, before : before + length] = h
            windows = np.concatenate([padded[:, r : r + length] for r in range(kernel)], axis=2).reshape(
                batch * length, -1
            )
            parts = (windows @ weights[:-1] + weights[-1]).view(self._real)
            is_on, is_later = parts > 0, None
            h = (parts * is_on).view(self._kind).reshape(batch, length, -1)
            if self.structure.pooling:
                h = np.concatenate([h, 0 * h[:, : length % 2]], axis=1)
                is_later = np.abs(h[:, 1::2]) > np.abs(h[:, ::2])
                h = np.where(is_later, h[:, 1::2], h[:, ::2])
            tape.append((windows, is_on, is_later))
        flat, dense = h.reshape(len(h), -1), self._weights[-1]
        return (flat @ dense[:-1] + dense[-1]).real, [*tape, flat]

    def backward(self, tape: list[Any], slopes: Array) -> Array:
        """From the loss's slopes by the outputs, to those by the sequences."""
        kernel, before, batch = self.structure.kernel, self.structure.padding[0], len(slopes)
        g = self._through(-1, tape[-1], slopes.astype(self._kind)).reshape(batch, -1, self.structure.filters)
        for layer, (windows, is_on, is_later) in reversed(list(enumerate(tape[:-1]))):
            length = len(windows) // batch
            if is_later is not None:
                g = np.stack([g * ~is_later, g * is_later], axis=2).reshape(batch, -1, g.shape[2])[:, :length]
            parts = np.ascontiguousarray(g).reshape(len(windows), -1).view(self._real) * is_on
            by_window = self._through(layer, windows, parts.view(self._kind)).reshape(
                batch, length, kernel, -1
            )
            padded = np.zeros((batch, length + kernel - 1, by_window.shape[3]), self._kind)
            for r in range(kernel):
                padded[:, r : r + length] += by_window[:, :, r]
            g = padded[:, before : before + length]
        return g[:, :, 0].real

    def _through(self, layer: int, given: Array, g: Array) -> Array:
        self._gradients[layer][:-1] += given.conj().T @ g
        self._gradients[layer][-1] += g.sum(axis=0)
        return g @ self._weights[layer][:-1].conj().T

    def layers(self, scales: Floats) -> tuple[Layer[float], ...]:
        """As real pairs, with each output multiplied by its scale.

        The first and the last layer are then real.
        """
        structure, found = self.structure, []
        pooled: Any = structure.pooling * (1 + structure.is_complex)

        def numbers(values: Array) -> tuple[float, ...]:
            return tuple(np.ascontiguousarray(values, self._kind).view(self._real).ravel().tolist())

        for number, weights in enumerate(self._weights[:-1]):
            rows = (
                numbers(weights[:-1].T) if number else tuple(weights[:-1].view(self._real).T.ravel().tolist())
            )
            found.append(
                Layer(
                    structure.kernel,
                    structure.padding,
                    structure.is_complex and number > 0,
                    pooled,
                    rows,
                    numbers(weights[-1]),
                )
            )
        dense = self._weights[-1] * scales
        rows, biases = numbers(dense[:-1].conj().T), tuple(dense[-1].real.tolist())
        return (*found, Layer((len(dense) - 1) // structure.filters, (0, 0), False, 0, rows, biases))
