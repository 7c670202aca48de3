"""Sums in C: as straight-line code, or as tables that a loop reads. The bits are the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from plant2c.emit.text import Names, Statement
from plant2c.fixed.program import Sum, Term
from plant2c.fixed.proof import Range, sum_range
from plant2c.targets.cores import Core

TYPES = {16: "p2c_fast16_t", 32: "int32_t", 64: "int64_t"}


@dataclass(frozen=True)
class Local:
    """An expression, and the width of its type."""

    text: str
    bits: int

    def as_type(self, bits: int, name: str | None = None) -> str:
        if bits == self.bits and name is None:
            return self.text
        return f"({name or TYPES[bits]}){f'({self.text})' if ' ' in self.text else self.text}"

    def narrowed_to(self, bits: int) -> str:
        return self.as_type(bits) if self.bits > bits else self.text


def word_bits(values: Range) -> int:
    return next(bits for bits in TYPES if values.bits <= bits)


def suits_a_loop(op: Sum, program_size: int, core: Core) -> bool:
    """Whether the step as straight-line code would pass about 1.5 kB.

    Tables take half that, and are slower.
    """
    slow_products = (op.high_word or op.accumulator == 64) and not core.long_multiply
    return program_size > (64 if slow_products else 160)


class StraightLine:
    def __init__(
        self, locals_: Mapping[int, Local], ranges: Sequence[Range], names: Names, core: Core
    ) -> None:
        self._locals, self._ranges, self._names, self._core = locals_, ranges, names, core
        self._brackets = 0

    def define(self, op: Sum, name: str) -> tuple[list[Statement], Local]:
        if op.high_word or op.bias_note or any(term.note for term in op.terms):
            statements = list(self._accumulate(op, name, depth=0))
            if op.shift:
                shifted = self._shifted(name, op.shift, op.accumulator)
                statements.append(
                    Statement(f"{name} >>= {op.shift};" if ">>" in shifted else f"{name} = {shifted};")
                )
            return statements, Local(name, op.accumulator)
        bits = word_bits(sum_range(op, self._ranges))
        value = self._expression(op)
        return [Statement(f"const {TYPES[bits]} {name} = {value.narrowed_to(bits)};")], Local(name, bits)

    def _expression(self, op: Sum) -> Local:
        """A sum that needs no commentary, such as a change of scale."""
        parts, bits = [], int(op.accumulator)
        if (op.bias, [term.weight for term in op.terms]) == (0, [1]) and op.shift < self._locals[
            op.terms[0].node
        ].bits:
            parts, bits = ["+", self._locals[op.terms[0].node].text], self._locals[op.terms[0].node].bits
        else:
            for term in op.terms:
                sign, product = self._signed_product(op, term)
                widened = self._locals[term.node].as_type(bits)
                parts += [sign, widened if term.weight in (1, -1) else product]
            if op.bias or not parts:
                parts += ["-" if op.bias < 0 else "+", str(abs(op.bias))]
        text = " ".join(parts[1:]) if parts[0] == "+" else "-" + " ".join(parts[1:])
        return Local(
            self._shifted(f"({text})" if len(parts) > 2 and op.shift else text, op.shift, bits), bits
        )

    def _shifted(self, text: str, shift: int, bits: int) -> str:
        if self._core.architecture == "avr" and bits == 32 and shift > 8 and shift % 8:
            return f"p2c_shift({text}, {shift}u)"
        return f"{text} >> {shift}" if shift else text

    def _accumulate(self, op: Sum, name: str, depth: int) -> Iterator[Statement]:
        """The notes, read downwards, spell the polynomial."""
        opening = "   " * (depth - 1) + "+ ( " if depth else ""
        yield Statement(
            f"{TYPES[op.accumulator]} {name} = {op.bias};",
            (opening + op.bias_note.removeprefix("+ ")).rstrip(),
        )
        for term in op.terms:
            note, weight = term.note, None
            if isinstance(term.weight, Sum):
                self._brackets += 1
                inner = self._names.claim(f"b{self._brackets}")
                yield from self._accumulate(term.weight, inner, depth + 1)
                shifted = Local(self._shifted(inner, term.weight.shift, op.accumulator), op.accumulator)
                weight = shifted.narrowed_to(
                    word_bits(sum_range(term.weight, self._ranges)) if not op.high_word else 32
                )
                note = f"  ) {note}"
            note = "   " * depth + note if note else ""
            operand = self._locals[term.node].narrowed_to(op.accumulator)
            if op.high_word:
                yield Statement(f"{name} = p2c_add_high({name}, {weight or term.weight}, {operand});", note)
            elif weight:
                yield Statement(f"{name} += {_multiply(op.accumulator)}({weight}, {operand});", note)
            else:
                sign, product = self._signed_product(op, term)
                yield Statement(f"{name} {sign}= {product};", note)

    def _signed_product(self, op: Sum, term: Term) -> tuple[str, str]:
        assert isinstance(term.weight, int)
        operand = self._locals[term.node].narrowed_to(op.accumulator)
        # Subtracting the most negative word would overflow, but then so would the product that was proved.
        if abs(term.weight) == 1:
            return "-" if term.weight < 0 else "+", operand
        is_cheap = op.accumulator == 64 or abs(term.weight).bit_count() == 1 or abs(term.weight) < 8
        return "+", f"{_multiply(op.accumulator) if is_cheap else 'p2c_scale'}({term.weight}, {operand})"


def _multiply(accumulator: int) -> str:
    return "p2c_mul64" if accumulator == 64 else "p2c_mul"


@dataclass(frozen=True)
class BracketRow:
    bias: int
    count: int
    shift: int
    depth: int
    factor: int


@dataclass(frozen=True)
class TableReader:
    """The types of the loop that adds up a table. Tables that agree in them share one loop."""

    accumulator: int
    high_word: bool
    operand_bits: int
    weight_bits: int
    position_bits: int
    narrows_brackets: bool

    def added(self, total: str, weight: str, operand: str) -> str:
        """The statement that adds one product to an accumulator."""
        if self.high_word:
            return f"{total} = p2c_add_high({total}, {weight}, {operand});"
        return f"{total} += {_multiply(self.accumulator)}({weight}, {operand});"


class Table:
    """A sum as rows: its brackets, innermost first, and the constant-weight terms of each in that order."""

    def __init__(self, op: Sum, name: str, ranges: Sequence[Range]) -> None:
        self.name = name
        self.operands = sorted({term.node for term in op.all_terms()})
        self._position = {node: position for position, node in enumerate(self.operands)}
        self.brackets: list[BracketRow] = []
        self.weights: list[int] = []
        self.positions: list[int] = []
        self._flatten(op, depth=0, factor=0)
        self.depth = max(row.depth for row in self.brackets)
        inner = (sum_range(term.weight, ranges) for term in op.all_terms() if isinstance(term.weight, Sum))
        self.reader = TableReader(
            op.accumulator,
            op.high_word,
            operand_bits=max(32, *(word_bits(ranges[node]) for node in self.operands)),
            weight_bits=word_bits(Range(min(self.weights, default=0), max(self.weights, default=0))),
            position_bits=8 if len(self.operands) <= 256 else 16,
            narrows_brackets=op.accumulator == 64 and all(values.bits <= 32 for values in inner),
        )

    def _flatten(self, op: Sum, depth: int, factor: int) -> None:
        for term in op.terms:
            if isinstance(term.weight, Sum):
                self._flatten(term.weight, depth + 1, self._position[term.node])
        plain = [(term.weight, term.node) for term in op.terms if isinstance(term.weight, int)]
        self.weights += [weight for weight, _ in plain]
        self.positions += [self._position[node] for _, node in plain]
        self.brackets.append(BracketRow(op.bias, len(plain), op.shift, depth, factor))


class Tables:
    """All the tables of one C file."""

    def __init__(self, model_name: str) -> None:
        self._stem, self._names = f"{model_name}_horner", Names()
        self.by_reader: dict[TableReader, tuple[str, list[Table]]] = {}

    def add(self, op: Sum, ranges: Sequence[Range]) -> tuple[Table, str]:
        """The table, and the name of the function that reads it."""
        table = Table(op, self._names.claim(op.name), ranges)
        if table.reader not in self.by_reader:
            self.by_reader[table.reader] = self._names.claim(self._stem), []
        function, tables = self.by_reader[table.reader]
        tables.append(table)
        return table, function
