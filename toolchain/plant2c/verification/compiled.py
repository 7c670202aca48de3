"""A model's C, compiled for the host or an emulated core and ready to play test vectors."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from plant2c.emit.manifest import Cost
from plant2c.emit.parts import Part, Subject
from plant2c.emit.text import render
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import CheckError
from plant2c.files import write_files
from plant2c.learning.program import Learning
from plant2c.targets.compilers import Compiler, bundled_compiler
from plant2c.targets.cores import HOST, Core
from plant2c.targets.emulator import Emulator
from plant2c.targets.host import Host
from plant2c.verification.avr import Avr
from plant2c.verification.interface import interface_facts

_WANTED = 8
_HEADER_WORDS = 2
_SECONDS_PER_OPERATION = 2e-6  # a hundred times what the slowest emulated core takes


@contextmanager
def compiled(
    subject: Subject, name: str, sources: Sequence[Path], core: Core, compiler: Compiler
) -> Iterator["Compiled | Avr"]:
    with tempfile.TemporaryDirectory(prefix="plant2c-", ignore_cleanup_errors=True) as scratch:
        yield (Avr if core.architecture == "avr" else Compiled)(
            Part(name, subject), sources, core, compiler, Path(scratch)
        )


@contextmanager
def drafted(files: Mapping[str, str]) -> Iterator[list[Path]]:
    """Sources that are not in an export yet, on disk for a while. Gives the ones to compile."""
    with tempfile.TemporaryDirectory(prefix="plant2c-") as folder:
        write_files({Path(folder, file): text.encode() for file, text in files.items()})
        yield [Path(folder, file) for file in files if file.endswith(".c")]


@contextmanager
def on_host(subject: Subject, name: str, files: Mapping[str, str]) -> Iterator["Compiled"]:
    with drafted(files) as sources:
        yield Compiled(Part(name, subject), sources, HOST, bundled_compiler(), sources[0].parent)


class Compiled:
    def __init__(
        self, part: Part, sources: Sequence[Path], core: Core, compiler: Compiler, scratch: Path
    ) -> None:
        program = self._program = part.subject
        self._part, self._core, self._compiler = part, core, compiler
        self._facts = interface_facts(program, part.name)
        self._state_size = 0
        self._saved_size = program.state_type.itemsize + 16 if isinstance(program, Learning) else 0
        harness = scratch / "p2c_harness.c"
        harness.write_text(
            render("harness.c", part=part, emulated=core != HOST, facts=self._facts), encoding="utf-8"
        )
        files, flags = [*sources, harness], [f"-I{sources[0].absolute().parent}"]
        self._machine = (
            Host(compiler, files, flags, scratch)
            if core == HOST
            else Emulator(core, compiler, files, flags, scratch)
        )

    def run(self, vectors: Vectors) -> Answers:
        reply = self._machine.call("p2c_run", *self._request(vectors))
        end = len(reply) - self._saved_size
        words = np.frombuffer(reply[:end], dtype=np.int32)
        self._state_size, damaged = words[:_HEADER_WORDS].tolist()
        if damaged:
            misread = ", or misread its state" * bool(self._saved_size)
            raise CheckError(f"on {self._core.name}, the C wrote outside its state and its outputs{misread}")
        rows = words[_HEADER_WORDS:].reshape(-1, 1 + self._part.replies).astype(np.int64)
        return Answers(rows[:, 1:], rows[:, 0], reply[end:])

    def check_headers(self) -> None:
        """On the host: the macros and the conversions must say what the program does."""
        values = np.frombuffer(self._machine.call("p2c_facts", b"", 8 * len(self._facts), 60))
        for (expression, expected), value in zip(self._facts.items(), values.tolist(), strict=True):
            if value != expected:
                raise CheckError(
                    f"in the headers, {expression} is {value:.17g}, and should be {expected:.17g}"
                )

    def cost(self, suite: Sequence[Vectors]) -> Cost | None:
        """None on the host.

        `suite` begins with the standard vectors, whose extreme words find the longest paths.
        """
        free, observed, _, extreme, *_ = suite
        ordinary = observed if self._saved_size else free
        machine, step = self._machine, self._part.functions[0]
        if not isinstance(machine, Emulator):
            return None
        rows = (
            100
            if self._saved_size
            else min(max(20_000 // self._program.size, 12 if self._part.controls else 4), 200)
        )
        ordinary = ordinary.first(self._program.memory + rows)
        self.run(ordinary)
        usual = machine.profile("p2c_run", *self._request(ordinary))
        rare = machine.profile("p2c_run", *self._request(extreme.first(rows)))
        steps = [call.instructions for call in usual if call.function == step]
        # A learner's first calls only fill its history.
        settling = self._program.memory * bool(self._saved_size)
        steps = steps[settling:] or [call.instructions for call in rare if call.function == step]
        return Cost(
            self._core.name,
            self._compiler.description,
            flash=machine.flash,
            ram=self._state_size + machine.globals,
            stack=max(call.stack for call in usual + rare),
            instructions=round(float(np.mean(steps))),
            most_instructions=max(
                call.instructions
                for call in usual + rare
                if call.function in (step, f"{self._part.name}_observe")
            ),
        )

    def _request(self, vectors: Vectors) -> tuple[bytes, int, float]:
        """The script, the size of its reply, and the time that it may take."""
        schedule, skip = vectors.schedule, max(vectors.schedule.ahead - 1, 0)
        rows = np.column_stack(
            [schedule.actions | (schedule.scored * _WANTED), vectors.u, vectors.y_measured]
        )
        wanted = int(schedule.scored.sum())
        script = np.array([len(rows), skip], dtype=np.int32).tobytes() + rows.astype(np.int32).tobytes()
        reply_size = 4 * (_HEADER_WORDS + wanted * (1 + self._part.replies)) + self._saved_size
        return (
            script,
            reply_size,
            20
            + _SECONDS_PER_OPERATION
            * self._program.size
            * (len(rows) + wanted * skip)
            * (1 + 20 * self._part.controls),
        )
