"""Choosing an export's arithmetic: the cheapest whose compiled C stays near the float model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec

from plant2c.emit.manifest import Difference
from plant2c.emit.sums import require_short_wide_sums
from plant2c.errors import CheckError
from plant2c.fixed.arithmetic import Arithmetic, cheapest_first
from plant2c.fixed.encoding import SignalBits
from plant2c.fixed.lower import lower
from plant2c.graph.ops import Graph
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel
from plant2c.parts.integer import IntegerModel
from plant2c.progress import track
from plant2c.verification.compiled import on_host
from plant2c.workflow.destination import Destination
from plant2c.workflow.fidelity import Fidelity, SaturationError, ToleranceError
from plant2c.workflow.signals import NEW_INTERFACE, Interface

_LONGEST_DESCRIPTION = 60  # lines of equations at the head of the C
# For each trial of the mixed form. Errors are only predicted, so each asks for more than the miss needs.
_REFINEMENT_MARGINS = (1.5, 3, 16)


@dataclass(frozen=True)
class Code:
    arithmetic: str
    model: AnyModel
    sources: dict[str, str]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Candidate:
    interface: Interface
    arithmetic: Arithmetic
    signal_bits: SignalBits


def choose_code(fitted: Fitted, destination: Destination) -> Code:
    options = destination.options
    graph = fitted.graph()
    destination.core.require_room(graph.table_cells + graph.weights)
    interface = Interface.of(fitted, options.u_range, options.y_range, destination.kept, destination.reach)
    fidelity = Fidelity(interface.fitted, options.tolerances(len(fitted.outputs)))

    failures: dict[_Candidate, CheckError] = {}
    candidates = _candidates(graph, interface, destination)
    for candidate in _with_mixed_forms(track(candidates, "Word lengths"), failures, destination):
        title = str(candidate.arithmetic)
        centred = candidate.interface
        try:
            encodings = centred.encodings(candidate.signal_bits)
            program = lower(centred.fitted.graph(), candidate.arithmetic, *encodings)
            require_short_wide_sums(program)
        except CheckError as error:
            failures[candidate] = error
            continue
        program = msgspec.structs.replace(program, sample_time=fitted.origin.sample_time)
        model = IntegerModel(destination.name, program)
        sources = model.sources(destination.core, description(fitted, title))
        with on_host(model, sources) as build:
            try:
                differences = fidelity.measure(model, build)
            except CheckError as error:
                failures[candidate] = error
                continue
        return Code(title, model, sources, differences, tuple(interface.changed_ranges(model)))
    raise _refusal({str(failed.arithmetic): error for failed, error in failures.items()}, destination)


def _with_mixed_forms(
    candidates: Iterable[_Candidate], failures: Mapping[_Candidate, CheckError], destination: Destination
) -> Iterator[_Candidate]:
    """The mixed form comes between the 16-bit and the 32-bit ones. `failures` grows as each is tried."""
    is_due = destination.bits is None
    for candidate in candidates:
        if is_due and candidate.arithmetic.operand_bits == 32:
            is_due = False
            yield from _mixed_forms(failures)
        yield candidate


def _mixed_forms(failures: Mapping[_Candidate, CheckError]) -> Iterator[_Candidate]:
    """Each asks for errors that are smaller by as much as the last one missed the tolerance."""
    excesses = {
        candidate: error.excess
        for candidate, error in failures.items()
        if isinstance(error, ToleranceError) and candidate.arithmetic.can_be_refined
    }
    if not excesses:
        return
    nearest = min(excesses, key=lambda candidate: (-candidate.signal_bits, excesses[candidate]))
    excess = excesses[nearest]
    for margin in _REFINEMENT_MARGINS:
        if not excess < 2**nearest.arithmetic.spare_bits:  # more than the states' digits could cure
            return
        nearest = replace(nearest, arithmetic=nearest.arithmetic.refined(margin * excess))
        yield nearest
        error = failures[nearest]
        if not isinstance(error, ToleranceError):
            return
        excess = error.excess


def _candidates(graph: Graph, interface: Interface, destination: Destination) -> list[_Candidate]:
    """The cheapest first."""
    kept = destination.kept
    widths = dict.fromkeys(
        (arithmetic, kept.signal_bits if kept else bits)
        for arithmetic, bits in cheapest_first(destination.core, destination.bits)
    )
    candidates = []
    for centred in interface.centrings():
        for arithmetic, bits in widths:
            for variant in arithmetic.variants(graph):
                is_coarse = variant.cell_bits == 8 or variant.network_bits == 16
                if not (is_coarse and destination.needs_slopes):
                    candidates.append(_Candidate(centred, variant, bits))
    return sorted(candidates, key=lambda candidate: candidate.arithmetic.operand_bits)


def _refusal(failures: Mapping[str, CheckError], destination: Destination) -> CheckError:
    """The tolerance is blamed only if a larger one would have let some arithmetic pass."""
    saturations = [error for error in failures.values() if isinstance(error, SaturationError)]
    wider = "--bits auto, or " if destination.bits == 16 else ""
    if any(isinstance(error, ToleranceError) for error in failures.values()):
        cause = "stays within the tolerance"
        remedy = f"Try {wider}other ranges, or a larger --tolerance"
    elif saturations:
        cause = "runs this model without saturating"
        remedy = saturations[-1].remedy
    else:
        cause = "can compute this model"
        remedy = f"Try {wider}other ranges"
    if kept := destination.kept:
        remedy += f".\nThe folder's {kept.signal_type} signals and their scales were kept. {NEW_INTERFACE}"
    width = f"{destination.bits}-bit " if destination.bits else ""
    reasons = "".join(f"\n  {title}: {error}" for title, error in failures.items())
    return CheckError(f"no {width}arithmetic {cause}, so nothing was written:{reasons}\n{remedy}")


def description(fitted: Fitted, arithmetic: str) -> list[str]:
    lines = fitted.text().splitlines()
    if len(lines) > _LONGEST_DESCRIPTION:
        lines[_LONGEST_DESCRIPTION:] = [
            f"... and {len(lines) - _LONGEST_DESCRIPTION} more lines; model.json has all."
        ]
    return [
        f"This {fitted.kind} model is computed in the {arithmetic}:",
        "",
        *(f"  {line}".rstrip() for line in lines),
    ]
