"""An export's options and its folder, checked against each other before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from plant2c.data.record import Floats
from plant2c.emit.folder import PROGRAM, ExportFolder
from plant2c.emit.text import check_name
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.encoding import SignalBits
from plant2c.fixed.program import Program
from plant2c.targets.compilers import compilers_for
from plant2c.targets.cores import DEFAULT_CORE, HOST, Core, core_named
from plant2c.workflow.signals import NEW_INTERFACE, Ranges

_WIDTHS: dict[str, SignalBits | None] = {"auto": None, "16": 16, "32": 32}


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
    cc: str | Sequence[str] = ()
    """The user's compilers, to verify and to measure with."""

    def tolerances(self, outputs: int) -> Floats | None:
        if self.tolerance is None:
            return None
        values = np.atleast_1d(np.asarray(self.tolerance, dtype=float))
        if len(values) not in (1, outputs) or not ((values > 0) & (values < np.inf)).all():
            raise InputError("the tolerance must be a number above zero, or one such for each output")
        return np.resize(values, outputs)


@dataclass(frozen=True)
class Destination:
    folder: ExportFolder
    options: ExportOptions
    name: str
    core: Core
    bits: SignalBits | None
    kept: Program | None
    """The export that is there already, whose interface must stay."""

    @classmethod
    def of(cls, path: PathLike, options: ExportOptions) -> "Destination":
        folder = ExportFolder(Path(path))
        previous = folder.manifest()
        name = check_name(
            options.name if options.name is not None else previous.name if previous else "model"
        )
        core = core_named(options.target or (previous.target if previous else DEFAULT_CORE))
        compilers_for(list(dict.fromkeys([HOST, core])), options.cc)
        if str(options.bits) not in _WIDTHS:
            raise InputError(f"bits must be auto, 16 or 32, not {options.bits!r}")
        bits, kept = _WIDTHS[str(options.bits)], None
        if previous and not options.new_interface:
            try:
                kept = Program.read(folder.path / PROGRAM)
            except InputError as error:
                raise InputError(
                    f"{error}. So the folder's interface cannot be kept. {NEW_INTERFACE}"
                ) from error
            if name != previous.name:
                raise CheckError(
                    f"this export would change the name from {previous.name} to {name}. {NEW_INTERFACE}"
                )
            if bits not in (None, kept.signal_bits):
                change = f"from int{kept.signal_bits}_t to int{bits}_t"
                raise CheckError(f"this export would change the signal type {change}. {NEW_INTERFACE}")
        return cls(folder, options, name, core, bits, kept)
