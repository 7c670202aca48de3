"""The layers of a convolutional network, as model files, the real graph and the integer graph all hold them.

Activations are real numbers, by position and then by channel. A complex channel is two of them: its real
and its imaginary part. Every layer but the last is followed by ReLU; the last has one position, and so
is dense.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Number = TypeVar("Number", int, float)

MAX_WEIGHTS = 200_000
MAX_ACTIVATIONS = 16_384

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_ACTIVATIONS)]


class Layer(msgspec.Struct, Generic[Number], frozen=True, dict=True, cache_hash=True):
    kernel: _Count
    padding: tuple[_Count, _Count]
    """Positions of zeros before and after."""
    is_complex: bool
    pooled: Literal[0, 1, 2]
    """If not 0, the larger of each two positions stays, in groups of this many numbers.

    A tie keeps the earlier.
    """
    weights: tuple[Number, ...]
    """By filter, place in the kernel and channel. A complex weight is two numbers."""
    biases: tuple[Number, ...]
    shift: Annotated[int, msgspec.Meta(ge=0, lt=63)] = 0
    """In the integer graph, the bits that each sum drops."""

    @property
    def parts(self) -> int:
        """The real numbers in one channel."""
        return 2 if self.is_complex else 1

    @property
    def taps(self) -> int:
        """The numbers that one sum reads."""
        return len(self.weights) * self.parts // len(self.biases)

    @property
    def width(self) -> int:
        """The numbers that come in at each position."""
        return self.taps // self.kernel

    @cached_property
    def matrix(self) -> NDArray[Any]:
        """Real weights, with a row for each bias."""
        rows = np.array(self.weights).reshape(-1, self.taps)
        if not self.is_complex:
            return rows
        pairs = rows.reshape(len(rows), -1, 2)
        return np.stack([pairs * [1, -1], pairs[:, :, ::-1]], axis=1).reshape(-1, self.taps)

    def windows(self, activations: NDArray[Any], zero: int = 0) -> NDArray[Any]:
        """What each position's sums read, from a flat list of activations."""
        before, after = (np.full(count * self.width, zero, activations.dtype) for count in self.padding)
        padded = np.concatenate([before, activations, after])
        return np.lib.stride_tricks.sliding_window_view(padded, self.taps)[:: self.width]


class Lengths(NamedTuple):
    """Of one layer, in positions."""

    given: int
    summed: int
    kept: int


def lengths(layers: Sequence[Layer[Any]], operands: int) -> list[Lengths]:
    """Raises ValueError unless each layer fits the one before."""
    found = []
    numbers = operands
    width = None
    for layer in layers:
        group = max(layer.pooled, layer.parts)
        if not (layer.kernel and layer.biases and layer.width) or len(layer.biases) % group:
            raise ValueError("a layer is empty")
        given, rest = divmod(numbers, layer.width)
        summed = given + sum(layer.padding) - layer.kernel + 1
        is_whole = len(layer.weights) * layer.parts == len(layer.biases) * layer.kernel * layer.width
        if rest or not is_whole or layer.width % layer.parts or width not in (None, layer.width):
            raise ValueError("a layer does not fit the one before")
        if not 0 < summed * len(layer.biases) <= MAX_ACTIVATIONS:
            raise ValueError(f"a layer has no activations, or over {MAX_ACTIVATIONS:,}")
        found.append(Lengths(given, summed, -(-summed // 2) if layer.pooled else summed))
        width = len(layer.biases)
        numbers = found[-1].kept * width
    if (
        len(layers) < 2
        or found[-1].summed != 1
        or layers[-1].pooled
        or layers[-1].is_complex
        or any(layers[-1].padding)
    ):
        raise ValueError("a network ends with a real, dense layer")
    return found


def products(layers: Sequence[Layer[Any]], operands: int) -> int:
    """Real multiplications in one pass."""
    return sum(
        n.summed * len(layer.biases) * layer.taps
        for layer, n in zip(layers, lengths(layers, operands), strict=True)
    )


def paired(activations: NDArray[Any], zero: int = 0) -> tuple[NDArray[Any], NDArray[Any]]:
    """The earlier and the later rows that pooling compares. An odd last row meets zeros."""
    even = np.vstack([activations, np.full_like(activations[: len(activations) % 2], zero)])
    return even[::2], even[1::2]
