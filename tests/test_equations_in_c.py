"""Models that are written as equations, in integers, against their plain formulas."""

import dataclasses
import math

import numpy as np
import pytest
from msgspec.structs import replace
from plant2c.data.signals import Signal, Span
from plant2c.emit.source import source_files
from plant2c.fixed import arithmetic
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import decode, encode
from plant2c.graph.expressions import Step
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.ops import Status
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import CORES
from plant2c.verification.compiled import on_host
from plants import steps
from random_graphs import lowered

each_arithmetic = pytest.mark.parametrize("kind", arithmetic.ALL, ids=str)


def signal(name, low, high):
    described = Signal.describe(name, np.array([low, high], dtype=float))
    return replace(described, limits=Span(low, high))


def free_run(program, u):
    """The first output, and whether each sample raised the flag of a guard."""
    reference = Interpreter(program)
    answers = [reference.step(words) for words in encode(program.inputs, u).tolist()]
    y = decode(program.outputs, np.array([words for words, _ in answers]))
    return y[:, 0], np.array([bool(status & Status.STATE_SATURATED) for _, status in answers])


def tank():
    step = Step([signal("inflow", 0, 1)], [signal("level", 0, 10)])
    level = step.state("h", Span(0, 10), first=1.0)
    outflow = step.parameter("outflow", 0.08) * (19.62 * level.value).apply("sqrt")
    step.output(0, level.value)
    level.advance((level.value + 0.1 * (step.input(0) - outflow)).clip(0, 10))
    return step.finish(memory=0)


def tank_formula(u):
    levels = [1.0]
    for (inflow,) in u[:-1]:
        levels.append(min(max(levels[-1] + 0.1 * (inflow - 0.08 * math.sqrt(19.62 * levels[-1])), 0), 10))
    return levels


def pendulum():
    step = Step([signal("torque", -4, 4)], [signal("angle", -7, 7)])
    angle = step.state("theta", Span(-7, 7), first=2.5)
    speed = step.state("omega", Span(-12, 12))
    step.output(0, angle.value)
    acceleration = step.input(0) - 9.81 * angle.value.apply("sin") - 0.8 * speed.value
    angle.advance(angle.value + 0.02 * speed.advance(speed.value + 0.02 * acceleration))
    return step.finish(memory=0)


def pendulum_formula(u):
    angles = [2.5]
    speed = 0.0
    for (torque,) in u[:-1]:
        speed += 0.02 * (torque - 9.81 * math.sin(angles[-1]) - 0.8 * speed)
        angles.append(angles[-1] + 0.02 * speed)
    return angles


def dense_layers(width):
    rng = np.random.default_rng(0)
    shapes = (width, 4), (width, width), (1, width)
    return [
        (rng.normal(0, columns**-0.5, (rows, columns)), rng.normal(0, 0.2, rows)) for rows, columns in shapes
    ]


def network(width=12):
    step = Step([signal(f"u{number}", -2, 2) for number in range(1, 5)], [signal("y", -4, 4)])
    *hidden, (weights, biases) = dense_layers(width)
    activations = step.stack([step.input(channel) for channel in range(4)])
    for matrix, offsets in hidden:
        activations = (matrix @ activations + offsets).apply("tanh")
    step.output(0, (weights @ activations + biases)[0])
    return step.finish(memory=0)


def network_formula(u):
    (w1, b1), (w2, b2), (w3, b3) = dense_layers(12)
    return (np.tanh(np.tanh(u @ w1.T + b1) @ w2.T + b2) @ w3.T + b3)[:, 0]


def ratio():
    step = Step([signal("power", 0, 5), signal("flow", -1, 3)], [signal("rise", 0, 26)])
    step.output(0, (step.input(1) > 0.2).select(step.input(0) / step.input(1), 0))
    return step.finish(memory=0)


def ratio_formula(u):
    return [power / flow if flow > 0.2 else 0 for power, flow in u]


