"""The bodies of a model's functions, as paragraphs of C statements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from plant2c.emit.lookups import CellArray, Lookups
from plant2c.emit.matrices import rows_with
from plant2c.emit.means import Means, RuleNumbers
from plant2c.emit.networks import network_statements
from plant2c.emit.state import Field, advance
from plant2c.emit.sums import TYPES, Local, StraightLine, Tables, suits_a_loop, word_bits
from plant2c.emit.text import Names, Statement, listed
from plant2c.fixed.program import (
    Clamp,
    Element,
    Feedback,
    Lookup,
    Mean,
    Network,
    Past,
    Program,
    Read,
    Sum,
    Watch,
    operands,
)
from plant2c.fixed.proof import Range
from plant2c.graph.layers import Layer
from plant2c.graph.ops import Status
from plant2c.targets.cores import Core

Paragraph = list[Statement]

_MOST_STRAIGHT_TERMS = 24


@dataclass(frozen=True)
class Source:
    """What the functions of one C file share."""

    program: Program
    ranges: Sequence[Range]
    fields: Sequence[Field]
    tables: Tables
    cell_arrays: dict[Lookup, CellArray]
    rule_arrays: dict[RuleNumbers, str]
    layer_arrays: dict[Layer[int], str]
    matrices: dict[str, list[list[int]]]
    name: str
    core: Core


class Body:
    """One function. `resting` is `init_at`, which always has a measurement and reports no status."""

    def __init__(self, source: Source, resting: bool) -> None:
        program = self._program = source.program
        self._ranges, self._fields, self._tables = source.ranges, source.fields, source.tables
        self._name, self._core, self._resting = source.name, source.core, resting
        self._names, self._size = Names(), program.size
        self._locals: dict[int, Local] = {}
        self._straight = StraightLine(self._locals, source.ranges, self._names, source.core)
        self._lookups = Lookups(self._locals, self._names, source.cell_arrays, source.name)
        self._means = Means(self._locals, self._names, source.rule_arrays, source.name)
        self._layer_arrays, self._matrices = source.layer_arrays, source.matrices
        self.reads: set[str] = set()
        """Which of the arguments u and y_measured it uses."""

        lines = program.lines
        if resting:
            self._kept = [line.rest for line in lines]
            watched = []
        else:
            self._kept = [*program.results, *(line.source for line in lines)]
            # A signal that the model does not go on to use is still checked.
            watched = [
                node for node, op in enumerate(program.nodes) if isinstance(op, Clamp) and op.limits.flag
            ]
        live = self._live = self._needed([*self._kept, *watched])
        self._used = {operand for node in live for operand in self._operands(node)} | set(self._kept)
        self.paragraphs = self._define_all(live)

    def stored(self, node: int, bits: int, type_name: str | None = None) -> str:
        """The node's value, for a word of memory."""
        local = self._locals[node]
        return local.text if local.bits <= bits != 16 else local.as_type(bits, type_name or f"int{bits}_t")

    def ending(self) -> list[Paragraph]:
        """Store the state and the outputs. They come last, so that the caller's arrays may overlap."""
        program = self._program
        entering = [self.stored(line.source, line.bits) for line in program.lines]
        results = [
            self.stored(node, program.signal_bits, f"{self._name}_signal_t") for node in program.results
        ]
        outputs = [Statement(f"y[{channel}] = {value};") for channel, value in enumerate(results)]
        return list(filter(None, [advance(self._fields, entering), outputs]))

    def _operands(self, node: int) -> list[int]:
        op = self._program.nodes[node]
        return [op.measured] if self._resting and isinstance(op, Feedback) else operands(op)

    def _needed(self, roots: Iterable[int]) -> list[int]:
        needed = set(roots)
        for node in reversed(range(len(self._program.nodes))):
            if node in needed:
                needed.update(self._operands(node))
        return sorted(needed)

    def _define_all(self, live: Sequence[int]) -> list[Paragraph]:
        nodes = self._program.nodes
        measured: dict[int, int] = {}  # the nodes that need a measurement, and its channel
        for node in () if self._resting else live:
            op = nodes[node]
            if isinstance(op, Read) and op.source == "y_measured":
                measured[node] = op.channel
            elif not isinstance(op, Feedback) and (sources := measured.keys() & operands(op)):
                measured[node] = measured[min(sources)]

        paragraphs: list[Paragraph] = []
        was_brief = False
        for node in live:
            op = nodes[node]
            if node in measured:
                if node in self._used:
                    continue
                statements = self._when_observing([n for n in self._needed([node]) if n in measured])
            elif isinstance(op, Feedback) and not self._resting:
                statements = self._feedback(
                    node, op, [n for n in self._needed([op.measured]) if n in measured]
                )
            else:
                statements = self._define(node)
            if len(statements) == 1 and was_brief:
                paragraphs[-1] += statements
            elif statements:
                paragraphs.append(statements)
                was_brief = len(statements) == 1
        return paragraphs

    def _when_observing(self, nodes: Sequence[int], last: Iterable[Statement] = ()) -> Paragraph:
        inside = [statement for node in nodes for statement in self._define(node)]
        return [
            Statement("if (y_measured != NULL) {"),
            *(s.indented() for s in (*inside, *last)),
            Statement("}"),
        ]

    def _feedback(self, node: int, op: Feedback, observed: Sequence[int]) -> Paragraph:
        name, bits = self._names.claim(op.name), word_bits(self._ranges[node])
        self._locals[node] = Local(name, bits)
        *block, end = self._when_observing(observed)
        return [
            Statement("/* Advance on the measurement if there is one, and otherwise on the prediction. */"),
            Statement(f"{TYPES[bits]} {name} = {self._locals[op.own].narrowed_to(bits)};"),
            *block,
            Statement(f"    {name} = {self._locals[op.measured].narrowed_to(bits)};"),
            end,
        ]

    def _define(self, node: int) -> Paragraph:
        op = self._program.nodes[node]
        if isinstance(op, Sum) and node in self._locals:  # a row of an earlier matrix
            return []
        if isinstance(op, Read):
            self.reads.add(op.source)
            array = "y" if self._resting and op.source == "y_measured" else op.source
            self._locals[node] = Local(f"{array}[{op.channel}]", self._program.signal_bits)
            return []
        if isinstance(op, Feedback):
            self._locals[node] = self._locals[op.measured]
            return []
        if isinstance(op, Element):
            self._locals[node] = Local(f"{self._locals[op.network].text}[{op.index}]", 32)
            return []
        name = self._names.claim(op.name)
        if isinstance(op, Network):
            self._locals[node] = Local(name, 32)
            return network_statements(op, name, self._locals, self._names, self._layer_arrays, self._name)
        if isinstance(op, Past):
            field = self._fields[op.line]
            self._locals[node] = Local(name, field.line.bits)
            return [Statement(f"const {TYPES[field.line.bits]} {name} = {field.word(op.lag)};")]
        heading = [Statement(f"/* {op.note} */")] if op.note else []
        if isinstance(op, Clamp):
            return heading + self._clamp(node, op, name)
        if isinstance(op, Lookup):
            self._locals[node] = Local(name, 32)
            return heading + self._lookups.define(op, name)
        if isinstance(op, Mean):
            self._locals[node] = Local(name, 32)
            return self._means.define(op, name)
        if suits_a_loop(op, self._size, self._core):
            pending = {other: self._program.nodes[other] for other in self._live if other not in self._locals}
            if rows := rows_with(node, pending, self._locals):
                return self._from_matrix(rows)
            if sum(1 for _ in op.all_terms()) > _MOST_STRAIGHT_TERMS:
                return heading + self._from_tables(node, op, name)
        statements, self._locals[node] = self._straight.define(op, name)
        return heading + statements

    def _from_matrix(self, rows: dict[int, dict[int, int]]) -> Paragraph:
        columns, ops = (
            sorted({node for row in rows.values() for node in row}),
            [self._program.nodes[node] for node in rows],
        )
        matrix, given, sums = (
            f"{self._name}_matrix{len(self._matrices) + 1}",
            self._names.claim("vector"),
            self._names.claim("sums"),
        )
        biases = [op.bias for op in ops if isinstance(op, Sum)]
        self._matrices[matrix] = [
            [bias, *(row.get(node, 0) for node in columns)]
            for bias, row in zip(biases, rows.values(), strict=True)
        ]
        self._locals |= {node: Local(f"{sums}[{place}]", 32) for place, node in enumerate(rows)}
        lines = listed(f"const int32_t {given}", [self._locals[node].narrowed_to(32) for node in columns])
        lines += [
            f"int32_t {sums}[{len(rows)}];",
            f"p2c_matrix({matrix}, {len(rows)}u, {given}, {len(columns)}u, {sums});",
        ]
        return list(map(Statement, lines))

    def _from_tables(self, node: int, op: Sum, name: str) -> Paragraph:
        table, function = self._tables.add(op, self._ranges)
        self._locals[node], bits = Local(name, op.accumulator), table.reader.operand_bits
        values = [self._locals[operand].narrowed_to(bits) for operand in table.operands]
        arrays = ", ".join(f"{table.name}_{array}" for array in ("brackets", "weights", "positions"))
        return [
            *map(Statement, listed(f"const int{bits}_t {name}_operands", values)),
            Statement(f"const {TYPES[op.accumulator]} {name} ="),
            Statement(f"    {function}({arrays}, {name}_operands);"),
        ]

    def _clamp(self, node: int, op: Clamp, name: str) -> Paragraph:
        value, limits = self._locals[op.value], op.limits
        # One more at each end, so that neither comparison is always false for the type.
        bits = max(value.bits, word_bits(Range(limits.low - 1, limits.high + 1)))
        self._locals[node] = Local(name, bits)
        held = [Statement(f"{name} = ({name} < {limits.low}) ? {limits.low} : {limits.high};")]
        statements = self._if_outside(name, limits, held if node in self._used else [])
        if op.familiar and not self._resting:
            statements = self._if_outside(name, op.familiar, statements)
        qualifier = "" if node in self._used else "const "
        return [Statement(f"{qualifier}{TYPES[bits]} {name} = {value.text};"), *statements]

    def _if_outside(self, name: str, watch: Watch, then: Sequence[Statement]) -> Paragraph:
        flags = (
            []
            if self._resting
            else [Statement(f"status |= {self._name.upper()}_{f.name};") for f in Status(watch.flag)]
        )
        return [
            Statement(f"if (({name} < {watch.low}) || ({name} > {watch.high})) {{"),
            *(statement.indented() for statement in (*flags, *then)),
            Statement("}"),
        ]
