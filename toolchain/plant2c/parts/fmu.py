"""An export's C as an FMI 2.0 co-simulation unit, with its sources and a binary for each desktop."""

import io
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
from plant2c.targets.desktops import LINUX, MACOS_ARM, MACOS_INTEL, WINDOWS, Desktop, universal_library


class _Variable(NamedTuple):
    name: str
    unit: str
    causality: str
    start: float


def fmu_file(part: AnyModel, fitted: Fitted, sources: Mapping[str, str], fingerprint: str) -> bytes:
    name = part.name
    names = Names()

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
    files |= _binaries(name, files)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as unit:
        for file, content in files.items():
            unit.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _binaries(name: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="plant2c-") as scratch:
        write_files({Path(scratch, file): content for file, content in files.items()})
        sources = [Path(scratch, file) for file in files if file.endswith(".c")]

        def built(desktop: Desktop, suffix: str) -> bytes:
            library = Path(scratch, desktop.zig_target, name + suffix)
            library.parent.mkdir()
            flags = ["-s", "-fvisibility=hidden"]
            if suffix == ".dylib":
                # Otherwise the library would name the scratch folder, which differs every time.
                flags.append(f"-Wl,-install_name,@rpath/{library.name}")
            bundled_compiler().library_for(desktop, sources, library, flags)
            return library.read_bytes()

        # FMI 2.0 has one folder for macOS, so its library holds the code for both processors.
        macos = universal_library(built(MACOS_INTEL, ".dylib"), built(MACOS_ARM, ".dylib"))
        return {
            f"binaries/darwin64/{name}.dylib": macos,
            f"binaries/linux64/{name}.so": built(LINUX, ".so"),
            f"binaries/win64/{name}.dll": built(WINDOWS, ".dll"),
        }
