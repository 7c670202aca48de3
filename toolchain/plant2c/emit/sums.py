"""Sums in C: as straight-line code, or as tables that a loop reads. The bits are the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plant2c.emit.scope import TYPES, FileScope, FunctionScope, Local, word_bits
from plant2c.emit.text import Statement, listed, literal
from plant2c.errors import CheckError
from plant2c.fixed.program import Program, Sum, Term, operands
from plant2c.fixed.proof import Range, sum_range
from plant2c.targets.cores import Core

# Operations in a step, at which straight-line code passes about 1.5 kB.
_MOST_STRAIGHT_OPERATIONS = 160
_MOST_STRAIGHT_SLOW_OPERATIONS = 64
_MOST_PRODUCTS_OF_WIDE_SUMS = 100

_ARRAYS = ("_brackets", "_weights", "_positions")


def _has_wide_product(op: Sum) -> bool:
    return any(term.shift for term in op.all_terms())


def require_short_wide_sums(program: Program) -> None:
    """Sums with a wide product are always straight-line code, so long ones would take too much flash."""
    sums = [op for op in program.nodes if isinstance(op, Sum) and _has_wide_product(op)]
    if sum(len(operands(op)) for op in sums) > _MOST_PRODUCTS_OF_WIDE_SUMS:
        raise CheckError("its sums with 32 x 16 products would take too much flash")


def suits_a_loop(op: Sum, program_size: int, core: Core) -> bool:
    """Whether the step is too large for straight-line code. Tables take half the flash, and are slower."""
    if _has_wide_product(op):  # the loop has none
        return False
    slow_products = (op.high_word or op.accumulator == 64) and not core.long_multiply
    return program_size > (_MOST_STRAIGHT_SLOW_OPERATIONS if slow_products else _MOST_STRAIGHT_OPERATIONS)


class StraightLine:
    def __init__(self, scope: FunctionScope) -> None:
        self._scope = scope
        self._locals = scope.values
        self._ranges = scope.file.ranges
        self._brackets = 0

    def define(self, op: Sum, name: str) -> tuple[list[Statement], Local]:
        if not (op.terms or op.bias_note or op.shift):
            return [], Local(literal(op.bias), word_bits(Range(op.bias, op.bias)))
        if op.high_word or op.bias_note or any(term.note or term.shift for term in op.terms):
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
        if (op.bias, [term.weight for term in op.terms]) == (0, [1]):
            operand = self._locals[op.terms[0].node]
            if op.shift < operand.bits:  # it needs no wider type
                return Local(self._shifted(operand.text, op.shift, operand.bits), operand.bits)

        parts = []
        for term in op.terms:
            sign, product = self._signed_product(op, term)
            widened = self._locals[term.node].as_type(op.accumulator)
            parts += [sign, widened if term.weight in (1, -1) else product]
        if op.bias or not parts:
            parts += ["-" if op.bias < 0 else "+", str(abs(op.bias))]
        text = " ".join(parts[1:]) if parts[0] == "+" else "-" + " ".join(parts[1:])
        if len(parts) > 2 and op.shift:
            text = f"({text})"
        return Local(self._shifted(text, op.shift, op.accumulator), op.accumulator)

    def _shifted(self, text: str, shift: int, bits: int) -> str:
        if self._scope.file.core.architecture == "avr" and bits == 32 and shift > 8 and shift % 8:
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
            note = term.note
            weight = None
            if isinstance(term.weight, Sum):
                self._brackets += 1
                inner = self._scope.claim(f"b{self._brackets}")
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
            elif term.shift:
                self._scope.file.headers.add("wide")
                product = f"p2c_mul_wide({weight or term.weight}, {operand}, {term.shift}u)"
                yield Statement(f"{name} += {product};", note)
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


class HornerTable:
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


class HornerTables:
    """All of those in one C file, by the loop that reads them."""

    def __init__(self, file: FileScope) -> None:
        self._file = file
        self.by_reader: dict[TableReader, tuple[str, list[HornerTable]]] = {}

    def define(self, scope: FunctionScope, op: Sum, name: str) -> list[Statement]:
        identifiers = self._file.identifiers
        table = HornerTable(op, identifiers.claim(op.name, _ARRAYS), self._file.ranges)
        if table.reader not in self.by_reader:
            self.by_reader[table.reader] = identifiers.claim(f"{self._file.prefix}_horner"), []
        function, tables = self.by_reader[table.reader]
        tables.append(table)

        bits = table.reader.operand_bits
        vector = scope.claim(f"{name}_operands")
        words = [scope.values[node].narrowed_to(bits) for node in table.operands]
        arrays = ", ".join(table.name + ending for ending in _ARRAYS)
        lines = [
            *listed(f"const int{bits}_t {vector}", words),
            f"const {TYPES[op.accumulator]} {name} =",
            f"    {function}({arrays}, {vector});",
        ]
        return list(map(Statement, lines))
