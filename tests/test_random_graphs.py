"""Properties of the lowering and the C, for any graph."""

import os
import re
from dataclasses import replace
from typing import get_args

import numpy as np
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plant2c.data.schedule import Action
from plant2c.emit.onnx_float import float_model
from plant2c.emit.onnx_integer import integer_model
from plant2c.emit.source import source_files
from plant2c.errors import CheckError
from plant2c.files import write_files
from plant2c.fixed import arithmetic
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import Clamp, Program, Remainder, Sum, decode, encode
from plant2c.fixed.proof import ProofError, prove
from plant2c.graph import ops
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.ranges import Ranges
from plant2c.graph.simulate import Simulator
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import BUNDLED_CORES, CORES
from plant2c.verification.check import Expected, check_sources
from plant2c.verification.compiled import drafted
from plant2c.verification.onnx_check import Session
from plants import STRICT, run
from random_graphs import any_graph, lowered, random_equations, random_graph, random_record

COMPILED_GRAPHS = int(os.environ.get("PLANT2C_RANDOM_GRAPHS", "160"))
BATCH = 40
KINDS = [*arithmetic.ALL, arithmetic.DELTA_16.refined(2), arithmetic.DELTA_16.refined(200)]
ARITHMETICS = [
    replace(variant, network_bits=max(variant.cell_bits, 16))
    for kind in KINDS
    for variant in kind.with_tables()
]

seeds = st.integers(0, 2**32)
arithmetics = st.sampled_from(ARITHMETICS)
widths = st.sampled_from([16, 32])


def lowered_if_possible(graph, kind, bits):
    try:
        return lowered(graph, kind, bits)
    except ProofError:
        raise
    except CheckError:  # terms so large that this arithmetic has no digits left
        return None


def random_program(seed, kind, bits):
    rng = np.random.default_rng(seed)
    graph = any_graph(rng)
    program = lowered_if_possible(graph, kind, bits)
    assume(program)
    return program, random_record(graph, 100, rng)


def test_the_random_graphs_have_every_operation_and_function():
    nodes = [op for seed in range(100) for op in any_graph(np.random.default_rng(seed)).nodes]
    assert set(map(type, nodes)) == set(get_args(ops.Op))
    assert {op.function.name for op in nodes if isinstance(op, ops.Apply)} == set(FUNCTIONS)


def test_the_mixed_form_of_random_graphs_has_short_and_wide_products_and_remainders():
    programs = [
        lowered_if_possible(any_graph(np.random.default_rng(seed)), KINDS[-1], 32) for seed in range(8)
    ]
    nodes = [op for program in programs if program for op in program.nodes]
    assert {bool(term.shift) for op in nodes if isinstance(op, Sum) for term in op.all_terms()} == {
        False,
        True,
    }
    assert any(isinstance(op, Remainder) for op in nodes)


@settings(max_examples=60)
@given(seeds, arithmetics, widths)
def test_what_is_proved_never_overflows_in_the_interpreter(seed, kind, bits):
    program, _ = random_program(seed, kind, bits)
    part = IntegerModel("model", program)
    answers = part.answers(part.extreme_words(150, np.random.default_rng(seed)))
    for port, words in zip(program.outputs, answers.y.T, strict=True):
        assert port.low <= words.min() and words.max() <= port.high


@settings(max_examples=60)
@given(seeds)
def test_every_node_stays_in_its_range_whenever_it_matters(seed):
    rng = np.random.default_rng(seed)
    graph = random_equations(rng)
    ranges = Ranges(graph)
    nodes = [node for node, op in enumerate(graph.nodes) if not isinstance(op, ops.MatrixProduct)]
    simulator = Simulator(replace(graph, extras=tuple(nodes)))
    spans = [graph.limits_of(line.source) for line in graph.lines for _ in range(line.depth)]
    spans += [signal.limits for signal in graph.inputs]
    for shares in rng.uniform(-0.2, 1.2, (10, len(spans))).clip(0, 1):
        given = np.array([span.low + share * span.width for span, share in zip(spans, shares, strict=True)])
        values = dict(zip(nodes, simulator.extras(*np.split(given, [graph.state_size])), strict=True))
        for node, value in values.items():
            if all(
                (values[left] < values[right]) == is_less for left, right, is_less in ranges.conditions[node]
            ):
                rounding = 1e-9 * max(abs(value), 1)
                assert ranges[node].low - rounding <= value <= ranges[node].high + rounding


