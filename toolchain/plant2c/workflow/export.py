"""From a fitted model to an export folder. Nothing is written until the C has been verified."""

import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from plant2c.control.design import Design
from plant2c.control.program import Controller
from plant2c.data.excitation import random_steps
from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.emit.manifest import REVISION, Channel, Manifest, Verified
from plant2c.emit.project import project_files
from plant2c.emit.text import render
from plant2c.emit.vectors import Vectors
from plant2c.errors import InputError
from plant2c.files import PathLike
from plant2c.fixed.program import decode
from plant2c.graph.simulate import Simulator
from plant2c.models.base import schedule_for
from plant2c.models.evaluate import Score, as_numbers, evaluate
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Excerpt, Fitted
from plant2c.parts.base import AnyModel, AnyPart
from plant2c.parts.controller import PredictiveController
from plant2c.parts.folder import MODEL, REPORT, digest
from plant2c.parts.selftest import selftest_files
from plant2c.report.control import ControlReport
from plant2c.report.errors import Run
from plant2c.report.page import report_page
from plant2c.verification.compiled import on_host
from plant2c.workflow.closed_loop import closed_loops
from plant2c.workflow.contents import Contents
from plant2c.workflow.currency import recipe_of
from plant2c.workflow.destination import Destination, ExportOptions
from plant2c.workflow.learner import learner_code
from plant2c.workflow.word_lengths import Code, choose_code

Log = Literal["test", "training", "synthetic"]


@dataclass(frozen=True)
class Export:
    folder: Path
    fitted: Fitted
    manifest: Manifest
    model: AnyModel
    parts: tuple[AnyPart, ...]
    scores: tuple[Score, ...]
    """In free run, and then at the model's horizon if it has one."""
    notes: tuple[str, ...]

    @property
    def program(self) -> Any:
        """The model as the C computes it."""
        return self.model.program

    @property
    def controller(self) -> Controller | None:
        controllers = (part for part in self.parts if part.KIND == PredictiveController.KIND)
        return next((part.program.controller for part in controllers), None)


def export(model: ModelLike, folder: PathLike, **options: Any) -> Export:
    """Write a model as verified C, with a report. The keywords are the fields of `ExportOptions`."""
    destination = Destination.of(folder, ExportOptions(**options))
    return write_export(exportable(model, destination), destination)


def exportable(model: ModelLike, destination: Destination) -> Fitted:
    fitted, own_copy = fitted_of(model), (destination.folder.path / MODEL).resolve()
    loses_data = not (destination.options.data or fitted.excerpt.synthetic)
    if loses_data and isinstance(model, str | os.PathLike) and own_copy == Path(model).resolve():
        raise InputError(f"leaving the data out would replace {model} itself: export to another folder")
    return fitted


def code_for(fitted: Fitted, destination: Destination) -> Code:
    return (learner_code if destination.options.learn else choose_code)(fitted, destination)


