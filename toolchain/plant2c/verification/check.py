"""Comparing an export's C with the reference: on the host, on emulated cores and on a board."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

import msgspec

from plant2c.emit.parts import Part, Subject
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import CheckError, LinkError
from plant2c.progress import track
from plant2c.targets.compilers import Compiler, compilers_for
from plant2c.targets.cores import HOST, Core
from plant2c.targets.link import Link, Port
from plant2c.verification.board import Board
from plant2c.verification.compiled import Compiled, compiled
from plant2c.verification.results import Cycles, TargetResult, first_mismatch

Cases = Iterable[tuple[Vectors, Answers]]


class _Plays(Protocol):
    def run(self, vectors: Vectors) -> Answers: ...


def check_sources(
    subject: Subject,
    name: str,
    sources: Sequence[Path],
    cores: Sequence[Core],
    cc: str | Sequence[str],
    suite: Sequence[Vectors],
) -> tuple[TargetResult, ...]:
    """`suite` begins with the standard vectors."""
    cores = list(dict.fromkeys(cores))
    builds = list(zip(cores, compilers_for(cores, cc), strict=True))
    cases = [(vectors, vectors.answers(subject)) for vectors in suite] if builds else []
    return tuple(
        _on_core(Part(name, subject), sources, core, compiler, cases)
        for core, compiler in track(builds, "Verifying")
    )


def _compared(result: TargetResult, subject: Subject, machine: _Plays, cases: Cases) -> TargetResult:
    for vectors, expected in cases:
        try:
            got = machine.run(vectors)
        except CheckError as error:
            return msgspec.structs.replace(result, fault=str(error), link_failed=isinstance(error, LinkError))
        if mismatch := first_mismatch(subject, vectors, got, expected):
            return msgspec.structs.replace(
                result, matched=result.matched + mismatch.sample, fault=str(mismatch), mismatch=mismatch
            )
        result = msgspec.structs.replace(result, matched=result.matched + len(vectors))
        if got.saved and got.saved != expected.saved:
            return msgspec.structs.replace(
                result, fault=f"after the {vectors.title}, the saved state differs from the reference's"
            )
    return result


def _on_core(
    part: Part, sources: Sequence[Path], core: Core, compiler: Compiler, cases: Cases
) -> TargetResult:
    result = TargetResult(core.name, core != HOST, compiler.description, 0, None, part=part.title)
    try:
        with compiled(part.subject, part.name, sources, core, compiler) as machine:
            result = _compared(result, part.subject, machine, cases)
            if result.fault:
                return result
            if core == HOST and isinstance(machine, Compiled):
                machine.check_headers()
            return msgspec.structs.replace(result, cost=machine.cost([vectors for vectors, _ in cases]))
    except CheckError as error:
        return msgspec.structs.replace(result, fault=str(error))


def check_board(
    parts: Sequence[Part], suites: Sequence[Sequence[Vectors]], port: Port, where: str, fingerprint: str
) -> tuple[TargetResult, ...]:
    """A fault of the link ends it, and says nothing of the model."""
    results = []
    with closing(port):
        try:
            link = Link(port, fingerprint)
        except LinkError as error:
            return (TargetResult("board", False, where, 0, str(error), link_failed=True),)
        for part, suite in zip(parts, suites, strict=True):
            board, cases = Board(link, part), [(vectors, vectors.answers(part.subject)) for vectors in suite]
            result = _compared(
                TargetResult("board", False, where, 0, None, part=part.title),
                part.subject,
                board,
                track(cases, "On the board"),
            )
            cycles = (
                Cycles(round(board.cycles / result.matched), board.most_cycles)
                if link.has_counter and not result.fault
                else None
            )
            results.append(msgspec.structs.replace(result, cycles=cycles, retries=link.retries))
            if result.link_failed:
                break
    return tuple(results)
