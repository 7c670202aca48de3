"""Expressions, functions and composites of the real graph, against numpy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c.data.record import Record
from plant2c.data.schedule import Schedule
from plant2c.data.signals import Signal, Span
from plant2c.graph import ops
from plant2c.graph.expressions import Step
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.ops import Status
from plant2c.graph.rewriting import expanded, frozen
from plant2c.graph.simulate import Simulator
from random_graphs import random_graph, random_record

WIDE = Span(-1e40, 1e40)
SIGNAL = Signal("x", WIDE, WIDE, 0, 1, 0, False)


def graph_of(formula, inputs):
    """Its extras are the formula of the vector of inputs."""
    step = Step([SIGNAL] * inputs, [SIGNAL])
    result = step.stack(formula(step.stack([step.input(channel) for channel in range(inputs)])))
    step.output(0, result.reshape(-1)[0])
    return step.finish(0, result.nodes)


def computed(graph, u):
    return Simulator(graph).extras(np.zeros(0), u)


MATRIX = np.arange(33.0).reshape(11, 3) - 7

SAME_IN_NUMPY = {
    "arithmetic": lambda x: (2 - x) * x[0] / (x + 7) - 1 / x[1] + -x / 4,
    "broadcasting": lambda x: x.reshape(3, 1) * x + MATRIX[:3],
    "powers": lambda x: x**5 + x**-2 + x**0 + abs(x) ** 0.5 + abs(x) ** 1.3 + abs(x) ** x[0],
    "a stored matrix": lambda x: MATRIX @ x,
    "a stored matrix on the right": lambda x: (x.reshape(3, 1) * x) @ MATRIX.T,
    "two computed matrices": lambda x: (x * MATRIX[:5]) @ (x + MATRIX[:3]).T,
    "a dot product": lambda x: x @ x[::-1] + x.sum(),
    "clip": lambda x: x.clip(-1, 1),
}


@pytest.mark.parametrize("formula", SAME_IN_NUMPY.values(), ids=SAME_IN_NUMPY)
def test_a_value_means_what_an_array_does(formula):
    u = np.array([1.5, -2.25, 0.3])
    graph = graph_of(formula, 3)
    for each in (graph, expanded(graph), frozen(graph)):
        np.testing.assert_allclose(computed(each, u), np.ravel(formula(u)), rtol=1e-13)


@pytest.mark.parametrize("a", [1.0, 2.0, 3.0])
def test_comparisons_are_right_at_a_tie(a):
    def formula(x):
        return [test.select(1, 0) for test in (x[0] < x[1], x[0] <= x[1], x[0] > x[1], x[0] >= x[1])]

    assert computed(graph_of(formula, 2), [a, 2]).tolist() == [a < 2, a <= 2, a > 2, a >= 2]


def test_a_value_cannot_steer_python():
    with pytest.raises(TypeError, match="select"):
        graph_of(lambda x: x if x[0] < 0 else -x, 1)


def test_the_edges_have_finite_values():
    def formula(x):
        zero, negative, huge = x
        roots = [negative.apply("sqrt"), zero.apply("log"), huge.apply("exp")]
        return [huge / zero, zero / zero, huge / 0, zero.apply("reciprocal"), *roots]

    expected = [0, 0, 0, 0, 0, -126 * math.log(2), math.exp(88)]
    np.testing.assert_allclose(computed(graph_of(formula, 3), [0, -4, 1e6]), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_agrees_with_its_row(name):
    function = FUNCTIONS[name]
    graph = graph_of(lambda x: x.apply(name), 1)
    simulators = Simulator(graph), Simulator(expanded(graph))
    for x in (-3.3, -0.6, 0.0, 0.2, 0.7, 4.1):
        for simulator in simulators:
            assert simulator.extras(np.zeros(0), [x])[0] == pytest.approx(function(x), rel=1e-14)
        if x == 0:
            continue
        slope = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
        assert simulators[0].step_jacobian(np.zeros(0), [x])[0, 0] == pytest.approx(slope, rel=1e-6, abs=1e-9)
        if x > function.domain[0]:
            grid = np.linspace(x - 0.1, x + 0.05, 16)
            bends = np.abs(np.diff(function(grid), 2)) / 0.01**2
            assert bends.max() <= function.curvature(grid[0], grid[-1]) + 1e-9
        if function.period:
            assert function(x + function.period) == pytest.approx(function(x) + function.drift)
        if function.doubling and x > 0:
            gain, offset = function.doubling
            assert function(2 * x) == pytest.approx(gain * function(x) + offset)


def tank(frozen_outflow=False):
    step = Step([SIGNAL], [SIGNAL])
    outflow = step.parameter("outflow", 0.3, low=0, scale=0.1, frozen=frozen_outflow)
    level = step.state("level", Span(0, 5), first=step.parameter("first", 2.0, frozen=frozen_outflow))
    step.output(0, level.value)
    level.advance(level.value + step.input(0) - outflow * level.value.apply("sqrt"))
    return step.finish(0)


def test_a_tank_fills_overflows_and_drains():
    u = np.r_[np.full(10, 1.0), np.zeros(8)]
    expected = [2.0]
    for inflow in u[:-1]:
        expected.append(min(expected[-1] + inflow - 0.3 * math.sqrt(expected[-1]), 5))
    record = Record.from_arrays(u, u)
    for graph in (tank(), tank(frozen_outflow=True), expanded(tank())):
        prediction = Simulator(graph).run(record, Schedule.of(record, 0))
        np.testing.assert_allclose(prediction.y[:, 0], expected)
        overflows = np.array(expected[1:]) == 5
        assert (prediction.status[:-1] == np.where(overflows, Status.STATE_SATURATED, 0)).all()


def test_parameters_have_bounds_and_fold_when_frozen():
    simulator = Simulator(tank())
    assert simulator.parameters.tolist() == [0.3, 2]
    assert simulator.lower.tolist() == [0, -np.inf]
    assert simulator.scales.tolist() == [0.1, 1]
    graph = frozen(tank(), np.array([0.5, 4.0]))
    assert not any(isinstance(op, ops.Parameter | ops.Dot) for op in graph.nodes)
    state = Simulator(graph).rest([0], [0])
    assert Simulator(graph).step(state, [0])[1].tolist() == [4 - 0.5 * 2]


def test_a_first_value_that_is_computed_stays_within_the_limits():
    step = Step([SIGNAL], [SIGNAL])
    level = step.state("level", Span(0, 5), first=2 * step.input(0))
    step.output(0, level.advance(level.value))
    simulator = Simulator(step.finish(0))
    assert [simulator.rest([u], [0])[0] for u in (-1, 1, 9)] == [0, 2, 5]


def test_a_start_outside_its_limits_is_refused():
    step = Step([], [SIGNAL])
    with pytest.raises(ValueError, match="level starts outside"):
        step.state("level", Span(1, 5))
    with pytest.raises(ValueError, match="gain starts outside"):
        step.parameter("gain", -1, low=0)


@pytest.mark.parametrize("x", [0.3, 1e3])
def test_a_blend_is_the_gaussian_mean_and_far_away_the_nearest_rule(x):
    def formula(given):
        values = given.build.stack([3.0, 5.0]).nodes
        return given.build.value(ops.Blend(given.nodes, ((0.0,), (1.0,)), ((0.5,), (2.0,)), values))

    weights = np.exp(-np.square([x / 0.5, (x - 1) / 2]))
    expected = weights @ [3, 5] / weights.sum() if weights.any() else 5
    graph = graph_of(formula, 1)
    for each in (graph, expanded(graph)):
        assert computed(each, [x])[0] == pytest.approx(expected)


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_rewriting_keeps_the_meaning(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    record = random_record(graph, 4, rng)
    schedule = Schedule.of(record, 1)
    plain = expanded(frozen(graph))
    assert not any(isinstance(op, ops.Composite | ops.Dot) or ops.is_trainable(op) for op in plain.nodes)
    widths = np.array([signal.training.width for signal in graph.outputs])
    before, after = (Simulator(each).run(record, schedule).y / widths for each in (graph, plain))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_an_unknown_operation_fails_loudly():
    for dispatch in (ops.operands_of, lambda op: ops.remapped(op, int)):
        with pytest.raises(AssertionError, match="unreachable"):
            dispatch(object())
