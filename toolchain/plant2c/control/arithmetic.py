"""The twin of runtime_c/p2c_real.h: a controller's numbers, and their conversion from and to words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.control.program import FRACTION_BITS, HIGHEST_WORD, Scale

Reals = NDArray[Any]

PRODUCT_BOUND = 256
"""Where a product or a sum of them saturates, so that a few can be added without overflow."""
_CONVERSION_BOUND = 32 << FRACTION_BITS


def clamp_word(value: int, low: int = -HIGHEST_WORD, high: int = HIGHEST_WORD) -> int:
    return min(max(value, low), high)


def _scaled(value: int, scale: Scale) -> int:
    half = (1 << scale.shift) >> 1
    return (value * scale.mantissa + half) >> scale.shift


class FixedArithmetic:
    """In 64 bits, where the C has 32: an overflow there would show as a mismatch."""

    dtype: Any = np.int64
    one: Any = 1 << FRACTION_BITS

    def of(self, values: Any) -> Any:
        return (np.asarray(values, dtype=float) * self.one).astype(self.dtype)

    def zeros(self, shape: int | tuple[int, int]) -> Reals:
        return np.zeros(shape, self.dtype)

    def saturate(self, values: Any, bound: int) -> Any:
        return np.minimum(np.maximum(values, -bound * self.one), bound * self.one)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.saturate((a * b + self.one // 2) >> FRACTION_BITS, PRODUCT_BOUND)

    def dot(self, a: Reals, b: Reals) -> Any:
        return self.saturate((a @ b + self.one // 2) >> FRACTION_BITS, PRODUCT_BOUND)

    def reciprocal(self, value: Any) -> Any:
        return self.one**2 // value

    def five_eighths(self, values: Reals) -> Reals:
        return (values >> 1) + (values >> 3)

    def of_words(self, words: Sequence[int], origins: Sequence[int], scales: Sequence[Scale]) -> Reals:
        """Each word less its origin."""
        return self._from_fixed(
            [
                clamp_word(_scaled(clamp_word(word - origin), scale), -_CONVERSION_BOUND, _CONVERSION_BOUND)
                for word, origin, scale in zip(words, origins, scales, strict=True)
            ]
        )

    def add_to_word(self, word: int, real: Any, scale: Scale) -> int:
        return clamp_word(word + _scaled(self._to_fixed(real), scale))

    def _from_fixed(self, values: Any) -> Reals:
        return np.array(values, self.dtype)

    def _to_fixed(self, value: Any) -> int:
        return int(value)


class FloatArithmetic(FixedArithmetic):
    dtype = np.float32
    one = np.float32(1)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.saturate(a * b, PRODUCT_BOUND)

    def dot(self, a: Reals, b: Reals) -> Any:
        """Only a cumulative sum adds in the C's order."""
        if not len(b):
            return np.float32(0)
        return self.saturate((a * b).cumsum(-1)[..., -1], PRODUCT_BOUND)

    def reciprocal(self, value: Any) -> Any:
        return self.one / value

    def five_eighths(self, values: Reals) -> Reals:
        return np.float32(0.625) * values

    def _from_fixed(self, values: Any) -> Reals:
        return np.array(values, self.dtype) * np.float32(2**-FRACTION_BITS)

    def _to_fixed(self, value: Any) -> int:
        return int(float(value) * 2**FRACTION_BITS)
