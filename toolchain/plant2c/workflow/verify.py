"""Verifying an export folder: its C as it stands, its ONNX files, a board, and budgets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plant2c.data.logs import Logs, read_like
from plant2c.data.metrics import rmse
from plant2c.data.record import Record
from plant2c.emit.folder import MODEL, ExportFolder
from plant2c.emit.onnx_files import exported_graph, onnx_names
from plant2c.emit.parts import AnyProgram
from plant2c.emit.vectors import Vectors, played, standard_vectors
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.program import Program, decode
from plant2c.fixed.proof import prove
from plant2c.models.base import schedule_for
from plant2c.models.families import ModelLike
from plant2c.targets.cores import BUNDLED_CORES, HOST, core_named
from plant2c.targets.link import DEFAULT_BAUD, Port, open_port
from plant2c.verification.budget import Budget
from plant2c.verification.check import check_board, check_sources
from plant2c.verification.junit import check_replaceable, write_junit
from plant2c.verification.onnx_check import check_onnx
from plant2c.verification.results import Check, TargetResult, Verification
from plant2c.verification.slopes import check_slopes
from plant2c.workflow.currency import check_export


def verify(
    folder: PathLike,
    *,
    targets: str | Sequence[str] = (),
    cc: str | Sequence[str] = (),
    port: str | Port | None = None,
    baud: int = DEFAULT_BAUD,
    log: Logs = None,
    time: str | int | None = None,
    sample_time: float | None = None,
    init: int | None = None,
    max_flash: int | None = None,
    max_ram: int | None = None,
    max_instructions: int | None = None,
    max_rmse: float | Sequence[float] | None = None,
    junit: PathLike | None = None,
) -> Verification:
    """Compile an export's C and compare it, bit for bit, with the Python reference.

    `targets` are cores, or "all"; by default the host and the export's core, or with a `port` the board
    alone.
    `cc` are compiler commands, each used for the targets that it builds for. `log` is played as well.
    """
    export, budget = ExportFolder(Path(folder)), Budget(max_flash, max_ram, max_instructions)
    manifest, parts, fitted = export.parts()
    program = export.program(manifest)
    if isinstance(program, Program):
        prove(program)
    names = [targets] if isinstance(targets, str) else list(targets)
    names = names or ([HOST.name, manifest.target] if port is None or budget else [])
    cores = [core for name in names for core in (BUNDLED_CORES if name == "all" else [core_named(name)])]
    if budget and set(cores) <= {HOST}:
        raise InputError("costs are measured on an emulated core: give a --target for the budget")
    limits = None if max_rmse is None else np.atleast_1d(np.asarray(max_rmse, dtype=float))
    if limits is not None and (
        log is None or len(limits) not in (1, len(program.outputs)) or not (limits >= 0).all()
    ):
        raise InputError("the most RMSE needs a --log, and is one number or one for each output")
    if junit:
        check_replaceable(Path(junit))

    suites = [standard_vectors(part.subject, fitted.record()) for part in parts]
    record = None if log is None else read_like(fitted.record(), log, time=time, sample_time=sample_time)
    if record is not None:
        suites[0] += [
            played(program, record, "log in free run"),
            played(program, record, "observed log", True),
        ]
    results: tuple[TargetResult, ...] = ()
    if port is not None:
        opened, where = (open_port(port, baud), port) if isinstance(port, str) else (port, "an open port")
        results += check_board(parts, suites, opened, where, manifest.fingerprint)
    for part, suite in zip(parts, suites, strict=True):
        results += check_sources(part.subject, part.name, export.sources(manifest), cores, cc, suite)
    if isinstance(program, Program):
        models = (
            path.read_bytes() if (path := export.path / file).is_file() else None
            for file in onnx_names(manifest.name)
        )
        results += check_onnx(program, fitted, manifest.differences[0].allowed, *models)

    if isinstance(program, Program) and cores and f"src/{manifest.name}_slopes.c" in manifest.files:
        results += (
            check_slopes(
                program,
                exported_graph(fitted, program),
                manifest.name,
                export.sources(manifest),
                fitted.record(),
            ),
        )

    checks = [
        Check(
            f"{name} of the {result.part} on {result.target}",
            used <= limit,
            f"{used:,}, and the limit is {limit:,}",
        )
        for result in results
        if result.cost
        for name, used, limit in budget.lines(result.cost)
    ]
    if record is not None and limits is not None:
        checks += _error_checks(program, record, init, np.resize(limits, len(program.outputs)).tolist())
    passed = not any(result.fault for result in results) and all(check.passed for check in checks)
    verification = Verification(passed, results, tuple(export.edited(manifest)), tuple(checks))
    if junit:
        write_junit(verification, Path(junit))
    return verification


def _error_checks(
    program: AnyProgram, record: Record, init: int | None, limits: list[float]
) -> Iterator[Check]:
    """Of the reference, which the C was just compared with."""
    schedule = schedule_for(record, program.memory if init is None else init, None)
    predicted = decode(program.outputs, Vectors.of(program, record, schedule, "the error").answers(program).y)
    errors = rmse(predicted[schedule.scored], record.y[schedule.scored]).tolist()
    for name, error, limit in zip([port.name for port in program.outputs], errors, limits, strict=True):
        yield Check(f"free-run RMSE of {name!r}", error <= limit, f"{error:.4g}, and the limit is {limit:g}")


def assert_export(folder: PathLike, model: ModelLike | None = None, **options: Any) -> None:
    """For a test: the folder is up to date with the model (by default its own), and passes `verify`."""
    __tracebackhide__ = True
    try:
        check_export(Path(folder, MODEL) if model is None else model, folder)
    except CheckError as error:
        raise AssertionError(str(error)) from None
    if faults := verify(folder, **options).faults:
        raise AssertionError("\n".join(faults))