def inputs_for(graph, rows=600, hold=1):
    low, high = np.array([(given.limits.low, given.limits.high) for given in graph.inputs]).T
    return steps(rows, hold, low, high, channels=len(low))


MODELS = {
    "tank": (tank, tank_formula, 100),
    "pendulum": (pendulum, pendulum_formula, 100),
    "network": (network, network_formula, 1),
    "ratio": (ratio, ratio_formula, 1),
}


@each_arithmetic
@pytest.mark.parametrize("model", MODELS)
def test_the_integers_follow_the_formula(model, kind):
    build, formula, hold = MODELS[model]
    u = inputs_for(build(), hold=hold)
    y, flagged = free_run(lowered(build(), kind), u)
    expected = formula(u)
    allowed = {arithmetic.DIRECT_16: 5e-3, arithmetic.DELTA_16: 1e-3}.get(kind, 5e-5)
    assert np.sqrt(np.mean((y - expected) ** 2)) < allowed * np.std(expected)
    assert not flagged.any()


@pytest.mark.parametrize("model", MODELS)
def test_the_c_has_the_references_bits(model):
    program = lowered(MODELS[model][0](), arithmetic.DELTA_16)
    part = IntegerModel("model", program)
    vectors = part.extreme_words(300, np.random.default_rng(0))
    with on_host(part, source_files(program, "model", CORES["cortex-m0"])) as compiled:
        got = compiled.run(vectors)
    expected = part.answers(vectors)
    assert (got.y.tolist(), got.status.tolist()) == (expected.y.tolist(), expected.status.tolist())


@each_arithmetic
def test_more_weights_grow_the_tables_and_not_the_code(kind):
    texts = [source_files(lowered(network(width), kind), "model", CORES["cortex-m0"]) for width in (24, 48)]
    narrow, wide = (files["src/model.c"] for files in texts)
    assert len(wide) > 1.3 * len(narrow)
    assert wide.count(";") == narrow.count(";")


@each_arithmetic
def test_an_empty_tank_stays_exactly_empty(kind):
    y, flagged = free_run(lowered(tank(), kind), np.zeros((100, 1)))
    assert y[-20:].tolist() == [0] * 20
    assert not flagged.any()


def of_one_input(expression, low, high, limits):
    step = Step([signal("x", low, high)], [signal("y", *limits)])
    step.output(0, expression(step.input(0)))
    return step.finish(memory=0)


# Lowering has never heard of these, and needs only their rows.
NEW_ROWS = {
    "cbrt": dataclasses.replace(
        FUNCTIONS["sqrt"],
        name="cbrt",
        numpy=np.cbrt,
        curvature=lambda low, high: 2 / 9 * low ** (-5 / 3) if low > 0 else math.inf,
        doubling=(2 ** (1 / 3), 0.0),
    ),
    "bell": dataclasses.replace(
        FUNCTIONS["tanh"], name="bell", numpy=lambda x: np.exp(-x * x), curvature=lambda low, high: 2.0
    ),
}
SPANS = [(-0.3, 0.2), (0.7, 1.9), (0, 1000), (0.1, 5), (-40, 3), (-900, 700), (30, 400)]


