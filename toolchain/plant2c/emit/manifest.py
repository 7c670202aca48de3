"""manifest.json: what an export holds, what it costs, and how near it is to the float model."""

from typing import Annotated, Any, ClassVar

import msgspec

from plant2c.data.signals import Span
from plant2c.emit.vectors import AnyPort
from plant2c.files import Document

REVISION = 2
"""Of the C's behaviour. Raise it when a reference would no longer agree with the C of the last release."""

# No part starts with a dot, so a manifest cannot name a file outside its folder.
_RelativePath = Annotated[str, msgspec.Meta(pattern=r"\A(\w[\w.-]*/)*\w[\w.-]*\Z")]


class Cost(msgspec.Struct, frozen=True):
    """Measured on an emulated core. Sizes are in bytes."""

    target: str
    compiler: str
    flash: int
    """The four functions, their constants, and the library routines that they need."""
    ram: int
    """One state."""
    stack: int
    """The deepest seen."""
    instructions: int
    """The mean for a step on the stored data."""
    most_instructions: int
    """The most seen for a step or an observation, with extreme words too."""
    unit: str = "instructions"
    """Of the last two. On the AVR they are cycles."""

    @property
    def totals(self) -> tuple[int, int, int]:
        """What a budget limits: flash, RAM with the stack, and the most instructions."""
        return self.flash, self.ram + self.stack, self.most_instructions


class Difference(msgspec.Struct, frozen=True):
    """Between the C and the float model, for each output and in its units."""

    test: str
    measured: tuple[float, ...]
    allowed: tuple[float, ...]


class Verified(msgspec.Struct, frozen=True):
    """Where the export found its C to match the reference, and on how many samples."""

    target: str
    emulated: bool
    compiler: str
    matched: int
    exact: bool = True
    """Bit for bit, rather than within a tolerance."""
    part: str = "model"


class Recipe(msgspec.Struct, frozen=True):
    """What an export was made from."""

    model: str
    """A hash of its form and its signals."""
    options: dict[str, str]


class Channel(msgspec.Struct, frozen=True):
    """value = offset + word * scale."""

    name: str
    unit: str
    offset: float
    scale: float
    range: Span

    @classmethod
    def of(cls, port: AnyPort) -> "Channel":
        return cls(port.name, port.unit, port.encoding.offset, port.encoding.scale, port.limits)


def _from_version_1(fields: dict[str, Any]) -> None:
    fields["revision"] = 1
    # Only a learner had float signals then.
    fields["parts"] = ["learner" if fields["signal_type"] == "float" else "model"]
    if "controller.json" in fields["files"]:
        fields["parts"].append("controller")


class Manifest(Document, frozen=True):
    FORMAT: ClassVar[str] = "plant2c export"
    VERSION: ClassVar[int] = 2
    MIGRATIONS: ClassVar = {1: _from_version_1}

    plant2c_version: str
    revision: Annotated[int, msgspec.Meta(ge=1, le=REVISION)]
    name: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\Z")]
    fingerprint: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """Of the C. A board gives it when the link opens."""
    parts: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """The kind of each, with the model first."""
    recipe: Recipe
    target: str
    arithmetic: str
    signal_type: str
    sample_time: float | None
    inputs: tuple[Channel, ...]
    outputs: tuple[Channel, ...]
    differences: Annotated[tuple[Difference, ...], msgspec.Meta(min_length=1)]
    cost: Cost | None
    controller_cost: Cost | None
    """With the model that it runs."""
    verified: tuple[Verified, ...]
    data_files: tuple[str, ...]
    """The files that carry an excerpt of the log."""
    files: dict[_RelativePath, str]
    """Each file that the export wrote, and its SHA-256 with LF line ends."""

    @property
    def is_current(self) -> bool:
        """Whether this release's references describe its C."""
        return self.revision == REVISION

    @property
    def knows_missing(self) -> bool:
        """Whether its C has NAME_MISSING. The first revision reads a NaN as the lowest value."""
        return self.revision > 1
