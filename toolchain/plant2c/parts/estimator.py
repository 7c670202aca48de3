"""An estimator on a frozen model. Its reference is the interpreter of its own graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from plant2c.data.record import Integers, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.emit.estimator_source import FLAGS, estimator_files
from plant2c.emit.faults import FAULT_ROWS
from plant2c.emit.vectors import Answers, AnyPort, Vectors
from plant2c.errors import InputError
from plant2c.estimation.program import Estimator
from plant2c.estimation.reference import Reference
from plant2c.estimation.trial import Estimates
from plant2c.fixed.program import decode
from plant2c.graph.ops import Status
from plant2c.learning.program import FloatEncoding
from plant2c.parts.base import OBSERVED, AnyModel, AnyPart, ModelPart, Part
from plant2c.progress import track
from plant2c.targets import link
from plant2c.targets.cores import Core
from plant2c.transforms.estimator import GROUPS

_SELFTEST_LOG_ROWS = 16
_SELFTEST_EXTREME_ROWS = 8
_FLAG_ROWS = 60  # of each fault in the vectors that raise the flags
_FLAG_OPERATIONS = 2_000_000  # a second or two in the reference
_FLAG_OFFSET = 0.1  # of an output's limits


@dataclass(frozen=True)
class Estimating:
    model: AnyModel
    estimator: Estimator


class StateEstimator(Part[Estimating]):
    """A row that does not observe has no measurement. The reply has the graph's groups of outputs."""

    KIND = "estimator"
    TITLE = "estimator"
    FILE = "estimator.json"
    TEMPLATE = "parts/estimator.jinja"
    FRAME = link.ESTIMATOR
    TYPICAL = OBSERVED
    FEWEST_PROFILED_ROWS = 12

    @classmethod
    def read(cls, name: str, path: Path, earlier: Sequence[AnyPart]) -> Self:
        model = earlier[0]
        estimator = Estimator.read(path)
        is_of_model = (
            isinstance(model, ModelPart)
            and (estimator.inputs, estimator.outputs) == (model.n_inputs, model.n_outputs)
            and (estimator.floats is not None) == (model.signal_type == "float")
        )
        if not is_of_model:
            raise InputError(f"{path} has other signals than the export's model")
        assert isinstance(model, ModelPart)
        return cls(name, Estimating(model, estimator))

    @property
    def document(self) -> Estimator:
        return self.program.estimator

    @property
    def inputs(self) -> Sequence[AnyPort]:
        return self.program.model.inputs

    @property
    def outputs(self) -> Sequence[AnyPort]:
        return self.program.model.outputs

    @property
    def replies(self) -> Sequence[AnyPort]:
        return [*self.outputs] * len(GROUPS)

    @property
    def signal_type(self) -> str:
        return self.program.model.signal_type

    def shown(self, word: int) -> int | float:
        return self.program.model.shown(word)

    @property
    def memory(self) -> int:
        return 0

    @property
    def size(self) -> int:
        return self.document.program.size

    @property
    def header(self) -> str:
        return f"{self.name}_estimator.h"

    @property
    def state(self) -> str:
        return f"{self.name}_estimator_t"

    @property
    def calls(self) -> Sequence[str]:
        return ("estimate",)

    @property
    def initialisers(self) -> Sequence[str]:
        return ("estimator_init",)

    def call_for(self, action: Action) -> str:
        return "estimate"

    def sources(self, core: Core, description: Sequence[str] = ()) -> dict[str, str]:
        return estimator_files(self.document, self.name, core, description)

    def facts(self) -> dict[str, float]:
        upper = self.name.upper()
        facts: dict[str, float] = {f"{upper}_{flag.name}": flag.value for flag in FLAGS}
        facts[f"{upper}_ESTIMATOR_WARM_UP"] = self.document.warm_up
        return facts

    def answers(self, vectors: Vectors) -> Answers:
        reference = Reference(self.document)
        rows = zip(
            vectors.schedule.actions.tolist(),
            self._as_given(vectors.u),
            self._as_given(vectors.y_measured),
            strict=True,
        )
        replies = []
        statuses = []
        for action, u, y_measured in track(list(rows), f"Reference for {vectors.title}"):
            if action & (Action.REST | Action.RESET):
                reference.init()
            reply, status = reference.estimate(u, y_measured if action & Action.OBSERVE else None)
            replies.append(reply)
            statuses.append(status)
        words = (
            np.array(replies) if self.document.integers else FloatEncoding().encode(np.array(replies, float))
        )
        return Answers(words, np.array(statuses))

    def _as_given(self, words: Integers) -> Any:
        return words.tolist() if self.document.integers else words.astype(np.int32).view(np.float32)

    def estimates(self, answers: Answers) -> Estimates:
        """In the outputs' units."""
        flags = [answers.status & flag for flag in (Status.ALARM, Status.SENSOR_STUCK)]
        return Estimates.of(np.column_stack([decode(self.replies, answers.y), *flags]))

    def following(self, record: Record, title: str = "") -> Vectors:
        """The record with every reading that it has, and a cold start for each stretch. Any may be NaN."""
        actions = np.where(record.is_measured, Action.OBSERVE, Action.STEP).astype(np.uint8)
        actions[record.starts] |= np.uint8(Action.RESET)
        return Vectors.of(self, record, Schedule(actions, np.ones(len(record), dtype=bool)), title)

    def standard_vectors(self, excerpt: Record) -> list[Vectors]:
        """If the reference is quick enough, an offset and a frozen sensor follow the warm-up."""
        suite = super().standard_vectors(excerpt)
        healthy = self.document.warm_up + _FLAG_ROWS
        rows = healthy + 3 * _FLAG_ROWS
        if rows * self.size > _FLAG_OPERATIONS or rows > excerpt.lengths.max():
            return suite
        first = int(excerpt.starts[np.argmax(excerpt.lengths)])
        record = excerpt.part((first, first + rows))
        y = record.y.copy()
        y[healthy : healthy + _FLAG_ROWS] += [_FLAG_OFFSET * port.limits.width for port in self.outputs]
        y[healthy + _FLAG_ROWS : -1] = y[healthy + _FLAG_ROWS]
        return [*suite, self.following(replace(record, y=y), "an offset and a frozen sensor")]

    def extreme_words(self, rows: int, rng: np.random.Generator) -> Vectors:
        return self.program.model.extreme_words(rows, rng)

    def selftest_vectors(self, excerpt: Record, title: str) -> list[Vectors]:
        return [
            self.following(excerpt, title).first(_SELFTEST_LOG_ROWS),
            self.extreme_words(_SELFTEST_EXTREME_ROWS, np.random.default_rng(0)),
            self.sensor_faults(excerpt, FAULT_ROWS // 2),
        ]
