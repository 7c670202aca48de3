"""Choosing an export's arithmetic: the cheapest whose compiled C stays near the float model."""

from dataclasses import dataclass

import msgspec

from plant2c.emit.manifest import Difference
from plant2c.errors import CheckError
from plant2c.fixed.arithmetic import cheapest_first
from plant2c.fixed.lower import lower
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel
from plant2c.parts.integer import IntegerModel
from plant2c.progress import track
from plant2c.verification.compiled import on_host
from plant2c.workflow.destination import Destination
from plant2c.workflow.fidelity import Fidelity
from plant2c.workflow.signals import NEW_INTERFACE, Interface

_LONGEST_DESCRIPTION = 60


@dataclass(frozen=True)
class Code:
    arithmetic: str
    model: AnyModel
    sources: dict[str, str]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]


def choose_code(fitted: Fitted, destination: Destination) -> Code:
    options, kept = destination.options, destination.kept
    graph = fitted.graph()
    destination.core.require_room(graph.table_cells + graph.weights)
    interface = Interface.of(fitted, options.u_range, options.y_range, kept, destination.reach)
    fidelity = Fidelity(interface.fitted, options.tolerances(len(fitted.outputs)))
    widths = dict.fromkeys(
        (arithmetic, kept.signal_bits if kept else bits)
        for arithmetic, bits in cheapest_first(destination.core, destination.bits)
    )
    choices = [
        (centred, variant, bits)
        for centred in interface.centrings()
        for arithmetic, bits in widths
        for variant in arithmetic.variants(graph)
        if not (destination.needs_slopes and (variant.cell_bits == 8 or variant.network_bits == 16))
    ]
    failures = {}
    for centred, arithmetic, bits in track(
        sorted(choices, key=lambda choice: choice[1].operand_bits), "Word lengths"
    ):
        try:
            program = lower(centred.fitted.graph(), arithmetic, *centred.encodings(bits))
        except CheckError as error:
            failures[str(arithmetic)] = error
            continue
        model = IntegerModel(
            destination.name, msgspec.structs.replace(program, sample_time=fitted.origin.sample_time)
        )
        sources = model.sources(destination.core, description(fitted, str(arithmetic)))
        with on_host(model, sources) as build:
            try:
                differences = fidelity.measure(model, build)
                return Code(
                    str(arithmetic), model, sources, differences, tuple(interface.changed_ranges(model))
                )
            except CheckError as error:
                failures[str(arithmetic)] = error

    reasons = "".join(f"\n  {name}: {error}" for name, error in failures.items())
    if kept:
        remedy = f"The folder's int{kept.signal_bits}_t signals and their scales were kept. {NEW_INTERFACE}"
    else:
        remedy = f"Try {'--bits auto, ' if destination.bits else ''}other ranges, or a larger --tolerance"
    width = f"{destination.bits}-bit " if destination.bits else ""
    raise CheckError(
        f"no {width}arithmetic stays within the tolerance, so nothing was written:{reasons}\n{remedy}"
    )


def description(fitted: Fitted, arithmetic: str) -> list[str]:
    lines = fitted.text().splitlines()
    if len(lines) > _LONGEST_DESCRIPTION:
        lines[_LONGEST_DESCRIPTION:] = [
            f"... and {len(lines) - _LONGEST_DESCRIPTION} more lines; model.json has all."
        ]
    return [
        f"This {fitted.kind} model is computed in the {arithmetic}:",
        "",
        *(f"  {line}" for line in lines),
    ]
