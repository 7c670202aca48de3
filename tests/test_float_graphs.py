"""Properties of the float32 lowering and its C, for any graph."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c.data.schedule import Schedule
from plant2c.data.signals import Signal, Span
from plant2c.emit.vectors import Vectors
from plant2c.fixed.program import decode
from plant2c.floating.builder import Builder
from plant2c.floating.functions import applied
from plant2c.floating.interpreter import Interpreter, Step
from plant2c.floating.lower import lower
from plant2c.floating.program import FloatProgram, Port, RawInput
from plant2c.graph import expressions
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.ranges import EVERYTHING
from plant2c.graph.simulate import Simulator
from plant2c.interop.casadi_function import graph_function
from plant2c.parts.float32 import Float32Model
from plant2c.parts.selftest import selftest_files
from plant2c.targets.cores import BUNDLED_CORES, CORES, HOST
from plant2c.verification.check import Expected, check_sources
from plant2c.verification.compiled import drafted
from plants import STRICT, run
from random_graphs import random_graph, random_record

seeds = st.integers(0, 2**32)


def random_part(seed, compensated):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    return graph, Float32Model("model", lower(graph, compensated)), random_record(graph, 60, rng)


def faults(part, record, cores, cc=()):
    suite = [part.played(record, "log", observing=True)] * 2
    suite += [make(150, np.random.default_rng(0)) for make in (part.random_walks, part.extreme_words)]
    with drafted(part.sources(HOST)) as sources:
        return [result.fault for result in check_sources(Expected(part, suite), sources, cores, cc)]


@settings(max_examples=60)
@given(seeds, st.booleans())
def test_the_float_graph_computes_what_the_real_graph_does(seed, compensated):
    graph, part, record = random_part(seed, compensated)
    for signals in (record.u, record.y):
        signals[:] = signals.astype(np.float32)
    schedule = Schedule.of(record, 1, ahead=1)
    words = part.answers(Vectors.of(part, record, schedule)).y[schedule.scored]
    errors = np.abs(decode(part.outputs, words) - Simulator(graph).run(record, schedule).y)
    # The median, since a random inner state may be chaotic, and a comparison may fall either way.
    allowed = [2e-5 * signal.training.width + signal.float32_step for signal in graph.outputs]
    assert (np.median(errors[:10], axis=0) < allowed).all()


@settings(max_examples=40)
@given(seeds, st.booleans())
def test_any_floats_leave_the_outputs_within_their_ranges_and_the_state_finite(seed, compensated):
    _, part, _ = random_part(seed, compensated)
    rng = np.random.default_rng(seed)
    reference = Interpreter(part.program)
    for row in range(20):
        u, y_measured = (
            rng.integers(-(2**31), 2**31, count, np.int32).view(np.float32)
            for count in (part.n_inputs, part.n_outputs)
        )
        if row % 7 == 0:
            reference.init_at(u, y_measured)
        y, _ = reference.step(u, y_measured if row % 2 else None)
        assert all(
            port.limits.low <= value <= port.limits.high for port, value in zip(part.outputs, y, strict=True)
        )
        assert np.isfinite(reference.state).all()


@settings(max_examples=15)
@given(seeds, st.booleans())
def test_a_program_reads_back_as_it_was_written(tmp_path_factory, seed, compensated):
    program = random_part(seed, compensated)[1].program
    path = tmp_path_factory.mktemp("program") / "program.json"
    path.write_text(program.to_json())
    assert FloatProgram.read(path) == program


@pytest.mark.parametrize("seed", range(5))
def test_the_c_matches_the_reference_with_and_without_an_fpu(seed):
    _, part, record = random_part(seed, compensated=seed % 2 == 1)
    assert faults(part, record, [CORES["cortex-m4f"], CORES["rv32imc"]]) == [None, None]


@pytest.mark.program("gcc")
@pytest.mark.program("clang")
@pytest.mark.parametrize("seed", range(8, 16))
def test_the_c_is_clean_under_warnings_and_sanitizers_and_where_products_may_be_fused(seed):
    compiler, variant = list(product(["gcc", "clang"], ["-DP2C_PORTABLE", "-march=native"]))[seed % 4]
    _, part, record = random_part(seed, compensated=seed % 8 < 4)
    with drafted(part.sources(HOST) | selftest_files([part], record, True)) as sources:
        folder = sources[0].parent
        warnings = [*STRICT, "-Wdouble-promotion", "-Wfloat-equal"]
        flags = [
            "-O2",
            "-ffp-contract=fast",
            "-fsanitize=undefined,float-cast-overflow",
            "-fno-sanitize-recover=all",
        ]
        run(compiler, "-std=c99", *warnings, *flags, variant, f"-I{folder}", *sources, "-o", folder / "test")
        run(folder / "test")


@pytest.mark.parametrize("name", [name for name, row in FUNCTIONS.items() if not row.definition])
def test_a_function_is_within_a_few_roundings_of_numpy(name):
    function = FUNCTIONS[name]
    builder = Builder()
    result = builder.compute(applied(builder, function, builder.add(RawInput(0)), EVERYTHING), "result")
    port = Port("x", "", Span(0, 1), Span(0, 1), 0, 0, 1)
    program = FloatProgram((port,), (port,), 0, tuple(builder.nodes), (), (result,))
    largest = 3 if function.period else 37
    sizes = 10 ** np.concatenate([np.linspace(-37, largest, 150), np.linspace(-1, 2, 250)])
    for x in np.float32([0, *sizes, *-sizes]):
        found = Step(program, [], np.float32([x])).evaluate(range(len(program.nodes)))[result]
        exact = function(np.float64(x))
        # Near its zeros, a periodic function or a logarithm is only as good as its argument's rounding.
        floor = 1 if (function.period or name == "log") and abs(x) > 0.1 else 1e-30
        assert abs(found - exact) <= 4 * 2.0**-23 * max(abs(exact), floor), x


def physical_step(x, u, library, select, divide, matrix):
    """Every kind of expression, in a library's own words."""
    flow = library("sqrt", abs(x[0] - 300)) * library("tanh", u) + divide(library("sin", 9 * u), x[1] - 1)
    heat = library("exp", -divide(600, x[0])) + library("log", x[0]) * library("atan", x[1])
    mixed = matrix([[x[1], 1], [u, x[1]]], [flow, library("cos", heat)])
    return [0.9 * x[0] + 30 + select(u, 0.5, mixed[0], -heat), 0.1 * mixed[1] + library("floor", u) / 64]


