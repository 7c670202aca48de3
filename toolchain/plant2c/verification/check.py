"""Verifying an export folder: its C as it stands, against the interpreter of its program.json."""

from collections.abc import Sequence
from pathlib import Path

from plant2c.data.logs import Logs, read_like
from plant2c.emit.folder import ExportFolder
from plant2c.emit.onnx_files import onnx_names
from plant2c.emit.vectors import Answers, AnyProgram, Vectors, played, standard_vectors
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.program import Program
from plant2c.fixed.proof import prove
from plant2c.progress import track
from plant2c.targets.compilers import Compiler, compilers_for
from plant2c.targets.cores import CORES, HOST, Core, core_named
from plant2c.verification.compiled import compiled
from plant2c.verification.onnx_check import check_onnx
from plant2c.verification.results import TargetResult, Verification, first_mismatch


def verify(
    folder: PathLike,
    *,
    targets: str | Sequence[str] = (),
    cc: str | Sequence[str] = (),
    log: Logs = None,
    time: str | int | None = None,
    sample_time: float | None = None,
) -> Verification:
    """Compile an export's C and compare it, bit for bit, with the Python reference.

    `targets` are cores, or "all"; by default the host and the core that the export was made for.
    `cc` are compiler commands, each used for the targets that it builds for. `log` is played as well.
    """
    export = ExportFolder(Path(folder))
    manifest, program, fitted = export.open()
    if isinstance(program, Program):
        prove(program)
    names = ([targets] if isinstance(targets, str) else list(targets)) or [HOST.name, manifest.target]
    cores = list(CORES.values() if "all" in names else map(core_named, names))
    sources = [
        export.path / file for file in manifest.files if file.startswith("src/") and file.endswith(".c")
    ]
    if missing := [source for source in sources if not source.is_file()]:
        raise InputError(f"{missing[0]} is missing")

    suite = standard_vectors(program, fitted.record())
    if log is not None:
        record = read_like(fitted.record(), log, time=time, sample_time=sample_time)
        suite += [played(program, record, "log in free run"), played(program, record, "observed log", True)]
    results = check_sources(program, manifest.name, sources, cores, cc, suite)
    paths = [export.path / file for file in onnx_names(manifest.name)]
    if isinstance(program, Program):
        models = (path.read_bytes() if path.is_file() else None for path in paths)
        results += check_onnx(program, fitted, manifest.differences[0].allowed, *models)
    return Verification(not any(result.fault for result in results), results, tuple(export.edited(manifest)))


def check_sources(
    program: AnyProgram,
    name: str,
    sources: Sequence[Path],
    cores: Sequence[Core],
    cc: str | Sequence[str],
    suite: Sequence[Vectors],
) -> tuple[TargetResult, ...]:
    """`suite` begins with the standard vectors."""
    cores = list(dict.fromkeys(cores))
    builds = list(zip(cores, compilers_for(cores, cc), strict=True))
    cases = [(vectors, vectors.answers(program)) for vectors in suite]
    return tuple(
        _check(program, name, sources, core, compiler, cases) for core, compiler in track(builds, "Verifying")
    )


def _check(
    program: AnyProgram,
    name: str,
    sources: Sequence[Path],
    core: Core,
    compiler: Compiler,
    cases: Sequence[tuple[Vectors, Answers]],
) -> TargetResult:
    where, matched = (core.name, core != HOST, compiler.description), 0
    try:
        with compiled(program, name, sources, core, compiler) as model:
            for vectors, expected in cases:
                got = model.run(vectors)
                if mismatch := first_mismatch(program, vectors, got, expected):
                    return TargetResult(*where, matched + mismatch.sample, str(mismatch), mismatch)
                matched += len(vectors)
                if got.saved != expected.saved:
                    raise CheckError(
                        f"after the {vectors.title}, the saved state differs from the reference's"
                    )
            if core == HOST:
                model.check_headers()
            return TargetResult(*where, matched, None, cost=model.cost([vectors for vectors, _ in cases]))
    except CheckError as error:
        return TargetResult(*where, matched, str(error))
