"""Running an export on an AVR, under simavr.

The simulator takes no input, so vectors go into flash, a part at a time. That needs room beside the model, so
they run on an ATmega644P: the same core and timings, with twice the memory. Sizes are checked against the
ATmega328P's.
"""

import re
import shutil
import subprocess
import threading
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from plant2c.emit.manifest import Cost
from plant2c.emit.parts import Part
from plant2c.emit.text import render
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import CheckError, InputError
from plant2c.targets.compilers import Compiler
from plant2c.targets.cores import Core

_ROOMY_CHIP = "atmega644p"
_SCRIPT_BYTES = 24_000


class Avr:
    def __init__(
        self, part: Part, sources: Sequence[Path], core: Core, compiler: Compiler, scratch: Path
    ) -> None:
        if not shutil.which("simavr"):
            raise InputError(f"{core.name} needs simavr on PATH (Debian: simavr)")
        self._part, self._sources, self._core, self._compiler, self._scratch = (
            part,
            sources,
            core,
            compiler,
            scratch,
        )
        self._stack = 0
        self._cycles: dict[str, np.ndarray] = {}
        # The functions alone, with one state. The linker is told of a chip that anything fits.
        kept = [f"-Wl,-u,{symbol}" for symbol in (*part.functions, "p2c_state")]
        roomy = [
            f"-Wl,--defsym=__{region}_REGION_LENGTH__=0x{size:x}"
            for region, size in (("TEXT", 1 << 20), ("DATA", 0xFF00))
        ]
        image = self._built(
            f'#include "{part.header}"\n{part.state} p2c_state = {{0}};\n', ["-nostartfiles", *kept, *roomy]
        )
        with image.open("rb") as file:
            sizes = {section.name: section["sh_size"] for section in ELFFile(file).iter_sections()}
        self._flash, self._ram = (sizes.get(".data", 0) + sizes.get(name, 0) for name in (".text", ".bss"))
        self._require_fit()

    def _require_fit(self) -> None:
        if self._flash > self._core.flash or self._ram + self._stack > self._core.ram:
            stack = f" and {self._stack:,} of stack" * bool(self._stack)
            raise CheckError(
                f"the {self._part.title} does not fit the {self._core.name}: "
                f"it takes {self._flash:,} bytes of flash, {self._ram:,} of RAM{stack}, "
                f"and the chip has {self._core.flash:,} and {self._core.ram:,}"
            )

    def _built(self, harness: str, flags: Sequence[str] = ()) -> Path:
        source, image = self._scratch / "p2c_harness.c", self._scratch / "model.elf"
        source.write_text(harness, encoding="utf-8")
        include = f"-I{self._sources[0].absolute().parent}"
        self._compiler.firmware(
            self._core, [*self._sources, source], image, [f"-mmcu={_ROOMY_CHIP}", include, *flags]
        )
        return image

    def run(self, vectors: Vectors) -> Answers:
        part, state, tables = self._part, b"", []
        rows = part.packed(vectors.schedule.actions, np.hstack([vectors.u, vectors.y_measured]))
        reply = np.dtype([("status", "<u2"), ("cycles", "<u4"), ("words", part.word, (part.replies,))])
        for first in range(0, len(rows), count := _SCRIPT_BYTES // rows.itemsize):
            script = rows[first : first + count]
            image = self._built(render("avr_harness.c", part=part, script=script.tobytes(), resumed=state))
            printed, end = (
                _printed(image, 20 + 2e-4 * part.subject.size * len(script)),
                len(script) * reply.itemsize,
            )
            self._stack = max(self._stack, int.from_bytes(printed[end : end + 2], "little"))
            if len(printed) < end + 3:
                raise CheckError(
                    f"the C crashed on the emulated {self._core.name}, or did not finish; "
                    "it may have run out of stack"
                )
            self._require_fit()
            tables.append(np.frombuffer(printed[:end], reply))
            state = printed[end + 2 :]
        table = np.concatenate(tables)
        self._cycles[vectors.title] = table["cycles"]
        return Answers(table["words"].astype(np.int64), table["status"].astype(np.int64))

    def cost(self, suite: Sequence[Vectors]) -> Cost:
        ordinary, extreme = suite[self._part.learns], suite[3]
        for vectors in (ordinary, extreme):
            if vectors.title not in self._cycles:
                self.run(vectors.first(self._part.subject.memory + 100))
        usual = self._cycles[ordinary.title][min(self._part.subject.memory, len(ordinary) - 1) :]
        most = max(int(cycles.max()) for cycles in self._cycles.values())
        where = self._core.name, self._compiler.description
        return Cost(
            *where, self._flash, self._ram, self._stack, round(float(usual.mean())), most, unit="cycles"
        )


def _printed(image: Path, seconds: float) -> bytes:
    """After a crash simavr would wait for a debugger, so it is stopped at its first complaint."""
    command, lines = ["simavr", "-v", "-m", _ROOMY_CHIP, "-f", "16000000", str(image)], []
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        timer = threading.Timer(seconds, process.kill)
        timer.start()
        try:
            for line in takewhile(
                lambda line: b"CORE: ***" not in line and b"crashed" not in line, process.stdout
            ):
                lines += re.findall(rb"^([0-9A-F]+)\.*$", re.sub(rb"\x1b\[\d*m", b"", line))
        finally:
            timer.cancel()
            process.kill()
    return b"".join(bytes.fromhex(line.decode()) for line in lines if len(line) % 2 == 0)
