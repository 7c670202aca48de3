"""What a verification finds."""

import msgspec
import numpy as np

from plant2c.control.program import Loop
from plant2c.data.schedule import Action
from plant2c.emit.manifest import Cost, Verified
from plant2c.emit.parts import Subject
from plant2c.emit.vectors import Answers, Vectors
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


class Cycles(msgspec.Struct, frozen=True):
    """In one call, by a board's counter."""

    mean: int
    most: int


class Check(msgspec.Struct, frozen=True):
    name: str
    passed: bool
    detail: str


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
    part: str = "model"
    link_failed: bool = False
    """The fault is the link's, and says nothing of the model."""
    cycles: Cycles | None = None
    retries: int = 0

    @property
    def place(self) -> str:
        return place_of(self)


def place_of(check: Verified | TargetResult) -> str:
    part = f" for the {check.part}" * (check.part != "model")
    return f"{check.target} ({'emulated; ' * check.emulated}{check.compiler}){part}"


class Verification(msgspec.Struct, frozen=True):
    passed: bool
    targets: tuple[TargetResult, ...]
    edited: tuple[str, ...]
    """Files that are no longer as the export wrote them."""
    checks: tuple[Check, ...] = ()
    """Of the budgets."""

    @property
    def faults(self) -> list[str]:
        failed = [
            f"{'NOT CHECKED' if t.link_failed else 'FAILED'} on {t.place}: {t.fault}"
            for t in self.targets
            if t.fault
        ]
        return failed + [
            f"FAILED: the {check.name} is {check.detail}" for check in self.checks if not check.passed
        ]

    def __bool__(self) -> bool:
        return self.passed


def first_mismatch(program: Subject, vectors: Vectors, got: Answers, expected: Answers) -> Mismatch | None:
    c, reference = (np.column_stack([answers.y, answers.status]) for answers in (got, expected))
    for sample, column in np.argwhere(c != reference)[:1].tolist():
        action = vectors.schedule.actions[sample]
        call = "learn" if action & Action.LEARN else "observe" if action & Action.OBSERVE else "step"
        call, ports = (
            ("mpc_step", program.plant.inputs) if isinstance(program, Loop) else (call, program.outputs)
        )
        channel, signal = (column, ports[column].name) if column < len(ports) else (None, "status")
        words = np.array([c[sample, column], reference[sample, column]])
        are_floats = isinstance(program, Learning) and channel is not None
        values = program.outputs[0].encoding.decode(words) if are_floats else words
        return Mismatch(vectors.title, sample, call, channel, signal, *values.tolist())
    return None
