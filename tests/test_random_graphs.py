"""Properties of the lowering and the C, for any graph."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plant2c.data.schedule import Schedule
from plant2c.emit.onnx_float import float_model
from plant2c.emit.onnx_integer import integer_model
from plant2c.emit.selftest import selftest_files
from plant2c.emit.source import source_files
from plant2c.emit.vectors import Vectors
from plant2c.errors import CheckError
from plant2c.fixed import arithmetic
from plant2c.fixed.program import Program, decode
from plant2c.fixed.proof import ProofError
from plant2c.graph.ops import Blend
from plant2c.graph.simulate import Simulator
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import BUNDLED_CORES, CORES
from plant2c.verification.check import Expected, check_sources
from plant2c.verification.compiled import drafted
from plant2c.verification.onnx_check import Session
from plants import STRICT, run
from random_graphs import lowered, random_graph, random_record

seeds = st.integers(0, 2**32)
arithmetics = st.sampled_from(
    [
        replace(variant, network_bits=max(variant.cell_bits, 16))
        for kind in arithmetic.ALL
        for variant in kind.with_tables()
    ]
)
widths = st.sampled_from([16, 32])


def random_program(seed, kind, bits):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    try:
        return lowered(graph, kind, bits), random_record(graph, 100, rng)
    except ProofError:
        raise
    except CheckError:  # terms so large that this arithmetic has no digits left
        assume(False)


@settings(max_examples=150)
@given(seeds, arithmetics, widths)
def test_what_is_proved_never_overflows_in_the_interpreter(seed, kind, bits):
    program, _ = random_program(seed, kind, bits)
    part = IntegerModel("model", program)
    answers = part.answers(part.extreme_words(150, np.random.default_rng(seed)))
    for port, words in zip(program.outputs, answers.y.T, strict=True):
        assert port.low <= words.min() and words.max() <= port.high


@settings(max_examples=80)
@given(seeds, arithmetics)
def test_the_integer_graph_computes_what_the_real_graph_does(seed, kind):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    assume(kind.cell_bits > 8 or not graph.table_cells)  # too coarse to show a fault
    assume(not any(graph.symbol_of(line.source) == "x" for line in graph.lines))  # its errors may grow
    program, record = random_program(seed, kind, None)
    schedule = Schedule.of(record, 1, ahead=1)
    words = IntegerModel("model", program).answers(Vectors.of(program, record, schedule)).y[schedule.scored]
    errors = np.abs(decode(program.outputs, words) - Simulator(graph).run(record, schedule).y).mean(axis=0)
    # Digits go to the worst case of each polynomial, which for hundreds of terms is far above its range.
    lost = 2 ** ((4 if program.size < 30 else 10) + 6 * kind.high_word)
    allowed = np.array([lost * port.encoding.scale for port in program.outputs])
    if graph.table_cells:  # random cells are steep, and each table magnifies the errors of the last
        digits = min(kind.operand_bits - 4, kind.cell_bits - 1, 24)
        allowed += [signal.training.width * 2.0 ** (3 - digits) for signal in graph.outputs]
    if any(isinstance(op, Blend) for op in graph.nodes):  # strengths have 16 bits
        allowed += [signal.training.width * 2.0**-9 for signal in graph.outputs]
    if graph.weights:  # their worst case is far above their range
        allowed += [
            signal.training.width * 2.0 ** (10 - min(kind.network_bits, 24)) for signal in graph.outputs
        ]
    assert (errors < allowed).all()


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


@settings(max_examples=50)
@given(seeds)
def test_the_float_onnx_computes_what_the_real_graph_does(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    assume(not any(graph.symbol_of(line.source) == "x" for line in graph.lines))  # its errors may grow
    record, session = (
        random_record(graph, 50, rng),
        Session(float_model(graph, "model", {}).SerializeToString()),
    )
    errors = (
        session.play(record.u, record.y, np.ones(50))
        - Simulator(graph).run(record, Schedule.of(record, 0, 1)).y
    )
    assert (np.abs(errors).mean(axis=0) < [2e-3 * signal.training.width for signal in graph.outputs]).all()


@settings(max_examples=12)
@given(seeds, arithmetics, widths, st.sampled_from(list(BUNDLED_CORES)))
def test_the_c_matches_the_reference_on_every_core(seed, kind, bits, core):
    program, record = random_program(seed, kind, bits)
    part = IntegerModel("model", program)
    suite = [vectors.first(400) for vectors in part.standard_vectors(record)]
    with drafted(source_files(program, "model", core)) as sources:
        results = check_sources(Expected(part, suite), sources, BUNDLED_CORES)
    assert [(result.fault, result.matched > 800) for result in results] == [(None, True)] * len(BUNDLED_CORES)


@pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=pytest.mark.program(name)) for name in ("gcc", "clang")]
)
@settings(max_examples=25)
@given(seeds, arithmetics, widths, st.sampled_from(["-DP2C_PORTABLE", "-DP2C_NO_LONG_MULTIPLY"]))
def test_the_c_is_clean_under_warnings_and_sanitizers(compiler, seed, kind, bits, variant):
    program, record = random_program(seed, kind, bits)
    files = source_files(program, "model", CORES["cortex-m0"]) | selftest_files(
        program, "model", record, True
    )
    with drafted(files) as sources:
        folder = sources[0].parent
        sanitizers = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        run(
            compiler,
            "-std=c99",
            *STRICT,
            *sanitizers,
            variant,
            f"-I{folder}",
            *sources,
            "-o",
            folder / "test",
        )
        assert "every vector matches" in run(folder / "test", env={"ASAN_OPTIONS": "detect_leaks=0"})
