"""Exported Jacobians and rollouts."""

from pathlib import Path

import casadi
import numpy as np
import plant2c
import pytest
from msgspec.structs import replace
from plant2c.data.signals import Signal
from plant2c.emit.onnx_files import exported_graph
from plant2c.emit.slopes_source import slopes_files
from plant2c.fixed import program as fixed
from plant2c.fixed.arithmetic import DELTA_32, HIGH_WORD_32
from plant2c.fixed.program import decode
from plant2c.fixed.proof import ProofError, prove
from plant2c.floating.lower import lower
from plant2c.graph.expressions import Step
from plant2c.graph.ops import Element, Network
from plant2c.interop.casadi_function import graph_function
from plant2c.jacobians.lower import jacobians_of
from plant2c.models.cnn.network import Net, Structure
from plant2c.parts.float32 import Float32Model
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import CORES, HOST
from plant2c.verification.compiled import drafted
from plant2c.verification.slopes import HORIZON, MOVES, check_slopes, in_own_units, standard_points
from plants import STRICT, run
from random_graphs import lowered, random_record

SAVED = Path(__file__).with_name("saved")
KINDS = ["", "_dcfs", "_tsk", "_observer", "_cvcnn", "_state-space"]

pytestmark = pytest.mark.usefixtures("_quick_exports")


def casadi_slopes(graph):
    """The Jacobian, the outputs and their slopes by the moves, from CasADi's own differentiation."""
    step = graph_function(graph, clamps=True)
    x = casadi.SX.sym("x", step.size1_in(0))
    moves = casadi.SX.sym("u", len(graph.inputs), MOVES)
    state = x
    outputs = []
    for sample in range(HORIZON):
        y, state = step(state, moves[:, min(sample, MOVES - 1)])
        outputs.append(y)
    first = casadi.jacobian(casadi.vertcat(*step(x, moves[:, 0])[::-1]), casadi.vertcat(x, moves[:, 0]))
    y = casadi.vertcat(*outputs)
    return casadi.Function("exact", [x, moves], [first, y, casadi.jacobian(y, casadi.vec(moves))])


def errors(found, exact, moves):
    ours = found.jacobian, found.y, found.rollout
    theirs = (each.full().ravel() for each in exact(found.state.astype(float), moves.T.astype(float)))
    return [np.abs(a.ravel() - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)]


def faults(part, jacobians, points, core):
    with drafted(part.sources(core) | slopes_files(jacobians, part.program, part.name, core)) as sources:
        return [result.fault for result in check_slopes(points, part.name, sources, [core])]


@pytest.mark.parametrize("kind", KINDS)
def test_the_c_matches_the_references_and_they_match_casadis_derivatives(kind):
    fitted = plant2c.load(SAVED / f"version_1{kind}/model.json").fitted_
    part = IntegerModel("model", lowered(fitted.graph(), HIGH_WORD_32.variants(fitted.graph())[-1]))
    jacobians = part.jacobians(fitted)
    points = standard_points(jacobians, part.program, fitted.record())
    assert faults(part, jacobians, points, CORES["cortex-m4f"]) == [None]

    exact = casadi_slopes(exported_graph(fitted, part))
    for point in points[:-1]:
        assert max(errors(point.in_floats, exact, point.float_moves)) < 1e-4
        assert max(errors(in_own_units(point, part.program), exact, decode(part.inputs, point.moves))) < 1e-3


def network_graph(structure):
    """Two outputs, of very different sizes, from a sequence of odd length."""
    rng = np.random.default_rng(0)
    sizes = np.array([1.0, 500])
    outputs = [Signal.describe(name, np.array([-size, size])) for name, size in zip("ab", sizes, strict=True)]
    step = Step([Signal.describe("u", np.array([-1.0, 1]))], outputs)
    past = [step.fed_back(0, 1), step.fed_back(1, 1) / sizes[1]]
    sequence = [*past, *(step.input(0, lag) for lag in range(5))]
    net = Net(structure, len(sequence), len(outputs), rng)
    net.parameters += rng.normal(0, 0.1, len(net.parameters))
    network = step.add(Network(tuple(value.node for value in sequence), net.layers(sizes / 4)))
    for channel in range(len(outputs)):
        step.output(channel, step.value(Element(network, channel)))
    return step.finish(memory=4)


def with_jacobians(graph):
    part = IntegerModel("model", lowered(graph, HIGH_WORD_32.variants(graph)[-1]))
    return part, jacobians_of(graph, part.program)


@pytest.mark.parametrize("is_complex", [False, True])
def test_slopes_go_back_through_pooling_and_uneven_padding(is_complex):
    graph = network_graph(Structure(layers=3, filters=4, kernel=4, pooling=True, is_complex=is_complex))
    part, jacobians = with_jacobians(graph)
    points = standard_points(jacobians, part.program, random_record(graph, 100, np.random.default_rng(0)))
    assert faults(part, jacobians, points, HOST) == [None]

    exact = casadi_slopes(graph)
    for point in points[:-1]:
        assert max(errors(point.in_floats, exact, point.float_moves)) < 1e-4
        assert max(errors(in_own_units(point, part.program), exact, decode(part.inputs, point.moves))) < 1e-3


