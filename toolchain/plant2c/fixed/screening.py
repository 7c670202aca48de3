"""Whether a measurement can be believed: the reference for runtime_c/p2c_screen.h, on words or on float32.

A failed sensor reads a fixed value, such as -127 or a rail, and gets there in one sample. So a reading is
rejected if it is far both from the prediction and from the last one that was believed. It stays rejected for
as long as it stands still, and is believed again once it moves as a live sensor does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plant2c.data.signals import Span
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.program import Clamp, Program, Read

# As shares of the familiar range. A fit's one-step error is a few per cent of it, at the worst.
_JUMP = 1 / 4
_LEAST_MOTION = 1 / 256

LOWEST_FLOAT = np.finfo(np.float32).min


@dataclass(frozen=True)
class Gate:
    """What is believed of one sensor. The numbers are all words, or all float32."""

    familiar_low: Any
    familiar_high: Any
    """What training met."""
    possible_low: Any
    possible_high: Any
    """The signal's range, with a margin."""
    familiar_jump: Any
    """The largest believable jump to a familiar value."""
    jump: Any
    """The largest to any other value."""
    least_motion: Any
    """A rejected sensor that has moved further than this is alive."""

    @classmethod
    def of_words(cls, familiar: tuple[int, int], limits: tuple[int, int], bits: int) -> "Gate":
        """For a model, which believes every familiar value."""
        width = familiar[1] - familiar[0]
        jump = int(_JUMP * width)
        # The highest word and its negative are what every number beyond them encodes to.
        furthest = -missing_word(bits) - 2
        return cls(
            *familiar,
            possible_low=min(max(limits[0] - jump, -furthest), limits[0]),
            possible_high=max(min(limits[1] + jump, furthest), limits[1]),
            familiar_jump=limits[1] - limits[0],
            jump=jump,
            least_motion=int(_LEAST_MOTION * width),
        )

    @classmethod
    def of_floats(cls, familiar: Span, limits: Span) -> "Gate":
        jump = _JUMP * familiar.width
        return cls(
            np.float32(familiar.low),
            np.float32(familiar.high),
            possible_low=np.float32(limits.low - jump),
            possible_high=np.float32(limits.high + jump),
            familiar_jump=np.float32(2 * limits.width),  # twice, so that rounding cannot matter
            jump=np.float32(jump),
            least_motion=np.float32(_LEAST_MOTION * familiar.width),
        )

    def is_familiar(self, reading: Any) -> bool:
        return bool(self.familiar_low <= reading <= self.familiar_high)

    def is_possible(self, reading: Any) -> bool:
        return bool(self.possible_low <= reading <= self.possible_high)


@dataclass
class Sensor:
    """A gate, and what it remembers."""

    gate: Gate
    no_reading: Any
    """The lowest value of the readings' type."""
    believed: Any = None
    """The last reading that was believed."""
    suspect: Any = None
    """The reading at which the sensor has stood since it was rejected."""

    def screen(self, reading: Any, expected: Any) -> bool:
        """Whether to use this reading, given the prediction of it."""
        if not reading > self.no_reading:  # also true of NaN
            return False
        if _is_near(reading, self.suspect, self.gate.least_motion):
            return False
        if not self._is_believable(reading, expected):
            self.suspect = reading
            return False
        self.believed = reading
        self.suspect = None
        return True

    def _is_believable(self, reading: Any, expected: Any) -> bool:
        gate = self.gate
        if not gate.is_possible(reading):
            return _is_near(reading, self.believed, gate.jump) and not gate.is_familiar(self.believed)
        if self.believed is None:
            return True
        jump = gate.familiar_jump if gate.is_familiar(reading) else gate.jump
        return any(_is_near(reading, other, jump) for other in (expected, self.believed, self.suspect))


def _is_near(reading: Any, other: Any, most: Any) -> bool:
    return other is not None and bool(abs(reading - other) <= most)


def gates_of(program: Program) -> list[Gate]:
    """For each output, from the clamp that its measurement goes through."""
    familiar = [(port.low, port.high) for port in program.outputs]
    for op in program.nodes:
        if isinstance(op, Clamp) and op.familiar:
            read = program.nodes[op.value]
            if isinstance(read, Read) and read.source == "y_measured":
                familiar[read.channel] = (op.familiar.low, op.familiar.high)
    return [
        Gate.of_words(ends, (port.low, port.high), program.signal_bits)
        for ends, port in zip(familiar, program.outputs, strict=True)
    ]