def write_export(
    fitted: Fitted,
    destination: Destination,
    scored: Record | None = None,
    is_test: bool = False,
    init: int | None = None,
    design: Design | None = None,
) -> Export:
    """`scored` is the record that the report's errors and plots come from; by default the excerpt.

    It decides nothing.
    """
    code, name, options = code_for(fitted, destination), destination.name, destination.options
    program, stored = code.model.program, fitted if options.data else _without_data(fitted)
    contents = Contents.of(fitted, code, destination, design)
    log: Log = (
        "test" if is_test else "synthetic" if scored is None and fitted.excerpt.synthetic else "training"
    )
    scores, shown = _scores(
        fitted, stored, code, name, fitted.record() if scored is None else scored, log, init
    )
    results = contents.verified(stored, destination, scored if is_test else None)
    control = (
        None
        if design is None
        else ControlReport(
            design, closed_loops(design, contents.parts, contents.sources, contents.fingerprint)
        )
    )

    carriers = {MODEL: not stored.excerpt.synthetic, REPORT: shown.log != "synthetic"}
    carriers[f"test/{name}_vectors.h"] = carriers[MODEL]
    costs = {result.part: result.cost for result in results if result.cost}
    manifest = Manifest(
        version("plant2c"),
        REVISION,
        name,
        contents.fingerprint,
        tuple(part.KIND for part in contents.parts),
        recipe_of(fitted, options, vars(design.survey.request.options) if design else {}),
        destination.core.name,
        code.arithmetic,
        code.model.signal_type,
        program.sample_time,
        tuple(map(Channel.of, program.inputs)),
        tuple(map(Channel.of, program.outputs)),
        code.differences,
        costs.get("model"),
        costs.get("controller"),
        tuple(Verified(r.target, r.emulated, r.compiler, r.matched, r.exact, r.part) for r in results),
        data_files=tuple(file for file, carries in carriers.items() if carries),
        files={},
    )
    usage = render("mpc/usage.c" if design else "usage.c", name=name, program=program, learns=options.learn)
    files = contents.sources | selftest_files(contents.parts, stored.record(), stored.excerpt.synthetic)
    files[MODEL] = stored.to_json()
    files |= {part.FILE: part.document.to_json() for part in contents.parts}
    files[REPORT] = report_page(stored, manifest, scores, shown, usage, control)
    # These give way to the user's own.
    optional = project_files(name, contents.sources)
    optional["README.md"] = render(
        "README.md", name=name, usage=usage, learns=options.learn, controls=bool(design)
    )
    files |= {file: text for file, text in optional.items() if not destination.folder.is_taken(file)}
    written = {file: text.encode() for file, text in files.items()} | contents.onnx | contents.fmu
    manifest = msgspec.structs.replace(
        manifest, files={file: digest(content) for file, content in sorted(written.items())}
    )
    notes = [
        *code.notes,
        *(control.warnings if control else ()),
        *destination.folder.write(written, manifest),
    ]
    return Export(
        destination.folder.path, fitted, manifest, code.model, tuple(contents.parts), scores, tuple(notes)
    )


def _scores(
    fitted: Fitted, stored: Fitted, code: Code, name: str, scored: Record, log: Log, init: int | None
) -> tuple[tuple[Score, ...], Run]:
    """The C's errors, and the run that the report may show."""
    program, scores = code.model, []
    with on_host(program, code.sources) as model:

        def predict(record: Record, primed: int, ahead: int | None = None) -> Floats:
            return decode(
                program.outputs, model.run(Vectors.of(program, record, schedule_for(record, primed, ahead))).y
            )

        for ahead in dict.fromkeys([None, fitted.ahead]):
            if ahead is None or log == "test" or scored.lengths.max() >= program.memory + ahead:
                evaluation = evaluate(fitted, scored, ahead=ahead, init=init)
                measured = scored.y[Schedule.of(scored, evaluation.init, ahead).scored]
                scores.append(
                    Score(
                        evaluation, as_numbers(rmse(predict(scored, evaluation.init, ahead), measured)), log
                    )
                )
        if stored is not fitted:
            return tuple(scores), Run(
                stored.record(), "synthetic", program.memory, predict(stored.record(), program.memory)
            )
        return tuple(scores), Run(
            scored, log, scores[0].evaluation.init, predict(scored, scores[0].evaluation.init)
        )


def _without_data(fitted: Fitted) -> Fitted:
    """The model with its own answer to random steps in place of the excerpt."""
    rows, excerpt = 2048 + fitted.form.memory, fitted.record()
    u = random_steps([signal.training for signal in fitted.inputs], rows, 50, np.random.default_rng(0))
    names = excerpt.input_names, excerpt.output_names
    record = Record(u, np.zeros((rows, len(fitted.outputs))), np.array([0]), *names)
    y = Simulator(fitted.graph()).run(record, Schedule.of(record, 0)).y
    return msgspec.structs.replace(
        fitted, excerpt=Excerpt.of(Record(u, y, record.starts, *names), synthetic=True)
    )
