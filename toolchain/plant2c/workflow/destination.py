"""An export's options and its folder, checked against each other before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.emit.manifest import Manifest
from plant2c.emit.text import check_name
from plant2c.errors import CheckError, InputError
from plant2c.files import PathLike
from plant2c.fixed.encoding import SignalBits
from plant2c.models.lags import real_number, whole_number
from plant2c.parts.base import AnyModel
from plant2c.parts.controller import PredictiveController
from plant2c.parts.folder import ExportFolder
from plant2c.parts.learner import LearningModel
from plant2c.targets.compilers import compilers_for
from plant2c.targets.cores import DEFAULT_CORE, HOST, Core, core_named
from plant2c.workflow.signals import NEW_INTERFACE, Ranges

DEAD_ZONE = 1.25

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

    onnx: bool = False
    """Also write the float and the integer model as ONNX. A network always does."""
    fmu: bool = False
    """Also wrap the C as an FMI co-simulation unit."""
    jacobians: bool = False
    """Also write C for Jacobians and rollouts."""
    learn: bool = False
    """Export float32 C that goes on learning, instead of integer C."""
    memory: int | None = None
    """The samples that a learner remembers. By default 100 for each term, and at least 1,000."""
    dead_zone: float = DEAD_ZONE
    """A learner adapts once its RMS error is this many times the worst in training. With 0 it always does."""

    def __post_init__(self) -> None:
        real_number("the dead zone", self.dead_zone, 0, 1e3)
        if self.memory is not None:
            whole_number("the memory", self.memory, 10, 1_000_000)
        if not self.learn and (self.memory is not None or self.dead_zone != DEAD_ZONE):
            raise InputError("a memory and a dead zone are for learners: add --learn")
        if self.learn and (self.onnx or self.jacobians):
            raise InputError("--onnx and --jacobians are for frozen models: leave them out, or --learn")
        if self.learn and self.bits != "auto":
            raise InputError("a learner computes in float32: leave out --bits")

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
    kept: AnyModel | None
    """The export that is there already, whose interface must stay."""
    needs_slopes: bool
    """The C will be differenced, which coarse words would spoil."""
    reach: tuple[Span, ...] = ()
    """Of each output, under a controller."""

    @classmethod
    def of(cls, path: PathLike, options: ExportOptions, controls: bool = False) -> "Destination":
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
            options = _with_extras_of(previous, options)
            if PredictiveController.KIND in previous.parts and not controls:
                raise CheckError(
                    f"this export would remove the folder's controller: use `plant2c mpc`. {NEW_INTERFACE}"
                )
        if needs_slopes := controls or options.jacobians:
            if bits == 16 or options.learn:
                raise InputError(
                    "controllers and Jacobians take frozen 32-bit models: leave out --bits and --learn"
                )
            bits = 32
        if previous and not options.new_interface:
            try:
                kept = folder.model(previous)
            except InputError as error:
                raise InputError(
                    f"{error}. So the folder's interface cannot be kept. {NEW_INTERFACE}"
                ) from error
            if name != previous.name:
                raise CheckError(
                    f"this export would change the name from {previous.name} to {name}. {NEW_INTERFACE}"
                )
            wanted = "float" if options.learn else f"int{bits}_t" if bits else "an integer"
            if wanted != previous.signal_type and (bits or options.learn or not kept.scaled_ports):
                change = f"from {previous.signal_type} to {wanted}"
                raise CheckError(f"this export would change the signal type {change}. {NEW_INTERFACE}")
        return cls(folder, options, name, core, bits, kept, needs_slopes)


def _with_extras_of(previous: Manifest, options: ExportOptions) -> ExportOptions:
    """What the folder has is written again, so that it is neither lost nor left stale."""
    frozen = LearningModel.KIND not in previous.parts and not options.learn
    return replace(
        options,
        onnx=options.onnx or (frozen and f"{previous.name}.onnx" in previous.files),
        jacobians=options.jacobians or (frozen and f"src/{previous.name}_slopes.c" in previous.files),
        fmu=options.fmu or f"{previous.name}.fmu" in previous.files,
    )