def step_errors(graph, program, record):
    """For each sample, those of the outputs and of what enters each delay line, as shares of their ranges.

    Each real step starts from the integers' state, so that no error can grow. The errors of `init_at`
    come first, and then those of the steps.
    """
    reference = Interpreter(program)
    simulator = Simulator(graph)
    lines = [line for line in program.lines for _ in range(line.depth)]

    def state():
        words = reference.state[: len(lines)]
        return np.array(
            [line.offset + word * 2.0**line.exponent for line, word in zip(lines, words, strict=True)]
        )

    u_words = encode(program.inputs, record.u)
    y_words = encode(program.outputs, record.y)
    u = decode(program.inputs, u_words)
    y = decode(program.outputs, y_words)
    errors = []
    for k in range(len(record)):
        if k % 8 == 0:
            reference.init_at(u_words[k].tolist(), y_words[k].tolist())
            errors.append(
                [*np.zeros(y.shape[1]), *(state() - simulator.rest(u[k], y[k]))[graph.line_offsets]]
            )
        is_observed = k % 4 > 0
        expected_y, expected_state = simulator.step(state(), u[k], y[k] if is_observed else None)
        words, _ = reference.step(u_words[k].tolist(), y_words[k].tolist() if is_observed else None)
        y_errors = decode(program.outputs, np.array([words]))[0] - expected_y
        errors.append([*y_errors, *(state() - expected_state)[graph.line_offsets]])
    spans = [signal.limits for signal in graph.outputs] + [
        graph.limits_of(line.source) for line in graph.lines
    ]
    shares = np.abs(errors) / [span.width for span in spans]
    at_rest = np.arange(len(shares)) % 9 == 0
    return shares[at_rest], shares[~at_rest]


def worst_case(program):
    """How many times its limits the proof allows a value to be, before it is clamped."""
    ranges = prove(program)
    clamps = [op for op in program.nodes if isinstance(op, Clamp)]
    return max(ranges[op.value].peak / (op.limits.high - op.limits.low) for op in clamps)


@settings(max_examples=80)
@given(seeds, arithmetics)
def test_a_familys_integer_graph_computes_what_its_real_graph_does(seed, kind):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    assume(kind.cell_bits > 8 or not graph.table_cells)  # too coarse to show a fault
    program = lowered_if_possible(graph, kind, None)
    assume(program)
    # Digits go to the worst case of each polynomial, which for hundreds of terms is far above its range.
    assume(worst_case(program) < 2**12)
    lost_bits = 4 if program.size < 30 else 10
    if kind.high_word:
        lost_bits += 6
    allowed = 2.0 ** (lost_bits - kind.operand_bits)
    if graph.table_cells:  # random cells are steep, and each table magnifies the errors of the last
        allowed += 2.0 ** (2 - min(kind.operand_bits - 4, kind.cell_bits - 1, 24))
    if any(isinstance(op, ops.Blend) for op in graph.nodes):  # strengths have 16 bits
        allowed += 2.0**-10
    if graph.weights:  # their worst case is far above their range
        allowed += 2.0 ** (9 - min(kind.network_bits, 24))
    for errors in step_errors(graph, program, random_record(graph, 32, rng)):
        assert (errors.mean(axis=0) < allowed).all()


@settings(max_examples=120)
@given(seeds, st.sampled_from(KINDS))
def test_the_integer_graph_of_equations_computes_what_their_real_graph_does(seed, kind):
    rng = np.random.default_rng(seed)
    graph = random_equations(rng)
    program = lowered(graph, kind.with_tables()[-1])
    allowed = 2.0 ** (-11 if kind.operand_bits == 16 else -17)
    for errors in step_errors(graph, program, random_record(graph, 24, rng)):
        # Not the largest: next to a jump, rounding may take the other side.
        assert (np.quantile(errors, 0.6, axis=0, method="lower") < allowed).all()


@settings(max_examples=30)
@given(seeds, arithmetics, widths)
def test_a_program_reads_back_as_it_was_written(tmp_path_factory, seed, kind, bits):
    program, _ = random_program(seed, kind, bits)
    path = tmp_path_factory.mktemp("program") / "program.json"
    path.write_text(program.to_json())
    assert Program.read(path) == program


@settings(max_examples=50)
@given(seeds, arithmetics, widths)
def test_the_integer_onnx_has_the_references_bits(seed, kind, bits):
    program, _ = random_program(seed, kind, bits)
    part = IntegerModel("model", program)
    vectors = part.extreme_words(100, np.random.default_rng(seed))
    vectors.schedule.actions[1:] &= 1
    session = Session(integer_model(program, "model", {}).SerializeToString())
    assert (
        session.play(vectors.u, vectors.y_measured, vectors.schedule.actions & 1) == part.answers(vectors).y
    ).all()


