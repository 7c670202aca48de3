"""An export's estimator: designed, and put in the cheapest arithmetic whose C stays near float64."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from plant2c.data.record import Record
from plant2c.emit.onnx_files import exported_graph
from plant2c.errors import CheckError
from plant2c.estimation.calibration import Calibration
from plant2c.estimation.design import designed
from plant2c.estimation.program import Estimator, in_floats, in_integers
from plant2c.estimation.trial import Estimates, Trial, cold_starts, rms, settled
from plant2c.fixed.arithmetic import DIRECT_16, Arithmetic, cheapest_first
from plant2c.graph.ops import Graph
from plant2c.models.fitted import Fitted
from plant2c.models.unmeasured import tuning_data
from plant2c.parts.base import AnyModel
from plant2c.parts.estimator import Estimating, StateEstimator
from plant2c.progress import track
from plant2c.report.estimator import EstimatorReport
from plant2c.transforms.estimator import Design, estimator_graph
from plant2c.verification.compiled import on_host
from plant2c.workflow.destination import Destination
from plant2c.workflow.scoring import Scoring

_SHARE_OF_BAND = 0.1  # of half its width: added in quadrature, that makes the error 2% worse
_LAST_RESORT = 5  # times as much, for the widest arithmetic
_FLAG_MISMATCH = 1e-3  # of the samples


@dataclass(frozen=True)
class EstimatorCode:
    part: StateEstimator
    arithmetic: str
    calibration: Calibration
    sources: dict[str, str]

    def report(self, model_sources: dict[str, str], fitted: Fitted, scoring: Scoring) -> EstimatorReport:
        with on_host(self.part, model_sources | self.sources) as build:

            def run(record: Record) -> Estimates:
                return self.part.estimates(build.run(self.part.following(record)))

            return EstimatorReport.of(
                fitted, self.calibration, self.arithmetic, scoring.record, scoring.log, run
            )


def estimator_code(
    fitted: Fitted, model: AnyModel, model_sources: dict[str, str], destination: Destination
) -> EstimatorCode:
    record, errors = tuning_data(fitted)
    plant = exported_graph(fitted, model.program)
    calibration = designed(plant, record, errors, extended=destination.options.float32)
    design = calibration.design
    runs = cold_starts(record)
    expected = Trial(design).run(runs)

    reasons = ""
    tried = []
    for title, estimator in track(list(_lowerings(design, model, destination)), "Estimator's word lengths"):
        try:
            part = StateEstimator(model.name, Estimating(model, estimator()))
        except CheckError as error:
            reasons += f"\n  {title}: {error}"
            continue
        code = EstimatorCode(
            part, title, calibration, part.sources(destination.core, _description(design, title))
        )
        with on_host(part, model_sources | code.sources) as build:
            excess = _excess(part, part.estimates(build.run(part.following(runs))), expected, runs)
        if excess <= 1:
            return code
        reasons += f"\n  {title}: it is {excess:.2g} times as far from float64 as is allowed"
        tried.append((excess, code))
    if tried and (nearest := min(tried, key=lambda each: each[0]))[0] <= _LAST_RESORT:
        return nearest[1]
    raise CheckError(f"no arithmetic can compute this model's estimator, so nothing was written:{reasons}")


def _lowerings(
    design: Design, model: AnyModel, destination: Destination
) -> Iterator[tuple[str, Callable[[], Estimator]]]:
    """The cheapest first."""
    graph = estimator_graph(design)
    plant = design.plant.graph
    familiar = tuple(map(plant.familiar, plant.outputs))
    document = partial(Estimator, design.sensors, familiar, design.watch.warm_up if design.watch else 0)

    def with_floats(compensated: bool) -> Estimator:
        return document(floats=in_floats(graph, compensated))

    def with_integers(arithmetic: Arithmetic) -> Estimator:
        destination.core.require_room(graph.table_cells + graph.weights)
        return document(integers=in_integers(graph, design.sensors, arithmetic, model.program))

    if destination.options.float32:
        yield "float32 direct form", partial(with_floats, False)
        yield "float32 compensated form", partial(with_floats, True)
        return
    for arithmetic in _arithmetics(graph, destination):
        yield str(arithmetic), partial(with_integers, arithmetic)


def _arithmetics(graph: Graph, destination: Destination) -> list[Arithmetic]:
    """The direct form would lose the remainders of small corrections, and 8-bit tables the small gains."""
    kinds = dict.fromkeys(kind for kind, _ in cheapest_first(destination.core, destination.bits))
    return [
        replace(variant, cell_bits=variant.cell_bits or variant.network_bits)
        for kind in kinds
        if kind != DIRECT_16
        for variant in kind.variants(graph)
        if variant.cell_bits != 8
    ]


def _excess(part: StateEstimator, found: Estimates, expected: Estimates, runs: Record) -> float:
    """How far the C is from float64, in multiples of what is allowed."""
    rows = settled(runs)
    counts = [port.encoding.scale for port in part.program.model.scaled_ports[part.n_inputs :]] or 0
    allowed = _SHARE_OF_BAND * rms((expected.high - expected.low)[rows] / 2) + np.array(counts) / 2
    differences = [rms((getattr(found, end) - getattr(expected, end))[rows]) for end in ("y", "low", "high")]
    mismatch = np.mean((found.alarm != expected.alarm) | (found.stuck != expected.stuck))
    return float(max((differences / allowed).max(), mismatch / _FLAG_MISMATCH))


def _description(design: Design, arithmetic: str) -> list[str]:
    """For the head of the C."""
    kind = (
        "An extended Kalman filter"
        if design.corrector.differentiates
        else "A Kalman filter with tabulated gains"
    )
    lines = [f"{kind}, in the {arithmetic}."]
    if design.plant.loads:
        lines.append(f"It also estimates {', '.join(map(design.plant.load_name, design.plant.loads))}.")
    if design.watch:
        lines.append(
            'The names that begin with "free_" are a second copy of the model, which the alarm compares with.'
        )
    return lines
