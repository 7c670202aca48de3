"""The statements for the nodes of a float32 graph that need neither the state nor the caller's signals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from plant2c.emit.network_slopes import BackwardPass
from plant2c.emit.text import Identifiers, Statement, listed, single_literal
from plant2c.floating.program import (
    SPLINE_ROW,
    FloatProgram,
    Lookup,
    Network,
    Place,
    Shares,
    Spline,
    Sum,
    Term,
    length_of,
)
from plant2c.graph.layers import lengths

Paragraph = list[Statement]

_ROW_LENGTH = 6  # of floats in a listing, if the array's own rows are longer

_MOST_ADDED_IN_A_LINE = 3

# A table of n axes takes 2**n - 1 statements. With more axes than this it takes a loop.
_MOST_AXES_WRITTEN_OUT = 3


@dataclass(frozen=True)
class Array:
    name: str
    note: str
    values: list[str]
    row_length: int


class Constants:
    """The arrays of one C file, which its functions share."""

    def __init__(self, prefix: str, taken: Iterable[str], export: str | None = None) -> None:
        """`taken` are the names that the file's template gives out itself, after the prefix.

        `export` begins the names of the flags, if the prefix does not.
        """
        self.export = export or prefix
        self.prefix = prefix
        self.identifiers = Identifiers(f"{prefix}_{name}" for name in taken)
        self.arrays: dict[tuple[float, ...], Array] = {}

    def add(self, stem: str, values: Sequence[float], note: str = "", row_length: int = _ROW_LENGTH) -> str:
        """The name of an array with these values."""
        key = tuple(values)
        if key not in self.arrays:
            name = self.identifiers.claim(f"{self.prefix}_{stem}")
            if row_length > SPLINE_ROW:
                row_length = _ROW_LENGTH
            self.arrays[key] = Array(name, note, list(map(single_literal, values)), row_length)
        return self.arrays[key].name


class Arithmetic:
    def __init__(
        self, program: FloatProgram, texts: dict[int, str], names: Identifiers, constants: Constants
    ) -> None:
        """`texts` has an expression for each node that is defined so far."""
        self._nodes = program.nodes
        self._texts = texts
        self._names = names
        self._constants = constants

    def sum(self, op: Sum, name: str) -> Paragraph:
        """One statement for each term, after those of the brackets that the term needs."""
        statements: Paragraph = []
        terms = list(op.terms)
        start = single_literal(op.bias) if op.bias or not terms else self._product(terms.pop(0), statements)
        only_adds = all(term.weight in (1, -1) for term in terms)
        if len(terms) <= (_MOST_ADDED_IN_A_LINE if only_adds else 1):
            for number, term in enumerate(terms):
                start = self._added(f"({start})" if number else start, term, statements)
            return [*statements, Statement(f"const float {name} = {start};")]
        statements.append(Statement(f"float {name} = {start};"))
        for term in terms:
            if term.weight in (1, -1):
                statements.append(
                    Statement(f"{name} {'+=' if term.weight == 1 else '-='} {self._texts[term.node]};")
                )
            else:
                value = self._added(name, term, statements)
                statements.append(Statement(f"{name} = {value};"))
        return statements

    def _weight(self, term: Term, statements: Paragraph) -> str:
        if not isinstance(term.weight, Sum):
            return single_literal(term.weight)
        bracket = term.weight
        if not bracket.bias and len(bracket.terms) == 1 and bracket.terms[0].weight in (1, -1):
            return self._product(bracket.terms[0], statements)
        name = self._names.claim("bracket")
        statements += self.sum(bracket, name)
        return name

    def _product(self, term: Term, statements: Paragraph) -> str:
        operand = self._texts[term.node]
        if term.weight == 1:
            return operand
        if term.weight == -1:
            return f"-{operand}"
        return f"p2c_multiply({self._weight(term, statements)}, {operand})"

    def _added(self, total: str, term: Term, statements: Paragraph) -> str:
        operand = self._texts[term.node]
        if term.weight == 1:
            return f"{total} + {operand}"
        if term.weight == -1:
            return f"{total} - {operand}"
        return f"p2c_add_product({total}, {self._weight(term, statements)}, {operand})"

    def spline(self, op: Spline, name: str) -> Paragraph:
        stem = op.name.removesuffix("_of")
        breaks = self._constants.add(
            f"{stem}_breaks", op.breaks, f"{stem}: the ends of its pieces, and their rows"
        )
        rows = self._constants.add(f"{stem}_rows", op.rows, row_length=SPLINE_ROW // 2)
        call = f"p2c_spline({breaks}, {rows}, {len(op.breaks) - 1}u, {self._texts[op.operand]})"
        return [Statement(f"const float {name} = {call};")]

    def lookup(self, op: Lookup, name: str) -> Paragraph:
        places = [self._texts[node] for node in op.places]
        shape = [axis.knots for node in op.places if isinstance(axis := self._nodes[node], Place)]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        note = f"{op.note}: {' by '.join(map(str, shape))} cells"
        if len(shape) > 1:
            note += ", with the last axis along the rows"
        cells = self._constants.add(f"{op.name}_cells", op.cells, note, shape[-1])

        if len(shape) > _MOST_AXES_WRITTEN_OUT:
            stride_list = self._names.claim(f"{name}_strides")
            place_list = self._names.claim(f"{name}_places")
            lines = [
                *listed(f"const size_t {stride_list}", [f"{stride}u" for stride in strides]),
                *listed(f"const p2c_float_place_t *const {place_list}", [f"&{place}" for place in places]),
                f"const float {name} = p2c_interpolate({cells}, {stride_list}, {place_list}, {len(shape)}u);",
            ]
            return list(map(Statement, lines))

        steps = [f"({place}.knot * {stride}u)" for place, stride in zip(places[:-1], strides, strict=False)]
        corner = self._names.claim(f"{name}_corner")
        index = " + ".join([*steps, f"{places[-1]}.knot"])
        statements = [Statement(f"const P2C_ROM float *{corner} = &{cells}[{index}];")]

        def height(axis: int, offset: int, wanted: str) -> str:
            if axis == len(shape):
                return f"{corner}[{offset}]"
            lower = height(axis + 1, offset, f"{wanted}_lo")
            upper = height(axis + 1, offset + strides[axis], f"{wanted}_hi")
            local = self._names.claim(wanted) if axis else name
            between = f"p2c_lerp({lower}, {upper}, {places[axis]}.fraction)"
            statements.append(Statement(f"const float {local} = {between};"))
            return local

        height(0, 0, name)
        return statements

    def shares(self, op: Shares, name: str) -> Paragraph:
        count = len(op.premises)
        note = "A row for each rule, and a column for each premise. A gain is the inverse of a width."
        centres = self._constants.add("centres", op.centres, note, count)
        gains = self._constants.add("gains", op.gains, row_length=count)
        premises = self._names.claim("premises")
        lines = [
            *listed(f"const float {premises}", [self._texts[node] for node in op.premises]),
            f"float {name}[{op.rules}];",
            f"p2c_share_out({centres}, {gains}, {op.rules}u, {premises}, {count}u, {name});",
        ]
        return list(map(Statement, lines))

    def network(self, op: Network, name: str) -> Paragraph:
        *hidden, dense = op.layers
        given = self._names.claim(f"{name}_in")
        values = [self._texts[node] for node in op.operands]
        before, after = (["0.0f"] * (zeros * op.layers[0].width) for zeros in op.layers[0].padding)
        lines = listed(f"const float {given}", [*before, *values, *after])

        sizes = lengths(op.layers, len(op.operands)) if hidden else []
        backward = BackwardPass(op.layers, len(op.operands), self._names.claim) if op.with_slopes else None
        hidden_weights = []
        for number, (layer, size) in enumerate(zip(hidden, sizes, strict=False), start=1):
            sums = len(layer.biases)
            kind = "complex" if layer.is_complex else "real"
            note = f"Layer {number}: {kind} filters, each with {layer.kernel} places of {layer.width} numbers"
            weights = self._constants.add(f"layer{number}_weights", layer.weights, note)
            hidden_weights.append(weights)
            biases = self._constants.add(f"layer{number}_biases", layer.biases)
            # The activations lie between the zeros that pad the next layer's input.
            front, back = (zeros * sums for zeros in op.layers[number].padding)
            end = front + size.kept * sums
            made = self._names.claim(f"layer{number}")
            shape = self._names.claim(f"{made}_shape")
            first = f"&{made}[{front}]" if front else made
            convolve = "p2c_float_convolve_complex" if layer.is_complex else "p2c_float_convolve"
            lines += [
                "",
                f"const p2c_layer_t {shape} = {{{size.summed}u, {layer.width}u, {layer.taps}u, {sums}u}};",
                f"float {made}[{max(front + size.summed * sums, end + back)}];",
                f"{convolve}({weights}, {biases}, &{shape}, {given}, {first});",
            ]
            if backward:
                lines += backward.noting(number - 1, first)
            if layer.pooled:
                lines.append(f"p2c_float_pool(&{shape}, {layer.pooled}u, {first});")
            if front:
                lines.append(f"p2c_clear({made}, {front}u);")
            if back:
                lines.append(f"p2c_clear(&{made}[{end}], {back}u);")
            given = made

        rows = len(dense.biases)
        note = f"A matrix of {rows} by {dense.taps}, and a bias for each row"
        weights = self._constants.add(f"{op.name}_weights", dense.weights, note, dense.taps)
        biases = self._constants.add(f"{op.name}_biases", dense.biases)
        if hidden:
            lines.append("")
        lines += [
            f"float {name}[{length_of(op)}];",
            f"p2c_float_dense({weights}, {biases}, {rows}u, {dense.taps}u, {given}, {name});",
        ]
        if backward:
            lines += backward.lines([*hidden_weights, weights], name, "float")
        return list(map(Statement, lines))
