"""How a signal in engineering units becomes a word of the C interface."""

import math
from fractions import Fraction
from typing import Annotated, Literal

import msgspec
import numpy as np

from plant2c.data.record import Floats, Integers
from plant2c.data.signals import Signal, Span

SignalBits = Literal[16, 32]

# A range stops short of the word's ends, so that a value that saturated on its way in is flagged.
_FULLEST = Fraction(31, 32)


def missing_word(bits: int) -> int:
    """`NAME_MISSING`. NaN encodes to it, and no number does."""
    return -(1 << (bits - 1))


def floor_log2(value: Fraction) -> int:
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    return exponent - 1 if Fraction(2) ** exponent > value else exponent


def scale_exponent(peak: Fraction, bits: int) -> int:
    """The finest power of two at which a word of this width holds +-peak."""
    return -floor_log2(_FULLEST * 2 ** (bits - 1) / peak)


class Encoding(msgspec.Struct, frozen=True):
    """value = offset + word * 2**exponent."""

    bits: SignalBits
    exponent: Annotated[int, msgspec.Meta(ge=-500, le=500)]
    offset: float

    @classmethod
    def of(cls, signal: Signal, bits: SignalBits) -> "Encoding":
        peak = Fraction(signal.limits.reach_from(signal.centre))
        return cls(bits, scale_exponent(peak, bits), signal.centre)

    @property
    def scale(self) -> float:
        return math.ldexp(1, self.exponent)

    @property
    def reach(self) -> Span:
        """The widest range that a signal may have in this encoding."""
        peak = int(_FULLEST * 2 ** (self.bits - 1))
        return Span(self.offset - peak * self.scale, self.offset + peak * self.scale)

    def encode(self, values: Floats | float) -> Integers:
        """The nearest words, ties upwards, saturating. Only NaN gives the lowest."""
        missing = missing_word(self.bits)
        highest = -missing - 1
        with np.errstate(over="ignore"):
            nearest = np.floor((np.asarray(values) - self.offset) / self.scale + 0.5)
        return np.where(np.isnan(nearest), missing, np.clip(nearest, -highest, highest)).astype(np.int64)

    def encode_whole(self, value: int) -> int:
        """As `encode`, in exact arithmetic."""
        highest = -missing_word(self.bits) - 1
        nearest = math.floor((value - Fraction(self.offset)) / Fraction(self.scale) + Fraction(1, 2))
        return min(max(nearest, -highest), highest)

    def decode(self, words: Integers | int) -> Floats:
        """The lowest word gives NaN."""
        values = self.offset + np.asarray(words) * self.scale
        return np.where(np.asarray(words) == missing_word(self.bits), np.nan, values)
