"""Everything that configures runtime_c/p2c_mpc.h. It is what `controller.json` holds.

Every real is a multiple of 2**-20 that float32 holds exactly. The bounds on the fields are those within which
the C cannot overflow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from plant2c.errors import InputError
from plant2c.files import Document
from plant2c.fixed.encoding import SignalBits
from plant2c.fixed.program import Port, Program

FRACTION_BITS = 20
MOVES = 5
MAX_SIGNALS = 8
MAX_HORIZON = 4096
NO_LIMIT = 128.0
NO_RATE = 2**31 - 1

_Word = Annotated[int, msgspec.Meta(ge=-NO_RATE, le=NO_RATE)]
_Distance = Annotated[int, msgspec.Meta(ge=1, le=NO_RATE)]
_Real = Annotated[float, msgspec.Meta(ge=-NO_LIMIT, le=NO_LIMIT)]
_Move = Annotated[float, msgspec.Meta(ge=-1, le=1)]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=32)]
_Steps = Annotated[int, msgspec.Meta(ge=1, le=MAX_HORIZON)]


def real(value: float) -> float:
    return (
        float(np.float32(round(min(max(value, -NO_LIMIT), NO_LIMIT) * 2**FRACTION_BITS))) / 2**FRACTION_BITS
    )


def row_times(delay: int, stride: int, samples: int, guards: Sequence[int]) -> list[int]:
    """The samples that the cost looks at, and then the guards."""
    return [*(delay + stride * count - 1 for count in range(1, samples + 1)), *guards]


class Scale(msgspec.Struct, frozen=True, array_like=True):
    mantissa: Annotated[int, msgspec.Meta(ge=0, le=1 << 30)]
    shift: Annotated[int, msgspec.Meta(ge=0, le=62)]

    @classmethod
    def of(cls, factor: float) -> "Scale":
        shift = min(30 - math.frexp(factor)[1], 62)
        return cls(round(factor * 2**shift), shift)


class Input(msgspec.Struct, frozen=True):
    """One that the controller moves."""

    channel: Annotated[int, msgspec.Meta(ge=0)]
    centre: _Word
    low: _Word
    high: _Word
    rate: _Distance
    probe: _Distance
    """How far a move is changed, to find its slopes."""
    to_real: Scale
    to_word: Scale
    real_rate: _Weight
    move_weight: _Weight
    steep_low: _Move
    steep_high: _Move
    """Between these the gain is over half of its highest."""
    pivot: _Move
    """Where a step from outside them stops."""
    push: tuple[_Real, ...]

    @property
    def is_paced(self) -> bool:
        return self.rate < NO_RATE


class Output(msgspec.Struct, frozen=True):
    centre: _Word
    low: _Word
    high: _Word
    to_real: Scale
    to_slope: Scale
    soft_low: _Real
    soft_high: _Real


class Controller(Document, frozen=True):
    FORMAT: ClassVar[str] = "plant2c controller"
    VERSION: ClassVar[int] = 1

    inputs: Annotated[tuple[Input, ...], msgspec.Meta(min_length=1, max_length=MAX_SIGNALS)]
    outputs: Annotated[tuple[Output, ...], msgspec.Meta(min_length=1, max_length=MAX_SIGNALS)]
    is_float: bool
    lead: bool
    """A measurement is the coming sample's, since no move acts within its own sample."""
    delay: Annotated[int, msgspec.Meta(ge=0, le=MAX_HORIZON)]
    stride: _Steps
    samples: Annotated[int, msgspec.Meta(ge=1, le=16)]
    guards: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=16)]
    """Early times between the samples, in order, at which only the outputs' limits count."""
    usual_slopes: tuple[Annotated[float, msgspec.Meta(ge=-8, le=8)], ...]
    """By move and row, where the gain is typical. They stand in where the model is flat, or at a clamp."""
    iterations: _Steps
    settling: _Steps
    input_penalty: Annotated[float, msgspec.Meta(ge=1 / 256, le=32)]
    output_penalty: _Weight
    """0 if no output has a limit."""
    softness: _Weight
    bias_gain: _Weight
    load_gain: _Weight

    @property
    def horizon(self) -> int:
        return self.delay + self.stride * self.samples

    @property
    def times(self) -> list[int]:
        return row_times(self.delay, self.stride, self.samples, self.guards)

    @property
    def rows(self) -> int:
        return len(self.times) * len(self.outputs)

    @property
    def unknowns(self) -> int:
        return MOVES * len(self.inputs)

    @property
    def limits(self) -> int:
        return 2 * self.unknowns + self.rows * bool(self.output_penalty)


@dataclass(frozen=True)
class Loop:
    """A controller with its model. To a script of calls, the set points are further inputs."""

    plant: Program
    controller: Controller

    def __post_init__(self) -> None:
        c = self.controller
        is_sound = (
            {len(c.outputs), *(len(each.push) for each in c.inputs)} == {len(self.plant.outputs)}
            and self.plant.signal_bits == 32
            and max(each.channel for each in c.inputs) < len(self.plant.inputs)
            and len(c.usual_slopes) == c.unknowns * c.rows
            and list(c.guards) == sorted(time for time in set(c.guards) if time < c.horizon)
        )
        if not is_sound:
            raise InputError("the controller does not match its model: export it again")

    @property
    def disturbances(self) -> list[int]:
        return sorted(set(range(len(self.plant.inputs))) - {each.channel for each in self.controller.inputs})

    @property
    def inputs(self) -> tuple[Port, ...]:
        return (*self.plant.inputs, *self.plant.outputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.plant.outputs

    @property
    def signal_bits(self) -> SignalBits:
        return 32

    @property
    def memory(self) -> int:
        return 0

    @property
    def size(self) -> int:
        """Roughly, what a step costs the twin, in operations of the integer interpreter."""
        c = self.controller
        return self.plant.size * c.horizon * (c.unknowns + 1) + 100 * c.iterations * c.unknowns
