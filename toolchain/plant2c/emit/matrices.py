"""Matrices in C: constant weights that a loop reads, so that more weights grow only the tables."""

from collections.abc import Container, Mapping

from plant2c.emit.lookups import declare_cells, place_of
from plant2c.emit.scope import TYPES, Array, FunctionScope, Local, word_bits
from plant2c.emit.text import Statement, listed
from plant2c.fixed.program import Activation, Element, MatrixProduct, Op, Sum

_FEWEST_TERMS = 6  # fewer take less flash as straight-line code
_LEAST_DENSITY = 0.7  # a zero in a matrix costs as much as any other weight
_MOST_PER_LINE = 12


def product_statements(scope: FunctionScope, node: int, op: MatrixProduct, name: str) -> list[Statement]:
    """They leave the results in the array `name`."""
    file = scope.file
    file.headers.add("dot")
    rows = len(op.biases)
    columns = len(op.operands)
    stem = file.declare(
        "product",
        f"{rows} rows of {columns} weights, and a bias for each row.",
        Array("_weights", f"int{op.bits}_t", op.weights, min(columns, 8)),
        Array("_biases", TYPES[op.accumulator], op.biases, 8 if op.accumulator == 32 else 4),
    )
    vector, lines = _operand_array(scope, op, name)
    result_bits = word_bits(file.ranges[node])
    scope.values[node] = Local(name, result_bits)

    total = scope.claim(f"{name}_sum")
    dot = "p2c_dot_high" if op.high_word else f"p2c_dot{op.bits}"
    body = [
        f"const {TYPES[op.accumulator]} {total} =",
        f"    {dot}({stem}_biases[i], &{stem}_weights[{columns}u * i], {vector}, {columns}u);",
    ]
    result = Local(f"{total} >> {op.shift}" if op.shift else total, op.accumulator)
    if op.activation:
        result = _activated(scope, op.activation, result, name, body)
    stored = result.text if result.bits == result_bits else result.as_type(result_bits, f"int{result_bits}_t")
    body.append(f"{name}[i] = {stored};")
    lines += [
        f"int{result_bits}_t {name}[{rows}];",
        f"for (size_t i = 0u; i < {rows}u; i++) {{",
        *(f"    {line}" for line in body),
        "}",
    ]
    return list(map(Statement, lines))


def _operand_array(scope: FunctionScope, op: MatrixProduct, name: str) -> tuple[str, list[str]]:
    """Its name, and the lines that define it. The results of an earlier product may serve as they are."""
    nodes = scope.file.program.nodes
    first = nodes[op.operands[0]]
    if isinstance(first, Element) and isinstance(nodes[first.vector], MatrixProduct):
        in_order = all(
            isinstance(element := nodes[operand], Element)
            and (element.vector, element.index) == (first.vector, index)
            for index, operand in enumerate(op.operands)
        )
        if in_order and scope.values[first.vector].bits == op.bits:
            return scope.values[first.vector].text, []
    vector = scope.claim(f"{name}_operands")
    word = f"int{op.bits}_t"
    if op.bits == 16:
        words = [scope.values[node].as_type(16, word) for node in op.operands]
    else:
        words = [scope.int32(node) for node in op.operands]
    return vector, listed(f"const {word} {vector}", words)


def _activated(scope: FunctionScope, activation: Activation, row: Local, name: str, body: list[str]) -> Local:
    """The row after its table, whose statements are added to the loop's body."""
    table = activation.table
    last = table.axes[0].last_position
    cells = declare_cells(scope.file, table)
    position = scope.claim(f"{name}_knots")
    place = scope.claim(f"{name}_at")
    body += [
        f"int32_t {position} = {row.narrowed_to(32)};",
        f"if (({position} < 0) || ({position} > {last})) {{",
        f"    {position} = ({position} < 0) ? 0 : {last};",
        "}",
        f"const p2c_place_t {place} = {place_of(position, table.axes[0], table)};",
    ]
    height = f"p2c_pair{table.cell_bits}(&{cells}[{place}.knot], {place}.fraction)"
    return Local(f"{height} >> {activation.shift}" if activation.shift else height, 32)


def rows_with(first: int, pending: Mapping[int, Op], known: Container[int]) -> dict[int, Sum]:
    """The sums of high words that read much the same operands as the first, and so can share its matrix.

    Empty if they are too few.
    """
    rows: dict[int, Sum] = {}
    for node, op in pending.items():
        if not isinstance(op, Sum) or not op.high_word or op.shift:
            continue
        columns = {term.node for term in op.terms if isinstance(term.weight, int) and term.node in known}
        others = {term.node for term in rows.get(first, op).terms}
        is_dense = len(columns & others) >= _LEAST_DENSITY * len(columns | others)
        if len(columns) == len(op.terms) and is_dense:
            rows[node] = op
    terms = sum(len(op.terms) for op in rows.values())
    return rows if first in rows and terms >= _FEWEST_TERMS else {}


def rows_statements(scope: FunctionScope, rows: Mapping[int, Sum]) -> list[Statement]:
    """They compute the sums that `rows_with` found, with the same bits as one by one."""
    scope.file.headers.add("matrix")
    columns = sorted({term.node for op in rows.values() for term in op.terms})
    numbers = []
    for op in rows.values():
        weights = {term.node: term.weight for term in op.terms if isinstance(term.weight, int)}
        numbers += [op.bias, *(weights.get(node, 0) for node in columns)]
    matrix = scope.file.declare(
        "matrix",
        f"Each row is a bias and {len(columns)} weights.",
        Array("", "int32_t", tuple(numbers), min(len(columns) + 1, _MOST_PER_LINE)),
    )
    vector = scope.claim("vector")
    sums = scope.claim("sums")
    for place, node in enumerate(rows):
        scope.values[node] = Local(f"{sums}[{place}]", 32)
    lines = [
        *listed(f"const int32_t {vector}", [scope.int32(node) for node in columns]),
        f"int32_t {sums}[{len(rows)}];",
        f"p2c_matrix({matrix}, {len(rows)}u, {vector}, {len(columns)}u, {sums});",
    ]
    return list(map(Statement, lines))
