"""An export's C as an FMI 2.0 co-simulation unit, with its sources and a binary for this computer."""

import io
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from plant2c.emit.text import Names, render
from plant2c.files import write_files
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel
from plant2c.targets.compilers import bundled_compiler

_BINARIES = {"win32": "win64/{}.dll", "darwin": "darwin64/{}.dylib"}


class _Variable(NamedTuple):
    name: str
    unit: str
    causality: str
    start: float


def fmu_file(part: AnyModel, fitted: Fitted, sources: Mapping[str, str], fingerprint: str) -> bytes:
    name, names = part.name, Names()

    def plain(text: str) -> str:
        return "".join(character if character.isprintable() else " " for character in text)

    inputs, outputs, measured = (
        [_Variable(names.claim(plain(s.name) + ending), plain(s.unit), causality, s.mean) for s in signals]
        for signals, causality, ending in (
            (fitted.inputs, "input", ""),
            (fitted.outputs, "output", ""),
            (fitted.outputs, "input", "_measured"),
        )
    )
    context = {
        "name": name,
        "part": part,
        "guid": fingerprint,
        "period": fitted.origin.sample_time or 1.0,
        "reals": [*inputs, *measured, *outputs],
        "units": sorted({variable.unit for variable in (*inputs, *outputs)} - {""}),
        "switch": names.claim("observe"),
        "status": names.claim("status"),
        "direct": sorted({f.channel + 1 for f in fitted.form.factors if f.kind == "u" and f.lag == 0}),
    }
    texts = {
        f"sources/{Path(file).name}": text
        for file, text in sources.items()
        if not file.endswith(".c") or file == f"src/{name}.c"
    }
    texts[f"sources/{name}_fmu.c"] = render("fmu/NAME_fmu.c", **context)
    files = {"modelDescription.xml": render("fmu/modelDescription.xml", **context).encode()} | {
        f: text.encode() for f, text in texts.items()
    }
    with tempfile.TemporaryDirectory(prefix="plant2c-") as scratch:
        write_files({Path(scratch, file): content for file, content in files.items()})
        binary = "binaries/" + _BINARIES.get(sys.platform, "linux64/{}.so").format(name)
        library = Path(scratch, Path(binary).name)
        bundled_compiler().shared_library(
            [Path(scratch, f) for f in files if f.endswith(".c")], library, ["-s", "-fvisibility=hidden"]
        )
        files[binary] = library.read_bytes()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as unit:
        for file, content in files.items():
            unit.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()
