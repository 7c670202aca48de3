"""What a family fits, as the study, the model file and the report see it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.signals import FEWEST_ROWS, Signal, Span
from plant2c.fit.lags import Factor
from plant2c.graph.ops import Graph


@dataclass(frozen=True)
class Curve:
    """A fitted function of one argument, for the report to draw."""

    argument: str
    name: str
    x: Floats
    y: Floats
    trained: Span
    """The values of the argument that training met."""


class Form:
    """A model's structure and numbers.

    A form is a frozen `msgspec.Struct` that also inherits from this class, and has a `tag` in the field
    "form". That is enough for model files to hold it.
    """

    __slots__ = ()

    if TYPE_CHECKING:  # a form may have this as a field

        @property
        def memory(self) -> int:
            """How many measured samples set its state."""

    @property
    def factors(self) -> set[Factor]:
        """The signals that it reads, with their lags."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """Among near ties within a family, the form with the least size wins."""
        raise NotImplementedError

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> Graph:
        """One time step."""
        raise NotImplementedError

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        raise NotImplementedError

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless this can be a model of a plant of this size."""
        raise NotImplementedError

    def with_parameters(self, parameters: Floats) -> Self:
        """With these values for its graph's trainable numbers. Only `Search.refine` needs it."""
        raise NotImplementedError

    @property
    def skeleton(self) -> Hashable:
        """Optional. Forms with equal skeletons differ only in `parameters`, and so can share a simulator."""
        return None

    @property
    def parameters(self) -> Floats:
        """Its graph's trainable numbers. Only a form with a skeleton needs them."""
        raise NotImplementedError

    def for_device(self, record: Record, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> "Form":
        """Optional. As it is exported: with the same free run, and any fault of an earlier release mended."""
        return self

    def with_state_ranges(self, ranges: Mapping[str, Span]) -> Self:
        """Optional, if it is not fitted. With limits for its states, from what each was seen to be."""
        return self

    @property
    def has_given_start(self) -> bool:
        """Whether some state begins at a value that holds where a log begins, and nowhere else in it."""
        return False

    def runnable(self, record: Record) -> Record:
        """The stretches that a device could be started on. After a gap, a state is no longer at its start."""
        if not (self.has_given_start and record.resumptions):
            return record
        lengths = record.lengths[~np.isin(record.starts, record.resumptions)]
        if lengths.max(initial=0) < self.memory + FEWEST_ROWS:
            note = "The log has a gap at once, after which the states begin again at their starts."
            return record if note in record.notes else replace(record, notes=(*record.notes, note))
        note = (
            f"Only the {lengths.sum():,} rows before a gap are used, of {len(record):,}: after one, the "
            "states are no longer at their starts. --bridge interpolates over short gaps."
        )
        return replace(record.beginnings(), notes=(*record.notes, note))

    def curves(self) -> list[Curve]:
        return []

    @staticmethod
    def from_json(fields: Any) -> "Form":
        """The form that a model file holds, by its tag."""
        forms: list[Any] = Form.__subclasses__()
        by_tag = {form.__struct_config__.tag: form for form in forms}
        tag = fields.get("form") if isinstance(fields, dict) else None
        if not isinstance(tag, str) or tag not in by_tag:
            raise ValueError(f"its form is none of {', '.join(sorted(by_tag))}")
        return msgspec.convert(fields, by_tag[tag])
