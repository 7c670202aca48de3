"""From a fitted model to an export folder."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from plant2c.data.excitation import random_steps
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.emit.folder import MODEL, PROGRAM, ExportFolder, digest
from plant2c.emit.manifest import Channel, Difference, Manifest
from plant2c.emit.selftest import selftest_files
from plant2c.emit.source import source_files
from plant2c.emit.text import check_name, render
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike, write_files
from plant2c.fixed.arithmetic import Arithmetic, cheapest_first
from plant2c.fixed.encoding import SignalBits
from plant2c.fixed.lower import lower
from plant2c.fixed.program import Program
from plant2c.graph.simulate import Simulator
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Excerpt, Fitted
from plant2c.progress import track
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import DEFAULT_CORE, HOST, Core, core_named
from plant2c.verification.check import standard_vectors
from plant2c.verification.compiled import Compiled, compiled
from plant2c.workflow.fidelity import Fidelity
from plant2c.workflow.signals import NEW_INTERFACE, Interface, Ranges

_LONGEST_DESCRIPTION = 60


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    target: str | None = None
    """The core that word lengths and forms are chosen for. By default the folder's, or cortex-m0."""
    bits: Literal["auto", "16", "32", 16, 32] = "auto"
    name: str | None = None
    """What C names begin with. By default the folder's, or "model"."""
    tolerance: float | Sequence[float] | None = None
    """How far the C may be from the float model, as RMS in the outputs' units."""
    u_range: Ranges = None
    y_range: Ranges = None
    data: bool = True
    """Whether the folder may carry an excerpt of the log. If not, it gets synthetic signals."""
    new_interface: bool = False
    """Allow the names, signal type, scales and offsets of an existing export to change."""


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: Manifest
    program: Program
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Destination:
    """A folder and the options, checked against each other before any long work."""

    folder: ExportFolder
    options: ExportOptions
    name: str
    core: Core
    bits: SignalBits | None
    kept: Program | None

    @classmethod
    def of(cls, path: PathLike, options: ExportOptions) -> "Destination":
        folder = ExportFolder(Path(path))
        previous = folder.manifest()
        name = check_name(
            options.name if options.name is not None else previous.name if previous else "model"
        )
        core = core_named(options.target or (previous.target if previous else DEFAULT_CORE))
        widths: dict[str, SignalBits | None] = {"auto": None, "16": 16, "32": 32}
        if str(options.bits) not in widths:
            raise InputError(f"bits must be auto, 16 or 32, not {options.bits!r}")
        bits, kept = widths[str(options.bits)], None
        if previous and not options.new_interface:
            kept = Program.read(folder.path / PROGRAM)
            if name != previous.name:
                raise CheckError(
                    f"this export would change the name from {previous.name} to {name}. {NEW_INTERFACE}"
                )
            if bits not in (None, kept.signal_bits):
                change = f"from int{kept.signal_bits}_t to int{bits}_t"
                raise CheckError(f"this export would change the signal type {change}. {NEW_INTERFACE}")
        return cls(folder, options, name, core, bits, kept)


@dataclass(frozen=True)
class Code:
    """The integer model that an export settled on."""

    arithmetic: Arithmetic
    program: Program
    sources: dict[str, str]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]


def export(model: ModelLike, folder: PathLike, **options: object) -> Export:
    """Write a model as C. The keywords are the fields of `ExportOptions`."""
    destination = Destination.of(folder, ExportOptions(**options))  # type: ignore[arg-type]
    fitted, own_copy = fitted_of(model), destination.folder.path / MODEL
    if (
        not destination.options.data
        and isinstance(model, str | Path)
        and own_copy.resolve() == Path(model).resolve()
    ):
        raise InputError(f"leaving the data out would replace {model} itself: export to another folder")
    return write_export(fitted, choose_code(fitted, destination), destination)


