"""Verifying an export folder: its C as it stands, against the interpreter of its program.json."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from plant2c.data.logs import Logs, read_like
from plant2c.data.record import Record
from plant2c.data.schedule import Action
from plant2c.emit.folder import ExportFolder
from plant2c.emit.manifest import Cost
from plant2c.emit.vectors import Answers, AnyProgram, Vectors, extreme_words, played, random_walks
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.program import Program
from plant2c.fixed.proof import prove
from plant2c.learning.program import Learning
from plant2c.progress import track
from plant2c.targets.compilers import Compiler, compilers_for
from plant2c.targets.cores import CORES, HOST, Core, core_named
from plant2c.verification.compiled import compiled

_REFERENCE_OPERATIONS = 1_000_000  # for each set of vectors: under a second in the interpreter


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


class TargetResult(msgspec.Struct, frozen=True):
    target: str
    emulated: bool
    compiler: str
    matched: int
    """Samples whose outputs and status agreed, up to any fault."""
    fault: str | None
    mismatch: Mismatch | None = None
    cost: Cost | None = None


class Verification(msgspec.Struct, frozen=True):
    passed: bool
    targets: tuple[TargetResult, ...]
    edited: tuple[str, ...]
    """Files that are no longer as the export wrote them."""

    def __bool__(self) -> bool:
        return self.passed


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


def standard_vectors(program: AnyProgram, excerpt: Record) -> list[Vectors]:
    """The same every time."""
    rows = min(max(_REFERENCE_OPERATIONS // program.size, 500), 8000) + program.memory
    rng = np.random.default_rng(0)
    return [
        played(program, excerpt, "stored data in free run").first(rows),
        played(program, excerpt, "observed stored data", observing=True).first(rows // 2 + program.memory),
        random_walks(program, rows, rng),
        extreme_words(program, rows, rng),
    ]


def _check(
    program: AnyProgram,
    name: str,
    sources: Sequence[Path],
    core: Core,
    compiler: Compiler,
    cases: Sequence[tuple[Vectors, Answers]],
) -> TargetResult:
    where, matched = (core.name, core != HOST, compiler.description), 0
    free, observed, _, extreme, *_ = (vectors for vectors, _ in cases)
    ordinary = observed if isinstance(program, Learning) else free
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
            return TargetResult(*where, matched, None, cost=model.cost(ordinary, extreme))
    except CheckError as error:
        return TargetResult(*where, matched, str(error))


def first_mismatch(program: AnyProgram, vectors: Vectors, got: Answers, expected: Answers) -> Mismatch | None:
    c, reference = (np.column_stack([answers.y, answers.status]) for answers in (got, expected))
    for sample, column in np.argwhere(c != reference)[:1].tolist():
        action = vectors.schedule.actions[sample]
        call = "learn" if action & Action.LEARN else "observe" if action & Action.OBSERVE else "step"
        channel, signal = (
            (column, program.outputs[column].name) if column < len(program.outputs) else (None, "status")
        )
        words = np.array([c[sample, column], reference[sample, column]])
        are_floats = isinstance(program, Learning) and channel is not None
        values = program.outputs[0].encoding.decode(words) if are_floats else words
        return Mismatch(vectors.title, sample, call, channel, signal, *values.tolist())
    return None
