"""From a fitted model to an export folder. Nothing is written until the C has been verified."""

import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from plant2c.data.excitation import random_steps
from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.emit.folder import MODEL, PROGRAM, REPORT, digest
from plant2c.emit.manifest import Channel, Manifest, Verified
from plant2c.emit.onnx_files import onnx_models, onnx_names
from plant2c.emit.selftest import selftest_files
from plant2c.emit.text import render
from plant2c.emit.vectors import AnyProgram, Vectors, played, standard_vectors
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.program import Program, decode
from plant2c.graph.simulate import Simulator
from plant2c.models.base import schedule_for
from plant2c.models.evaluate import Score, as_numbers, evaluate
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Excerpt, Fitted
from plant2c.report.errors import Run
from plant2c.report.page import report_page
from plant2c.targets.cores import HOST
from plant2c.verification.check import check_sources
from plant2c.verification.compiled import drafted, on_host
from plant2c.verification.onnx_check import check_onnx
from plant2c.verification.results import TargetResult
from plant2c.workflow.destination import Destination, ExportOptions
from plant2c.workflow.learner import learner_code
from plant2c.workflow.word_lengths import Code, choose_code

_TEST_OPERATIONS = 4_000_000  # of the test log, in the interpreter: a few seconds


@dataclass(frozen=True)
class Export:
    folder: Path
    fitted: Fitted
    manifest: Manifest
    program: AnyProgram
    scores: tuple[Score, ...]
    """In free run, and then at the model's horizon if it has one."""
    notes: tuple[str, ...]


def export(model: ModelLike, folder: PathLike, **options: Any) -> Export:
    """Write a model as verified C, with a report. The keywords are the fields of `ExportOptions`."""
    destination = Destination.of(folder, ExportOptions(**options))
    fitted, own_copy = fitted_of(model), (destination.folder.path / MODEL).resolve()
    loses_data = not (destination.options.data or fitted.excerpt.synthetic)
    if loses_data and isinstance(model, str | os.PathLike) and own_copy == Path(model).resolve():
        raise InputError(f"leaving the data out would replace {model} itself: export to another folder")
    return write_export(
        fitted, destination, fitted.record(), "synthetic" if fitted.excerpt.synthetic else "training"
    )


def code_for(fitted: Fitted, destination: Destination) -> Code:
    return (learner_code if destination.options.learn else choose_code)(fitted, destination)


def write_export(
    fitted: Fitted,
    destination: Destination,
    scored: Record,
    log: Literal["test", "training", "synthetic"],
    init: int | None = None,
) -> Export:
    """`scored` is the record that the report's errors and plots come from. It decides nothing."""
    code, name = code_for(fitted, destination), destination.name
    program, stored = code.program, fitted if destination.options.data else _without_data(fitted)
    with on_host(program, name, code.sources) as model:

        def predict(record: Record, primed: int, ahead: int | None = None) -> Floats:
            vectors = Vectors.of(program, record, schedule_for(record, primed, ahead))
            return decode(program.outputs, model.run(vectors).y)

        scores = []
        for ahead in dict.fromkeys([None, fitted.ahead]):
            if ahead is None or log == "test" or scored.lengths.max() >= program.memory + ahead:
                evaluation = evaluate(fitted, scored, ahead=ahead, init=init)
                measured = scored.y[Schedule.of(scored, evaluation.init, ahead).scored]
                scores.append(
                    Score(
                        evaluation, as_numbers(rmse(predict(scored, evaluation.init, ahead), measured)), log
                    )
                )
        if destination.options.data:
            shown = Run(scored, log, scores[0].evaluation.init, predict(scored, scores[0].evaluation.init))
        else:
            shown = Run(
                stored.record(), "synthetic", program.memory, predict(stored.record(), program.memory)
            )

    models, names = {}, onnx_names(name)
    previous = destination.folder.manifest()
    if isinstance(program, Program) and (
        destination.options.onnx or fitted.graph().weights or (previous and names[0] in previous.files)
    ):
        models = dict(zip(names, onnx_models(fitted, program, name), strict=True))
    results = _verified(code, destination, stored.record(), scored if log == "test" else None)
    if models and isinstance(program, Program):
        results += _passed(check_onnx(program, stored, code.differences[0].allowed, *models.values()))
    carriers = {MODEL: not stored.excerpt.synthetic, REPORT: shown.log != "synthetic"}
    carriers[f"test/{name}_vectors.h"] = carriers[MODEL]
    manifest = Manifest(
        version("plant2c"),
        name,
        destination.core.name,
        code.arithmetic,
        "float" if destination.options.learn else f"int{program.signal_bits}_t",
        program.sample_time,
        tuple(map(Channel.of, program.inputs)),
        tuple(map(Channel.of, program.outputs)),
        code.differences,
        next(filter(None, (result.cost for result in results)), None),
        tuple(
            Verified(result.target, result.emulated, result.compiler, result.matched, result.exact)
            for result in results
        ),
        data_files=tuple(file for file, carries in carriers.items() if carries),
        files={},
    )
    usage = render("usage.c", name=name, program=program, learns=destination.options.learn)
    files = code.sources | selftest_files(program, name, stored.record(), stored.excerpt.synthetic)
    files |= {MODEL: stored.to_json(), PROGRAM: program.to_json()}
    files[REPORT] = report_page(stored, manifest, scores, shown, usage)
    if not destination.folder.is_taken("README.md"):
        files["README.md"] = render("README.md", name=name, usage=usage, learns=destination.options.learn)
    contents = {file: text.encode() for file, text in files.items()} | models
    digests = {file: digest(content) for file, content in sorted(contents.items())}
    manifest = msgspec.structs.replace(manifest, files=digests)
    notes = destination.folder.write(contents, manifest)
    return Export(destination.folder.path, fitted, manifest, program, tuple(scores), (*code.notes, *notes))


def _verified(
    code: Code, destination: Destination, excerpt: Record, test: Record | None
) -> tuple[TargetResult, ...]:
    program = code.program
    suite = standard_vectors(program, excerpt)
    if test is not None:
        suite.append(played(program, test, "test log").first(_TEST_OPERATIONS // program.size))
    with drafted(code.sources) as sources:
        return _passed(
            check_sources(
                program, destination.name, sources, [HOST, destination.core], destination.options.cc, suite
            )
        )


def _passed(results: tuple[TargetResult, ...]) -> tuple[TargetResult, ...]:
    for result in results:
        if result.fault:
            raise CheckError(
                f"the export failed its verification on {result.target}, so nothing was written: "
                f"{result.fault}"
            )
    return results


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
