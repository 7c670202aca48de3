"""The whole job: fit, export and verify."""

from collections.abc import Sequence
from dataclasses import dataclass

from plant2c.data.metrics import rmse
from plant2c.data.record import Record
from plant2c.files import PathLike
from plant2c.fixed.program import decode
from plant2c.fixed.vectors import Vectors
from plant2c.models.base import Model, schedule_for
from plant2c.targets.cores import HOST
from plant2c.verification.check import Verification, verify
from plant2c.workflow.evaluate import Evaluation, as_numbers, evaluate
from plant2c.workflow.export import (
    Destination,
    Export,
    ExportOptions,
    choose_code,
    compiled_draft,
    write_export,
)


@dataclass(frozen=True)
class Score:
    evaluation: Evaluation
    integer_rmse: tuple[float, ...]
    """Of the compiled C, on the same samples."""


@dataclass(frozen=True)
class Build:
    model: Model
    scores: tuple[Score, ...]
    """In free run, then at the model's horizon if it has one: on the test log, or else on the training log."""
    export: Export
    verification: Verification


def build(
    model: Model,
    record: Record,
    folder: PathLike,
    *,
    test: Logs | None = None,
    init: int | None = None,
    cc: str | Sequence[str] = (),
    **options: object,
) -> Build:
    """Fit the model to the record, export it and verify the folder. The test log decides nothing.

    Further keywords are the fields of `ExportOptions`.
    """
    # Whatever can be refused is refused before the fit.
    destination = Destination.of(folder, ExportOptions(**options))  # type: ignore[arg-type]
    destination.check_for(record)
    compilers_for([HOST, destination.core], cc)
    scored = record if test is None else matching(record.source, test)
    schedule_for(scored, init or 0, None)

    fitted = model.fit_record(record).fitted_
    evaluations = [
        evaluate(fitted, scored, ahead=ahead, init=init) for ahead in dict.fromkeys([None, fitted.ahead])
    ]
    code = choose_code(fitted, destination)
    scores = []
    with compiled_draft(code.program, destination.name, code.sources, HOST) as compiled:
        for evaluation in evaluations:
            schedule = schedule_for(scored, evaluation.init, evaluation.ahead)
            predicted = decode(
                code.program.outputs, compiled.run(Vectors.of(code.program, scored, schedule)).y
            )
            scores.append(Score(evaluation, as_numbers(rmse(predicted, scored.y[schedule.scored]))))
    exported = write_export(fitted, code, destination)
    return Build(model, tuple(scores), exported, verify(folder, cc=cc))