def choose_code(fitted: Fitted, destination: Destination) -> Code:
    """The cheapest arithmetic whose compiled C stays near the float model."""
    options, kept = destination.options, destination.kept
    interface = Interface.of(fitted, options.u_range, options.y_range, kept)
    fidelity = Fidelity(interface.fitted, _tolerance(options.tolerance, len(fitted.outputs)))
    choices = cheapest_first(destination.core, destination.bits)
    failures = {}
    for arithmetic, bits in track(
        list(dict.fromkeys((a, kept.signal_bits if kept else b) for a, b in choices)), "Word lengths"
    ):
        try:
            program = lower(interface.fitted.graph(), arithmetic, *interface.encodings(bits))
        except CheckError as error:
            failures[arithmetic.name] = error
            continue
        sources = source_files(program, destination.name, destination.core, _description(fitted, arithmetic))
        with compiled_draft(program, destination.name, sources, HOST) as model:
            try:
                differences = fidelity.measure(program, model)
                return Code(
                    arithmetic, program, sources, differences, tuple(interface.changed_ranges(program))
                )
            except CheckError as error:
                failures[arithmetic.name] = error
    reasons = "".join(f"\n  {name}: {error}" for name, error in failures.items())
    if kept:
        remedy = f"The folder's int{kept.signal_bits}_t signals and their scales were kept. {NEW_INTERFACE}"
    else:
        remedy = f"Try {'--bits auto, ' if destination.bits else ''}other ranges, or a larger --tolerance"
    width = f"{destination.bits}-bit " if destination.bits else ""
    raise CheckError(
        f"no {width}arithmetic stays within the tolerance, so nothing was written:{reasons}\n{remedy}"
    )


def write_export(fitted: Fitted, code: Code, destination: Destination) -> Export:
    name, program, core = destination.name, code.program, destination.core
    stored = fitted if destination.options.data else _without_data(fitted)
    suite = standard_vectors(program, stored.record())
    with compiled_draft(program, name, code.sources, core) as model:
        cost = model.cost(suite[0], suite[-1])

    files = code.sources | selftest_files(program, name, stored.record(), stored.excerpt.synthetic)
    files |= {MODEL: stored.to_json(), PROGRAM: program.to_json()}
    files["README.md"] = render("README.md", name=name, usage=render("usage.c", name=name, program=program))
    manifest = Manifest(
        version("plant2c"),
        name,
        core.name,
        code.arithmetic.name,
        f"int{program.signal_bits}_t",
        tuple(map(Channel.of, program.inputs)),
        tuple(map(Channel.of, program.outputs)),
        code.differences,
        cost,
        data_files=() if stored.excerpt.synthetic else (MODEL, f"test/{name}_vectors.h"),
        files={file: digest(text.encode()) for file, text in sorted(files.items())},
    )
    notes = destination.folder.write(files, manifest)
    return Export(destination.folder.path, manifest, program, (*code.notes, *notes))


@contextmanager
def compiled_draft(program: Program, name: str, sources: Mapping[str, str], core: Core) -> Iterator[Compiled]:
    """C that is not in a folder yet."""
    with tempfile.TemporaryDirectory(prefix="plant2c-") as folder:
        write_files({Path(folder, file): text.encode() for file, text in sources.items()})
        units = [Path(folder, file) for file in sources if file.endswith(".c")]
        with compiled(program, name, units, core, bundled_compiler()) as model:
            yield model


def _tolerance(given: float | Sequence[float] | None, outputs: int) -> Floats | None:
    if given is None:
        return None
    values = np.atleast_1d(np.asarray(given, dtype=float))
    if len(values) not in (1, outputs) or not ((values > 0) & (values < np.inf)).all():
        raise InputError(
            f"the tolerance must be a number above zero, or one for each of the {outputs} outputs"
        )
    return np.resize(values, outputs)


def _description(fitted: Fitted, arithmetic: Arithmetic) -> list[str]:
    lines = fitted.text().splitlines()
    if len(lines) > _LONGEST_DESCRIPTION:
        lines[_LONGEST_DESCRIPTION:] = [
            f"... and {len(lines) - _LONGEST_DESCRIPTION} more lines; model.json has all."
        ]
    return [
        f"This {fitted.kind} model is computed in the {arithmetic.name}:",
        "",
        *(f"  {line}" for line in lines),
    ]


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