def physical_graph():
    inputs = [Signal.describe("u", np.array([-2.0, 2.0]))]
    outputs = [Signal.describe("y", np.array([250.0, 350.0]))]
    step = expressions.Step(inputs, outputs)
    state = step.state("x", [Span(200, 400), Span(-0.9, 0.9)], first=np.array([310.0, 0.0]))
    gain = step.parameter("gain", 1.0)
    step.output(0, gain * state.value[0].clip(280, 320))
    symbolic = physical_step(
        state.value,
        step.input(0),
        lambda name, value: value.apply(name),
        lambda a, b, less, otherwise: (a < b).select(less, otherwise),
        lambda a, b: a / b,
        lambda a, b: step.stack(a) @ b,
    )
    state.advance(symbolic)
    return step.finish(memory=0)


def test_expressions_match_their_formula_and_every_core_matches_the_reference():
    graph = physical_graph()
    record = random_record(graph, 100, np.random.default_rng(0))

    for compensated in (False, True):
        part = Float32Model("model", lower(graph, compensated))
        reference = Interpreter(part.program)
        x = [310.0, 0.0]
        for u in record.u.astype(np.float32):
            assert reference.step(u)[0] == pytest.approx([np.clip(x[0], 280, 320)], abs=1e-3)
            plain = physical_step(
                x,
                float(u[0]),
                lambda name, value: getattr(np, name.replace("atan", "arctan"))(value),
                lambda a, b, less, otherwise: less if a < b else otherwise,
                np.divide,
                np.matmul,
            )
            x = np.clip(plain, [200, -0.9], [400, 0.9])
    assert faults(part, record, BUNDLED_CORES) == [None] * len(BUNDLED_CORES)


def test_casadi_has_every_kind_of_expression():
    graph = physical_graph()
    step = graph_function(graph, clamps=True)
    rng = np.random.default_rng(0)
    for state, u in zip(
        rng.uniform([200, -0.9], [400, 0.9], (20, 2)), rng.uniform(-5, 5, (20, 1)), strict=True
    ):
        for ours, theirs in zip(Simulator(graph).step(state, u), step(state, u), strict=True):
            np.testing.assert_allclose(theirs.full().ravel(), ours, rtol=1e-12)
