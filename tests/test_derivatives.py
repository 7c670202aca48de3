"""Derivatives of the real graph: by hand, by finite differences, by CasADi, and in both modes."""

import casadi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c.data.record import Record
from plant2c.data.schedule import Schedule
from plant2c.data.signals import Signal, Span
from plant2c.graph import ops
from plant2c.graph.derivatives import step_jacobian
from plant2c.graph.expressions import Step
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.linear import state_sizes
from plant2c.graph.simulate import Simulator
from plant2c.interop.casadi_function import graph_function
from random_graphs import random_graph

SIGNAL = Signal("x", Span(-1, 1), Span(-10, 10), 0, 1, 0, False)
MODES = ("forward", "reverse")


def jacobian(graph, state, u, mode):
    entries = Simulator(step_jacobian(graph, mode)).extras(np.array(state, float), u)
    return entries.reshape(len(graph.outputs) + len(state), -1)


@pytest.mark.parametrize("mode", MODES)
def test_a_case_worked_by_hand(mode):
    # y = x1 / x2 and x' = x1 sqrt(u), where x1 and x2 are the last two values of x.
    step = Step([SIGNAL], [SIGNAL])
    x = step.state("x", Span(-20, 20))
    step.output(0, x.past(1) / x.past(2))
    x.advance(x.value * step.input(0).apply("sqrt"))
    graph = step.finish(0)
    assert jacobian(graph, [6, 2], [4], mode).tolist() == [[0.5, -1.5, 0], [2, 0, 1.5], [1, 0, 0]]
    # The output and the state are both clamped.
    assert jacobian(graph, [12, 1], [4], mode).tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]
    # The input is clamped; or the root is outside its domain, and the divisor is zero.
    assert jacobian(graph, [1, 1], [11], mode)[1].tolist() == [10**0.5, 0, 0]
    assert jacobian(graph, [1, 0], [-1], mode).tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(("u", "slope"), [(-1, 0), (0, 1), (0.5, 1), (1, 4), (2, 4), (2.5, 0)])
def test_a_table_has_the_slope_of_its_segment(u, slope):
    step = Step([SIGNAL], [SIGNAL])
    step.output(0, step.value(ops.Table("t", step.input(0).nodes, (Span(0, 2),), np.array([0.0, 1, 5]))))
    assert jacobian(step.finish(0), [], [u], None).tolist() == [[slope]]


def random_physics(rng):
    """Every kind of expression, on parameters, states and signals of about the size of 1."""
    step = Step([SIGNAL] * 2, [SIGNAL] * 2)
    x = step.state("x", Span(-2, 2), first=step.parameter("first", rng.normal(0, 0.3, 3)).apply("sin"))
    pool = [*x.value, *x.past(2), step.input(0), step.input(1, lag=1), step.fed_back(1, lag=2)]
    pool.extend(step.parameter("p", rng.normal(size=3)))

    def drawn(*shape):
        return step.stack(pool)[rng.integers(len(pool), size=shape)]

    def table(a, b, c):
        axes = (Span(-1.1, 0.9),) * 2
        return step.value(ops.Table(f"t{len(pool)}", (a.node, b.node), axes, rng.normal(size=(3, 4)), True))

    makers = [
        lambda a, b, c: a * b - c,
        lambda a, b, c: a / (b * b + 0.5),
        lambda a, b, c: (a + 0.37).apply(rng.choice(list(FUNCTIONS))),
        lambda a, b, c: (a < b + 0.1).select(c, a * b),
        lambda a, b, c: (a + c).clamp("guard", Span(-0.7, 0.8)),
        lambda a, b, c: (drawn(2, 3) @ drawn(3, 2)).apply("tanh").sum(),
        lambda a, b, c: (step.parameter("w", rng.normal(0, 0.3, (9, 9))) @ drawn(9))[::4].sum(),
        table,
    ]
    for _ in range(8):
        pool.append(makers[rng.integers(len(makers))](*drawn(3)).clip(-3, 3))
    mixed = rng.normal(0, 0.3, (5, 8)) @ step.stack(pool[-8:])
    step.output(0, mixed[0])
    step.output(1, mixed[1])
    x.advance(mixed[2:] + 0.3 * step.fed_back(0))
    return step.finish(0)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_both_modes_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    graph = random_physics(rng)
    simulator = Simulator(graph)
    point = rng.uniform(-1, 1, graph.state_size + 2)

    def stepped(moved):
        return np.concatenate(simulator.step(moved[:-2], moved[-2:]))

    differences = [(stepped(point + h) - stepped(point - h)) / 2e-7 for h in 1e-7 * np.eye(len(point))]
    forward, reverse = (jacobian(graph, point[:-2], point[-2:], mode) for mode in MODES)
    np.testing.assert_allclose(forward, reverse, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(forward, np.transpose(differences), rtol=1e-5, atol=1e-6)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([(0, None), (2, None), (2, 1), (2, 3)]))
def test_the_sensitivities_of_a_run_match_finite_differences(seed, manner):
    rng = np.random.default_rng(seed)
    simulator = Simulator(random_physics(rng))
    record = Record.from_arrays(*rng.uniform(-1, 1, (2, 24, 2)))
    schedule = Schedule.of(record, *manner)
    start = simulator.parameters
    direction = rng.normal(size=len(start))
    (block,) = simulator.linearise(record, schedule)

    def moved(amount):
        simulator.parameters = start + amount * direction
        return simulator.run(record, schedule).y

    np.testing.assert_allclose(block.y, moved(0), atol=1e-12)
    differences = (moved(1e-8) - moved(-1e-8)) / 2e-8
    np.testing.assert_allclose(block.jacobian @ direction, differences, rtol=1e-4, atol=1e-5)

    weights = np.array([0.5, 3.0])
    rows = (block.jacobian * weights[:, None]).reshape(-1, len(start))
    residuals = ((record.y[schedule.scored] - block.y) * weights).ravel()
    simulator.parameters = start
    matrix, gradient = simulator.normal_equations(record, schedule, weights)
    np.testing.assert_allclose(matrix, rows.T @ rows, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(gradient, residuals @ rows, rtol=1e-9, atol=1e-9)


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_both_modes_match_casadi(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    spans = [graph.limits_of(line.source).widened(0.3) for line in graph.lines for _ in range(line.depth)]
    spans += [signal.training for signal in graph.inputs]
    point = np.array([rng.uniform(span.low, span.high) for span in spans])
    if not len(point):
        return
    size = graph.state_size
    symbols = casadi.SX.sym("point", len(point))
    results = casadi.vertcat(*graph_function(graph, True)(symbols[:size, 0], symbols[size:, 0]))
    expected = casadi.Function("jacobian", [symbols], [casadi.jacobian(results, symbols)])(point).full()
    row_sizes = np.r_[[signal.limits.width for signal in graph.outputs], state_sizes(graph)]
    per_range = np.array([span.width for span in spans]) / row_sizes[:, None]
    for mode in MODES:
        found = jacobian(graph, point[:size], point[size:], mode)
        np.testing.assert_allclose(found * per_range, expected * per_range, rtol=1e-6, atol=1e-8)