def test_a_wider_network_has_longer_tables_and_no_more_statements():
    def statements(filters):
        structure = Structure(layers=2, filters=filters, kernel=3, pooling=False, is_complex=True)
        part, jacobians = with_jacobians(network_graph(structure))
        files = slopes_files(jacobians, part.program, part.name, HOST)
        return np.array([files[f"src/model_{kind}.c"].count(";") for kind in ("slopes", "float")])

    assert (statements(8) <= 1.1 * statements(4)).all()


def test_an_emulated_core_checks_one_sample_of_a_large_network():
    graph = network_graph(Structure(layers=2, filters=12, kernel=3, pooling=False, is_complex=True))
    part, jacobians = with_jacobians(graph)
    points = standard_points(jacobians, part.program, random_record(graph, 100, np.random.default_rng(0)))
    core = CORES["cortex-m0"]
    with drafted(part.sources(core) | slopes_files(jacobians, part.program, part.name, core)) as sources:
        results = check_slopes(points, part.name, sources, [HOST, core])
    assert [result.matched for result in results] == [len(points) * HORIZON, 1]


def test_the_proof_refuses_slopes_that_drop_too_few_bits():
    structure = Structure(layers=2, filters=2, kernel=3, pooling=False, is_complex=False)
    program = with_jacobians(network_graph(structure))[1].integers.program
    nodes = [
        replace(op, slope_shifts=(0, 0, 0)) if isinstance(op, fixed.Network) else op for op in program.nodes
    ]
    with pytest.raises(ProofError, match="the slopes of 'network'"):
        prove(replace(program, nodes=tuple(nodes)))


def two_by_two(pole):
    inputs = [Signal.describe(name, np.array(ends)) for name, ends in (("p", [0.0, 100]), ("q", [-1.0, 1]))]
    outputs = [
        Signal.describe(name, np.array(ends)) for name, ends in (("a", [290.0, 310]), ("b", [-2.0, 2]))
    ]
    step = Step(inputs, outputs)
    drive = 290 + step.input(0, 1) / 5 + step.input(1) * step.fed_back(1, 1)
    step.output(0, pole * step.fed_back(0, 1) + (1 - pole) * drive)
    step.output(1, (step.input(1, 20) + step.input(1)).apply("tanh") * 300 / step.fed_back(0, 2))
    return step.finish(memory=20)


@pytest.mark.parametrize("is_float", [False, True])
def test_several_signals_with_an_offset_a_long_delay_and_a_slow_pole(is_float):
    graph = two_by_two(pole=0.99999)
    if is_float:
        part = Float32Model("model", lower(graph, compensated=True))
        jacobians = jacobians_of(graph)
    else:
        part = IntegerModel("model", lowered(graph, DELTA_32.with_tables()[-1]))
        jacobians = jacobians_of(graph, part.program)
    points = standard_points(jacobians, part.program, random_record(graph, 100, np.random.default_rng(0)))
    assert faults(part, jacobians, points, HOST) == [None]

    point = points[0]
    found = point.in_floats if is_float else in_own_units(point, part.program)
    assert max(errors(found, casadi_slopes(graph), point.float_moves)) < 1e-3
    # The held move has acted for 9 samples, each of which adds a slope of a few counts.
    assert found.rollout[-1, 0, -1, 0] == pytest.approx(9 * 1e-5 / 5, rel=0.01)
    # Past its limit an input has no effect, and at its limit it still has.
    at_limits = points[-1].in_floats if is_float else points[-1].in_words
    assert at_limits.rollout[-1, 0, 0, 0] > 0 and not at_limits.rollout[..., -1, :].any()


@pytest.mark.program("gcc")
@pytest.mark.parametrize("is_float", [False, True])
def test_jacobians_are_exported_kept_and_verified_to_the_bit(n_model, tmp_path, is_float):
    plant2c.export(n_model, tmp_path, jacobians=True, float32=is_float, target="host")
    manifest = plant2c.export(n_model, tmp_path).manifest
    assert ("src/model_slopes.c" in manifest.files) != is_float
    assert [check.exact for check in manifest.verified if check.part == "slopes"] == [True]
    sources = list(tmp_path.glob("src/*.c"))
    run("gcc", "-std=c99", *STRICT, "-Wdouble-promotion", "-O2", "-c", *sources, cwd=tmp_path)

    runtime = tmp_path / "src/p2c_chain.h"
    if is_float:
        runtime.write_text(runtime.read_text().replace("TANGENT 1.0f", "TANGENT 1.0000001f"))
    else:
        runtime.write_text(runtime.read_text().replace("(number + half)", "(number + (half / 2))"))
    [fault] = plant2c.verify(tmp_path).faults
    assert ("model_float_rollout (slopes)" if is_float else "model_jacobians") in fault