@settings(max_examples=60)
@given(seeds)
def test_the_float_onnx_computes_what_the_real_graph_does(seed):
    rng = np.random.default_rng(seed)
    graph = any_graph(rng)
    record = random_record(graph, 30, rng)
    simulator = Simulator(graph)
    session = onnxruntime.InferenceSession(float_model(graph, "model", {}).SerializeToString())
    spans = [graph.limits_of(line.source) for line in graph.lines for _ in range(line.depth)]
    states = np.float32(
        [
            [rng.uniform(span.low, span.high) / 2 + (span.low + span.high) / 4 for span in spans]
            for _ in record.u
        ]
    )
    u = np.float32(record.u)
    y = np.float32(record.y)
    observed = np.arange(len(record)) % 2 == 0
    got = session.run(None, {"u": u, "state": states, "y_measured": y, "use_measured": observed})
    expected = [
        np.concatenate(simulator.step(states[k], u[k], y[k] if observed[k] else None))
        for k in range(len(record))
    ]
    widths = [signal.limits.width for signal in graph.outputs] + [span.width for span in spans]
    assert (np.quantile(np.abs(np.hstack(got) - expected), 0.8, axis=0) < 1e-3 * np.array(widths)).all()


@settings(max_examples=8)
@given(seeds, arithmetics, widths, st.sampled_from(list(BUNDLED_CORES)))
def test_the_c_matches_the_reference_on_every_core(seed, kind, bits, core):
    program, record = random_program(seed, kind, bits)
    part = IntegerModel("model", program)
    suite = [vectors.first(400) for vectors in part.standard_vectors(record)]
    with drafted(source_files(program, "model", core)) as sources:
        results = check_sources(Expected(part, suite), sources, BUNDLED_CORES)
    assert [(result.fault, result.matched > 800) for result in results] == [(None, True)] * len(BUNDLED_CORES)


CHECK = """
#include "NAME/src/NAME.h"
static void check_NAME(void)
{
    static const NAME_signal_t rows[][WIDTH] = {ROWS};
    static const unsigned actions[] = {ACTIONS};
    static const unsigned statuses[] = {STATUSES};
    NAME_state_t state;
    for (size_t k = 0u; k < sizeof actions / sizeof actions[0]; k++) {
        const NAME_signal_t *u = rows[k], *measured = &u[INPUTS], *expected = &measured[OUTPUTS];
        NAME_signal_t y[OUTPUTS];
        if (actions[k] & RESET) NAME_init(&state);
        if (actions[k] & REST) NAME_init_at(&state, u, measured);
        unsigned status =
            (actions[k] & OBSERVE) ? NAME_observe(&state, u, measured, y) : NAME_step(&state, u, y);
        if (status != statuses[k] || memcmp(y, expected, sizeof y)) printf("NAME differs at %zu\\n", k);
    }
    puts("played");
}
"""


def checking_function(part, rng):
    """C that plays extreme words, and compares the answers with the reference's."""
    vectors = part.extreme_words(40, rng)
    answers = part.answers(vectors)
    rows = np.hstack([vectors.u, vectors.y_measured, answers.y])
    fields = {
        "NAME": part.name,
        "WIDTH": rows.shape[1],
        "INPUTS": vectors.u.shape[1],
        "OUTPUTS": answers.y.shape[1],
        "ROWS": ", ".join("{" + ", ".join(map(str, row)) + "}" for row in rows),
        "ACTIONS": ", ".join(map(str, vectors.schedule.actions)),
        "STATUSES": ", ".join(map(str, answers.status)),
    } | {action.name: f"{action.value}u" for action in Action}
    return re.sub("|".join(fields), lambda found: str(fields[found[0]]), CHECK)


@pytest.mark.program("gcc")
@pytest.mark.program("clang")
@pytest.mark.parametrize("first", range(0, COMPILED_GRAPHS, BATCH))
def test_the_c_is_clean_under_warnings_and_sanitizers(tmp_path, first):
    """Each batch is one program, since linking the sanitizers costs more than compiling a model."""
    checks = {}
    for seed in range(first, first + BATCH):
        rng = np.random.default_rng(seed)
        program = lowered_if_possible(any_graph(rng), rng.choice(ARITHMETICS), int(rng.choice([16, 32])))
        if program:
            name = f"graph{seed}"
            files = source_files(program, name, rng.choice(list(CORES.values())))
            write_files({tmp_path / name / path: text.encode() for path, text in files.items()})
            checks[name] = checking_function(IntegerModel(name, program), rng)
    calls = "".join(f"check_{name}();" for name in checks)
    main = tmp_path / "main.c"
    main.write_text(
        f"#include <stdio.h>\n#include <string.h>\n{''.join(checks.values())}int main(void) {{{calls}}}\n"
    )
    compiler = ["gcc", "clang"][first // BATCH % 2]
    variant = ["-DP2C_PORTABLE", "-DP2C_NO_LONG_MULTIPLY"][first // (2 * BATCH) % 2]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [tmp_path / name / f"src/{name}.c" for name in checks]
    run(compiler, "-std=c99", *STRICT, *sanitizers, variant, main, *sources, "-o", tmp_path / "test")
    assert run(tmp_path / "test", env={"ASAN_OPTIONS": "detect_leaks=0"}).split() == ["played"] * len(checks)
    assert len(checks) > 0.8 * BATCH
