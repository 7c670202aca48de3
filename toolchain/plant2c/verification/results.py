"""What a verification finds."""

import msgspec
import numpy as np

from plant2c.data.schedule import Action
from plant2c.emit.manifest import Cost
from plant2c.emit.vectors import Answers, AnyProgram, Vectors
from plant2c.learning.program import Learning


class Mismatch(msgspec.Struct, frozen=True):
    vectors: str
    sample: int
    """Counted from 0 within those vectors."""
    call: str
    channel: int | None
    """None when the outputs agree and the status does not."""
    signal: str
    c: int | float
    reference: int | float

    def __str__(self) -> str:
        where = f"first mismatch at sample {self.sample} of the {self.vectors} ({self.call})"
        if self.channel is None:
            return (
                f"{where}, in the status: "
                f"the C gives {int(self.c):#04x} and the reference {int(self.reference):#04x}"
            )
        return (
            f"{where}, channel {self.channel} ({self.signal!r}): "
            f"the C gives {self.c} and the reference {self.reference}"
        )


class TargetResult(msgspec.Struct, frozen=True):
    target: str
    emulated: bool
    compiler: str
    matched: int
    """Samples whose outputs and status agreed, up to any fault."""
    fault: str | None
    mismatch: Mismatch | None = None
    cost: Cost | None = None
    exact: bool = True
    """Bit for bit, rather than within a tolerance."""


class Verification(msgspec.Struct, frozen=True):
    passed: bool
    targets: tuple[TargetResult, ...]
    edited: tuple[str, ...]
    """Files that are no longer as the export wrote them."""

    def __bool__(self) -> bool:
        return self.passed


def first_mismatch(program: AnyProgram, vectors: Vectors, got: Answers, expected: Answers) -> Mismatch | None:
    c, reference = (np.column_stack([answers.y, answers.status]) for answers in (got, expected))
    for sample, column in np.argwhere(c != reference)[:1].tolist():
        action = vectors.schedule.actions[sample]
        call = "learn" if action & Action.LEARN else "observe" if action & Action.OBSERVE else "step"
        channel, signal = (
            (column, program.outputs[column].name) if column < len(program.outputs) else (None, "status")
        )
        words = np.array([c[sample, column], reference[sample, column]])
        are_floats = isinstance(program, Learning) and channel is not None
        values = program.outputs[0].encoding.decode(words) if are_floats else words
        return Mismatch(vectors.title, sample, call, channel, signal, *values.tolist())
    return None
