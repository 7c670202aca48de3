"""Each operation of the integer graph against its definition, and its case in every back end."""

import math
import re
from fractions import Fraction
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import force_setattr, replace
from plant2c.emit.onnx_integer import integer_model
from plant2c.emit.scope import FileScope, FunctionScope
from plant2c.emit.source import source_files
from plant2c.emit.text import Identifiers
from plant2c.fixed import program as ops
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.proof import ProofError, node_range, prove
from plant2c.fixed.proof import Range as Words
from plant2c.graph.layers import Layer
from plant2c.graph.ops import Status
from plant2c.parts.integer import IntegerModel
from plant2c.targets.compilers import compilers_for
from plant2c.targets.cores import CORES
from plant2c.verification.compiled import compiled, drafted
from plant2c.verification.onnx_check import Session
from plants import STRICT, run

LIMIT = 2**31 - 1
PORT = ops.Port("x", "", Encoding(32, 0, 0.0), -LIMIT, LIMIT, 0)
A = 2
B = 3
"""The nodes of the two inputs, saturated."""


def saturated(node, low=-LIMIT, high=LIMIT):
    return ops.Clamp(node, ops.Watch(low, high, Status.STATE_SATURATED), name="saturated")


def program_of(*nodes, results=None, lines=()):
    """The given nodes are numbered from 4. By default the last is the output."""
    nodes = (ops.Read("u", 0), ops.Read("u", 1), saturated(0), saturated(1), *nodes)
    results = results or (len(nodes) - 1,)
    return ops.Program((PORT, PORT), (PORT,) * len(results), 0, nodes, lines, results)


def shifted(node, bits):
    return ops.Sum(0, (ops.Term(1, node),), bits, 32, name="top")


