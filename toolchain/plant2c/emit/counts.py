"""`NAME_encode_u_int` and `NAME_encode_y_int`: from whole numbers to words, without floating point."""

import math
from dataclasses import dataclass
from fractions import Fraction

from plant2c.fixed.encoding import Encoding, missing_word
from plant2c.fixed.proof import Range

_VALUES = Range.of_word(32)
_LONGEST_SHIFT = 32  # no two values are further apart than 2**32


@dataclass(frozen=True)
class CountEncoder:
    """A value from `lowest` to `highest` becomes first_word + ((value - lowest) * gain + carry >> shift).

    Any other saturates. No step of that leaves 64 bits, for any int32_t.
    """

    lowest: int
    highest: int
    first_word: int
    gain: int = 1
    carry: int = 0
    shift: int = 0

    @property
    def zero(self) -> int | None:
        """The value of the word 0, in the usual case that (value - zero) * gain gives the word in 32 bits."""
        if self.shift or not self.gain or self.first_word % self.gain:
            return None
        zero = self.lowest - self.first_word // self.gain
        return zero if self.lowest <= zero <= self.highest else None

    @classmethod
    def of(cls, encoding: Encoding) -> "CountEncoder":
        top = -missing_word(encoding.bits) - 1
        lowest = _within_values(_first_value(encoding, -top))
        highest = _within_values(_first_value(encoding, top + 1) - 1)
        first_word = encoding.encode_whole(lowest)
        if highest <= lowest:
            return cls(lowest, highest, first_word, gain=0)
        if encoding.exponent <= 0:
            return cls(lowest, highest, first_word, gain=1 << -encoding.exponent)
        shift = min(encoding.exponent, _LONGEST_SHIFT)
        until_next_word = _first_value(encoding, first_word + 1) - lowest
        return cls(lowest, highest, first_word, carry=max((1 << shift) - until_next_word, 0), shift=shift)


def telling_values(encoding: Encoding) -> list[int]:
    """Whole numbers that show a wrong encoder: the type's ends, and both sides of steps between words."""
    top = -missing_word(encoding.bits) - 1
    steps = [_first_value(encoding, word) for word in (-top, -top + 1, -1, 0, 1, top // 3, top, top + 1)]
    values = {*_VALUES, 0, *steps, *(step - 1 for step in steps)}
    return sorted({_within_values(value) for value in values})


def _first_value(encoding: Encoding, word: int) -> int:
    """The least whole number that rounds to this word or a higher one."""
    return math.ceil(Fraction(encoding.offset) + (word - Fraction(1, 2)) * Fraction(encoding.scale))


def _within_values(value: int) -> int:
    return min(max(value, _VALUES.low), _VALUES.high)
