"""The proof, the interpreter and the C, on programs small enough to work by hand."""

import numpy as np
import pytest
from msgspec.structs import replace
from plant2c.data.schedule import Action, Schedule
from plant2c.emit.source import source_files
from plant2c.emit.vectors import Vectors
from plant2c.errors import CheckError
from plant2c.fixed import arithmetic
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import Clamp, Port, Program, Read, Sum, Term, Watch
from plant2c.fixed.proof import ProofError, Range, prove, sum_range
from plant2c.graph.ops import Status
from plant2c.parts.integer import IntegerModel
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import CORES
from plant2c.verification.compiled import compiled, drafted
from random_graphs import lowered


def program_of(op, bits=16):
    """y = the sum, of u[0] and u[1], saturated."""
    limit = 2 ** (bits - 1) - 1
    port = Port("x", "", Encoding(bits, 0, 0.0), -limit, limit, 0)
    held = Clamp(2, Watch(-limit, limit, Status.OUTPUT_SATURATED), name="held")
    return Program(
        (port, port), (port,), 0, (Read("u", 0), Read("u", 1), replace(op, name="total"), held), (), (3,)
    )


def program_reaching_the_lowest(op, bits=16):
    """Likewise, of nodes 4 and 5. They are the inputs less 1, since the lowest word itself means missing."""
    plain = program_of(Sum(0, (), 0, 32), bits)
    word = Watch(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0)
    nodes = (
        *plain.nodes[:2],
        *(Sum(-1, (Term(1, read),), 0, 64, name="less") for read in (0, 1)),
        *(Clamp(node, word, name="operand") for node in (2, 3)),
        replace(op, name="total"),
        replace(plain.nodes[3], value=6),
    )
    return replace(plain, nodes=nodes, results=(7,))


def everywhere(program, rows):
    """The outputs, which the reference and every 32-bit core must agree on."""
    schedule = Schedule(np.full(len(rows), Action.RESET, dtype=np.uint8), np.ones(len(rows), dtype=bool))
    vectors = Vectors("rows", np.array(rows), np.zeros((len(rows), 1), dtype=int), schedule)
    part = IntegerModel("model", program)
    expected = part.answers(vectors)
    with drafted(source_files(program, "model", CORES["cortex-m0"])) as sources:
        for core in (core for core in CORES.values() if core.architecture != "avr"):
            with compiled(part, sources, core, bundled_compiler()) as model:
                got = model.run(vectors)
                assert (got.y.tolist(), got.status.tolist()) == (
                    expected.y.tolist(),
                    expected.status.tolist(),
                )
    return expected.y[:, 0].tolist()


def test_two_most_negative_products_need_a_wide_accumulator():
    terms = (Term(-32768, 4), Term(-32768, 5))
    assert everywhere(program_reaching_the_lowest(Sum(0, terms, 17, 64)), [[-32767, -32767]]) == [2**31 >> 17]
    narrow = program_reaching_the_lowest(Sum(0, terms, 17, 32))
    with pytest.raises(ProofError, match="needs 33 bits"):
        prove(narrow)
    with pytest.raises(CheckError, match="overflows"):
        Interpreter(narrow).step([-32767, -32767])


def test_ties_round_upwards_whatever_the_sign():
    halves = [-5, -3, -1, 1, 3, 5]
    program = program_of(Sum(2, (Term(1, 0),), 2, 32))
    assert everywhere(program, [[2 * half, 0] for half in halves] + [[-24576, 0]]) == [
        -2,
        -1,
        0,
        1,
        2,
        3,
        -6144,
    ]
    assert Encoding(16, 0, 0.0).encode(np.array(halves) / 2).tolist() == [-2, -1, 0, 1, 2, 3]


def test_one_past_a_limit_gives_the_limit():
    program = program_of(Sum(0, (Term(1, 0), Term(1, 1)), 0, 32))
    assert everywhere(program, [[32767, 1], [-32767, -1], [32767, 32767]]) == [32767, -32767, 32767]
    assert [Interpreter(program).step([32767, more])[1] for more in (0, 1)] == [0, Status.OUTPUT_SATURATED]


def test_high_words_are_exact_at_the_extremes():
    words = [-(2**31), -(2**31) + 1, -65537, -65536, -1, 0, 1, 65535, 65536, 0x7FFF8000, 2**31 - 2]
    rows = [[a, b] for a in words for b in words]
    product = Sum(0, (Term(Sum(0, (Term(-(2**31), 4),), 0, 32, True), 5),), 0, 32, True)
    found = everywhere(program_reaching_the_lowest(product, 32), np.array(rows) + 1)
    assert found == [(-(2**31) * a >> 32) * b >> 32 for a, b in rows]


def narrowed(op):
    terms = [
        replace(term, weight=narrowed(term.weight)) if isinstance(term.weight, Sum) else term
        for term in op.terms
    ]
    return replace(op, terms=tuple(terms), accumulator=32, shift=min(op.shift, 31))


def test_narrowing_any_accumulator_fails_the_proof(n_model):
    program = lowered(n_model.fitted_.graph(), arithmetic.DELTA_32)
    wide = [node for node, op in enumerate(program.nodes) if isinstance(op, Sum) and op.accumulator == 64]
    assert len(wide) > 5
    for node in wide:
        nodes = (*program.nodes[:node], narrowed(program.nodes[node]), *program.nodes[node + 1 :])
        with pytest.raises(ProofError):
            prove(replace(program, nodes=nodes))


@pytest.mark.parametrize("change", [{"bits": 16}, {"high": 1000}, {"high": 2**31 - 1, "low": -(2**31)}])
def test_the_induction_needs_the_right_range_of_the_state(n_model, change):
    program = lowered(n_model.fitted_.graph(), arithmetic.DELTA_16)
    lines = [replace(line, **change) if line.name == "y_past" else line for line in program.lines]
    with pytest.raises(ProofError):
        prove(replace(program, lines=tuple(lines)))


def test_no_range_may_hold_the_word_for_a_missing_signal():
    program = program_of(Sum(0, (Term(1, 0),), 0, 32))
    with pytest.raises(ProofError, match="missing signal"):
        prove(replace(program, outputs=(replace(program.outputs[0], low=-32768),)))


def test_each_half_of_a_wide_product_must_fit():
    wide = Sum(0, (Term(2**20, 0, shift=16),), 0, 32)
    assert sum_range(wide, [Range.of_word(16)]) == (-(2**19), 2**19 - 16)
    with pytest.raises(ProofError, match="half of a wide product"):
        sum_range(wide, [Range.of_word(17)])