@pytest.mark.parametrize("kind", [arithmetic.DELTA_16, arithmetic.HIGH_WORD_32], ids=str)
@pytest.mark.parametrize("name", [*FUNCTIONS, *NEW_ROWS])
def test_every_function_is_as_accurate_as_its_cells(monkeypatch, name, kind):
    if name in NEW_ROWS:
        monkeypatch.setitem(FUNCTIONS, name, NEW_ROWS[name])
    function = FUNCTIONS[name]
    for low, high in SPANS:
        is_inside = function.domain[0] <= low and high <= function.domain[1]
        is_bounded = np.abs(function(np.array([max(low, 0) + 1e-12]))) < 1e6
        if not (is_inside and is_bounded):
            continue
        x = np.concatenate([np.linspace(low, high, 101), high * np.geomspace(1e-3, 1, 50)]).clip(low, high)
        height = np.ptp(function(x)) or 1.0
        limits = function(x).min() - height / 8, function(x).max() + height / 8
        program = lowered(of_one_input(lambda value: value.apply(name), low, high, limits), kind, 32)
        x = decode(program.inputs, encode(program.inputs, x[:, None]))
        y, _ = free_run(program, x)
        # The input itself has only the arithmetic's digits, so any value within a count of it will do.
        count = (high - low) * 2.0 ** (2 - kind.operand_bits)
        nearby = function(x + count * np.linspace(-1, 1, 5))
        allowed = height * 2.0 ** (-12 if kind.operand_bits == 16 else -17)
        assert (nearby.min(axis=1) - allowed <= y).all(), (low, high)
        assert (y <= nearby.max(axis=1) + allowed).all(), (low, high)


@each_arithmetic
@pytest.mark.parametrize(
    ("expression", "expected", "flags"),
    [
        (lambda x: x.apply("sqrt"), [0, 0, 0.5, 2], [True, False, False, False]),
        (lambda x: x.maximum(0).apply("sqrt"), [0, 0, 0.5, 2], [False] * 4),
        (lambda x: (x * x).apply("sqrt"), [1, 0, 0.25, 4], [False] * 4),
        (lambda x: (x > 0).select(x.apply("log"), 7), [7, 7, math.log(0.25), math.log(4)], [False] * 4),
        (lambda x: (x < 0).select(7, (x - 1).apply("sqrt")), [7, 0, 0, 3**0.5], [False, True, True, False]),
        (lambda x: 1 / x, [-1, 0, 4, 0.25], [False, True, False, False]),
        (lambda x: (abs(x) > 0.1).select(1 / x, 7), [-1, 7, 4, 0.25], [False] * 4),
        (lambda x: x / (1 + x * x), [-0.5, 0, 4 / 17, 4 / 17], [False] * 4),
        (lambda x: 2 * x.clamp("inner", Span(0, 1)), [0, 0, 0.5, 2], [True, False, False, True]),
    ],
)
def test_a_guard_raises_its_flag_only_when_it_matters(kind, expression, expected, flags):
    program = lowered(of_one_input(expression, -4, 4, (-8, 8)), kind)
    y, flagged = free_run(program, np.array([[-1], [0], [0.25], [4]]))
    assert y == pytest.approx(expected, abs=0.01)
    assert flagged.tolist() == flags


@each_arithmetic
def test_a_quotient_saturates_with_its_sign_and_a_flag(kind):
    program = lowered(of_one_input(lambda x: 1 / x, -4, 4, (-2000, 2000)), kind)
    y, flagged = free_run(program, np.array([[-(2.0**-12)], [2.0**-12]]))
    assert y[0] < -15 and y[1] > 15
    assert flagged.all()


def test_a_small_exponential_keeps_its_digits():
    """An Arrhenius rate is usually a tiny share of what the ends of its range allow."""
    graph = of_one_input(lambda kelvin: 7e10 * (-8750 / kelvin).apply("exp"), 280, 450, (0, 300))
    kelvin = np.linspace(300, 450, 50)
    y, _ = free_run(lowered(graph, arithmetic.HIGH_WORD_32), kelvin[:, None])
    assert y == pytest.approx(7e10 * np.exp(-8750 / kelvin), rel=1e-4)


@each_arithmetic
def test_a_fractional_power_goes_down_to_zero(kind):
    graph = of_one_input(lambda x: (x > 0).select(x**1.5, 0), -1, 4, (-1, 9))
    x = np.array([-1, 0, 2**-12, 0.01, 1, 4])
    y, flagged = free_run(lowered(graph, kind), x[:, None])
    assert y == pytest.approx(x.clip(0) ** 1.5, rel=1e-3, abs=1e-3)
    assert not flagged.any()
