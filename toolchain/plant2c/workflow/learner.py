"""Exporting a learner, and reading back what it has learnt."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.graph.ops import Status
from plant2c.learning.twin import Twin
from plant2c.models.base import Model
from plant2c.models.families import model_of
from plant2c.models.fitted import Fitted
from plant2c.models.learner import Standardised, for_device
from plant2c.parts.folder import ExportFolder
from plant2c.parts.learner import LearningModel
from plant2c.verification.compiled import on_host
from plant2c.workflow.destination import Destination
from plant2c.workflow.fidelity import Fidelity, SaturationError, ToleranceError
from plant2c.workflow.signals import Interface
from plant2c.workflow.synthetic import own_response
from plant2c.workflow.word_lengths import Code, description

ARITHMETIC = "float32 learning form"


def learner_code(fitted: Fitted, destination: Destination) -> Code:
    options = destination.options
    interface = Interface.of(fitted, options.u_range, options.y_range, destination.kept)
    limited = interface.fitted
    wants_instruments = fitted.ahead != 1 or bool(fitted.settings.get("instruments"))
    signals = limited.inputs, limited.outputs
    program = for_device(
        limited.form, signals, _usual_data(limited), wants_instruments, options.memory, options.dead_zone
    )
    program = msgspec.structs.replace(program, sample_time=fitted.origin.sample_time).stamped()
    model = LearningModel(destination.name, program)
    sources = model.sources(destination.core, description(fitted, ARITHMETIC))
    with on_host(model, sources) as build:
        try:
            differences = Fidelity(limited, options.tolerances(len(fitted.outputs))).measure(model, build)
        except SaturationError as error:
            raise CheckError(f"{error}, so nothing was written. {error.remedy}") from error
        except ToleranceError as error:
            raise CheckError(
                f"float32 does not stay within the tolerance, so nothing was written: {error}. "
                "Try a lower sampling rate, or a larger --tolerance"
            ) from error
    notes = interface.changed_ranges(model)
    kept = destination.kept
    if kept and kept.LEARNS and kept.program.fingerprint != program.fingerprint:
        notes.append("States saved by the last export will be rejected by this one.")
    return Code(ARITHMETIC, model, sources, differences, tuple(notes))


def _usual_data(fitted: Fitted) -> Record:
    """What shows a learner the errors of an unchanged plant.

    A synthetic excerpt has no errors, and a learnt model's is of the plant as it used to be. Then the model's
    own answer stands in, with noise the size of its held-out error.
    """
    record = fitted.record()
    if not (fitted.excerpt.synthetic or fitted.has_learnt):
        return record
    y = own_response(fitted, record)
    errors = fitted.validation.ahead_rmse or fitted.validation.rmse
    return replace(record, y=y + np.random.default_rng(0).normal(0, errors, y.shape))


class Learner:
    """The Python twin of a folder exported with `learn`. It has the C's calls, and gives the same bits."""

    def __init__(self, folder: PathLike) -> None:
        export = ExportFolder(Path(folder)).open()
        if not export.model.LEARNS:
            raise InputError(f"{folder} was not exported with --learn")
        self._fitted = export.fitted
        self._twin = Twin(export.model.program)

    def init(self) -> None:
        self._twin.init()

    def init_at(self, u: Any, y: Any) -> None:
        self._twin.init_at(*self._checked(u, y))

    def step(self, u: Any) -> tuple[Floats, Status]:
        return self._advance(u, None, learn=False)

    def observe(self, u: Any, y_measured: Any) -> tuple[Floats, Status]:
        return self._advance(u, y_measured, learn=False)

    def learn(self, u: Any, y_measured: Any) -> tuple[Floats, Status]:
        return self._advance(u, y_measured, learn=True)

    def interval(self) -> tuple[Floats, Floats]:
        low, high = self._twin.state["interval"].astype(float)
        return low, high

    def is_adapting(self) -> bool:
        return bool(self._twin.state["adapting"])

    def save(self) -> bytes:
        return self._twin.save()

    def restore(self, block: bytes) -> None:
        self._twin.restore(bytes(block))

    def model(self) -> Model:
        """What it has learnt so far, as a model to evaluate, save or export."""
        fitted = self._fitted
        form = Standardised.as_in(self._twin.program, fitted.form, (fitted.inputs, fitted.outputs)).learnt(
            self._twin
        )
        return model_of(fitted.after_learning(form))

    def _checked(self, u: Any, y: Any) -> tuple[Floats, Any]:
        program = self._twin.program
        inputs = np.ravel([] if u is None else u)
        outputs = None if y is None else np.ravel(y)
        has_every_output = outputs is None or len(outputs) == len(program.outputs)
        if len(inputs) != len(program.inputs) or not has_every_output:
            raise InputError(
                f"one sample has {len(program.inputs)} inputs and {len(program.outputs)} outputs"
            )
        return inputs, outputs

    def _advance(self, u: Any, y: Any, learn: bool) -> tuple[Floats, Status]:
        predicted, status = self._twin.advance(*self._checked(u, y), learn)
        return predicted.astype(float), Status(status)