def activation(cell_bits):
    cells = tuple(ops.CELL_FORMATS[cell_bits].largest // part for part in (9, 2, 1, 5))
    return ops.Activation(ops.Lookup((ops.Axis(0, 9, 4),), cell_bits, cells), 14)


def every_operation(name=None):
    """With a name, every node asks for that one."""
    hidden = Layer(1, (0, 0), False, 0, (300, -200), (5, 7), 10)
    dense = Layer(2, (0, 0), False, 0, (11, -12, 13, 14), (-3,), 2)
    nodes = {
        4: shifted(A, 16),
        5: shifted(B, 16),
        6: ops.Past(0, 1),
        7: ops.Select(4, -1, 5, 6),
        8: ops.Divide(A, B, 32),
        9: ops.Sum(1, (ops.Term(LIMIT, A),), 0, 64),
        10: ops.Divide(9, B, 64),
        11: saturated(10),
        12: saturated(A, low=0),
        13: ops.Normalise(12, "exponent"),
        14: ops.Normalise(12, "mantissa"),
        15: ops.MatrixProduct((4, 5), (-32768, 9, 40, -50), (7, 2**19), 10, 16, activation=activation(16)),
        16: ops.Element(15, 0),
        17: ops.Element(15, 1),
        18: ops.MatrixProduct((16, 17), (3, -4), (1,), 0, 16),
        19: ops.Element(18, 0),
        20: ops.MatrixProduct((A, B), (2**30, -(2**29) - 1, 5, 77), (9, -9), 1, 32, high_word=True),
        21: ops.Element(20, 0),
        22: ops.MatrixProduct((B, 21), (2**30, -(2**30), 1, 9), (0, 2**40), 32, 32, False, activation(32)),
        23: ops.Element(22, 1),
        24: ops.Lookup((ops.Axis(14, 30, 2),), 8, (255, 3)),
        25: ops.Mean((4,), (-100, 100), (2**30, 2**29), (4, 5)),
        26: ops.Network((4, 5), (hidden, dense), 16),
        27: ops.Element(26, 0),
        28: ops.Lookup((ops.Axis(14, 30, 2),), 16, (3, 999)),
        29: ops.Read("y_measured", 0),
        30: saturated(29),
        31: ops.Feedback(7, 30),
        # These three share a matrix in C, so the table's position there is an element of an array.
        32: ops.Sum(2**20, (ops.Term(900, A), ops.Term(-50, B)), 0, 32, high_word=True),
        33: ops.Sum(2**20, (ops.Term(-70, A), ops.Term(800, B)), 0, 32, high_word=True),
        34: ops.Sum(2**20, (ops.Term(600, A), ops.Term(400, B)), 0, 32, high_word=True),
        35: ops.Lookup(
            tuple(ops.Axis(node, 21, 2) for node in (32, 33, 34)), 8, (9, 80, 7, 60, 5, 40, 3, 20)
        ),
        36: ops.Remainder(A, 12),
    }
    results = (7, 8, 11, 13, 14, 16, 19, 21, 23, 24, 25, 27, 28, 35, 36)
    named = [replace(op, name=name or type(op).__name__.lower(), note="*/") for op in nodes.values()]
    line = ops.Line(name or "past", 1, 32, -LIMIT, LIMIT, 31, 31, 0.0, 0)
    return program_of(*named, results=results, lines=(line,))


def answer(program, a, b=0):
    return Interpreter(program).step([a, b])[0][0]


words = st.sampled_from([-LIMIT, -2, -1, 0, 1, 2, LIMIT]) | st.integers(-LIMIT, LIMIT) | st.integers(-9, 9)


@given(words, words, st.sampled_from([32, 64]))
def test_a_quotient_is_the_nearest_and_a_divisor_of_zero_gives_zero(a, b, bits):
    exact = Fraction(a, b) if b else 0
    nearest = math.floor(abs(exact) + Fraction(1, 2))
    assert answer(program_of(ops.Divide(A, B, bits)), a, b) == math.copysign(nearest, exact)


@given(words)
def test_a_value_is_normalised_as_floating_point_would(a):
    fraction, exponent = math.frexp(max(a, 0))
    parts = [program_of(saturated(A, low=0), ops.Normalise(4, part)) for part in ("exponent", "mantissa")]
    assert [answer(program, a) for program in parts] == [exponent, max(2 * fraction - 1, 0) * 2**30]


@given(words, words)
def test_select_and_the_matrix_product_are_their_formulas(a, b):
    assert answer(program_of(ops.Select(A, 1, B, A)), a, b) == (b if a < 1 else a)
    product = ops.MatrixProduct((A, B), (1, 2, -3, 4), (5, 6), 3, 32)
    assert answer(program_of(product, ops.Element(4, 1)), a, b) == (6 - 3 * a + 4 * b) // 8


small_ranges = st.lists(st.integers(-9, 9), min_size=2, max_size=2).map(lambda ends: Words(*sorted(ends)))


@settings(max_examples=40)
@given(small_ranges, small_ranges)
def test_the_proved_range_of_a_quotient_is_exactly_what_it_takes(numerators, divisors):
    program = program_of(ops.Divide(A, B, 32))
    taken = [
        answer(program, a, b)
        for a in range(numerators.low, numerators.high + 1)
        for b in range(divisors.low, divisors.high + 1)
    ]
    assert node_range(ops.Divide(0, 1, 32), (), [numerators, divisors], (), 32) == (min(taken), max(taken))


@pytest.mark.parametrize(
    "nodes",
    [
        [ops.Divide(0, B, 32)],  # the most negative word, divided by -1
        [ops.Sum(0, (ops.Term(2, B),), 0, 64), ops.Divide(A, 4, 64)],
        [ops.Normalise(A, "exponent")],
        [ops.MatrixProduct((A,), (1,), (0,), 0, 16), ops.Element(4, 0)],
        [shifted(A, 16), ops.MatrixProduct((4, 4), (-32768, -32768), (0,), 9, 16), ops.Element(5, 0)],
        [ops.MatrixProduct((A,), (2,), (0,), 0, 32), ops.Element(4, 0)],
    ],
)
def test_what_could_overflow_fails_the_proof(nodes):
    with pytest.raises(ProofError):
        prove(program_of(*nodes, saturated(3 + len(nodes))))


@pytest.fixture(scope="module")
def sampler():
    """A program with every operation, vectors for it, and the reference's answers."""
    program = every_operation()
    source = source_files(program, "model", CORES["cortex-m0"])["src/model.c"]
    assert re.search(r"p2c_place_t .*sums\[", source)
    assert {type(op) for op in program.nodes} == set(get_args(ops.Op))
    part = IntegerModel("model", program)
    vectors = part.extreme_words(300, np.random.default_rng(0))
    vectors.schedule.actions[1:] &= 1
    return program, vectors, part.answers(vectors)


def _needs(core):
    programs = ("avr-gcc", "simavr") if core.architecture == "avr" else ()
    return [pytest.mark.program(name) for name in programs]


@pytest.mark.parametrize("core", [pytest.param(c, marks=_needs(c), id=c.name) for c in CORES.values()])
def test_every_operation_has_the_references_bits_in_c(sampler, core):
    program, vectors, expected = sampler
    with (
        drafted(source_files(program, "model", core)) as sources,
        compiled(IntegerModel("model", program), sources, core, compilers_for([core], ())[0]) as model,
    ):
        got = model.run(vectors)
    assert got.y.tolist() == expected.y.tolist()
    assert got.status.tolist() == expected.status.tolist()


def test_every_operation_has_the_references_bits_in_onnx(sampler):
    program, vectors, expected = sampler
    session = Session(integer_model(program, "model", {}).SerializeToString())
    assert (session.play(vectors.u, vectors.y_measured, vectors.schedule.actions & 1) == expected.y).all()


def test_every_operation_reads_back_from_its_file(sampler, tmp_path):
    path = tmp_path / "program.json"
    path.write_text(sampler[0].to_json())
    assert ops.Program.read(path) == sampler[0]


class Unknown:
    name = "unknown"
    note = ""


@pytest.mark.parametrize(
    "back_end",
    [
        prove,
        Interpreter,
        lambda program: program.size,
        lambda program: ops.operands(program.nodes[-1]),
        lambda program: source_files(program, "model", CORES["cortex-m0"]),
        lambda program: integer_model(program, "model", {}),
    ],
)
def test_an_operation_without_a_case_fails_loudly(back_end):
    program = program_of(shifted(A, 1))
    force_setattr(program, "nodes", (*program.nodes[:-1], Unknown()))
    with pytest.raises(AssertionError, match="unreachable"):
        back_end(program)


AWKWARD_NAMES = """sums[5] int status i s y y_measured NULL INT32_MAX size_t linux 2x __x p2c p2c_mul
    p2c_place model_step model_cells1 model_product1_weights model_state_t MODEL_N_INPUTS newest
    vector class θ"""


@pytest.mark.program("gcc")
def test_no_name_can_spoil_the_c(tmp_path):
    sources = []
    for number, name in enumerate([*AWKWARD_NAMES.split(), " "]):
        for path, text in source_files(every_operation(name), "model", CORES["cortex-m0"]).items():
            file = tmp_path / str(number) / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        sources.append(tmp_path / str(number) / "src/model.c")
    run("gcc", "-std=gnu99", *STRICT, "-fsyntax-only", *sources)


def test_no_identifier_of_the_template_is_handed_out_again():
    program = program_of(shifted(A, 1))
    files = source_files(program, "model", CORES["cortex-m0"])
    code = re.sub(r"/\*.*?\*/", "", files["src/model.h"] + files["src/model.c"], flags=re.DOTALL)
    scope = FunctionScope(FileScope(program, prove(program), "model", CORES["cortex-m0"]))
    taken = set(re.findall(r"\b(?:model|MODEL|p2c|P2C)_\w+", code))
    for body in re.findall(r"model_(?:advance|init_at)\([^;{]*\{.*?\n\}", code, flags=re.DOTALL):
        taken.update(re.findall(r"(?<![\w>.])(?!saturated|top)[A-Za-z]\w*", body))
    assert {"model_step", "status", "y_measured"} <= taken
    assert not taken.intersection(map(scope.claim, taken))


@given(st.lists(st.tuples(st.sampled_from(["a", "a_2", "a_b", "a b", "?"]), st.booleans())))
def test_a_function_and_its_file_never_share_an_identifier(claims):
    file = Identifiers()
    function = Identifiers(file=file)
    given_out = [(function if is_local else file).claim(text) for text, is_local in claims]
    assert len(set(given_out)) == len(given_out)
    assert all(name.isidentifier() for name in given_out)
