"""The bodies of a model's functions, as paragraphs of C statements."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from plant2c.emit.lookups import Lookups
from plant2c.emit.matrices import product_statements, rows_statements, rows_with
from plant2c.emit.means import Means
from plant2c.emit.networks import network_statements
from plant2c.emit.scope import TYPES, FileScope, FunctionScope, Local, word_bits
from plant2c.emit.state import Field, advance
from plant2c.emit.sums import HornerTables, StraightLine, suits_a_loop
from plant2c.emit.text import Statement
from plant2c.fixed.program import (
    Clamp,
    Divide,
    Element,
    Feedback,
    Lookup,
    MatrixProduct,
    Mean,
    Network,
    Normalise,
    Op,
    Past,
    Program,
    Read,
    Remainder,
    Select,
    Sum,
    Watch,
    operands,
)
from plant2c.fixed.proof import Range
from plant2c.graph.ops import Status

Paragraph = list[Statement]

_MOST_STRAIGHT_TERMS = 24  # a shorter sum takes less flash than its table and the call


def only_stores_measurements(program: Program) -> bool:
    """Whether observing is a step in free run, after which each measurement replaces its prediction."""
    read = {operand for op in program.nodes for operand in operands(op)} | set(program.results)
    measured: set[int] = set()
    for node, op in enumerate(program.nodes):
        if isinstance(op, Feedback):
            if node in read:
                return False
        elif isinstance(op, Read) and op.source == "y_measured":
            measured.add(node)
        elif measured.intersection(operands(op)):
            if not measured.issuperset(operands(op)):
                return False
            measured.add(node)
    return bool(measured)


class Body:
    """One function. `resting` is `init_at`, which always has a measurement and reports no status."""

    def __init__(
        self,
        file: FileScope,
        fields: Sequence[Field],
        tables: HornerTables,
        resting: bool,
        inputs: str = "s->u_held",
        observes_afterwards: bool = False,
    ) -> None:
        """`inputs` is the array that holds u.

        With `observes_afterwards`, the paragraphs are a free-run step, and `corrections` what observing adds.
        """
        program = file.program
        self._inputs = inputs
        self._program = program
        self._size = program.size
        self._file = file
        self._fields = fields
        self._tables = tables
        self._resting = resting
        self._scope = FunctionScope(file)
        self._locals = self._scope.values
        self._straight = StraightLine(self._scope)
        self._lookups = Lookups(self._scope)
        self._means = Means(self._scope)
        self._exponents: dict[int, str] = {}
        self._in_matrices: set[int] = set()
        self.reads_measurement = False
        self._observes_afterwards = observes_afterwards
        self.corrections: list[Paragraph] = []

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
        self._live = self._needed([*self._kept, *watched])
        self._used = {operand for node in self._live for operand in self._operands(node)} | set(self._kept)
        early = self._before_inputs() if observes_afterwards else []
        self.early_paragraphs = self._define_all(early)
        """They come before the inputs are read, which leaves the sums more registers."""
        self.paragraphs = self._define_all(sorted(set(self._live) - set(early)))

    def stored(self, node: int, bits: int, type_name: str | None = None) -> str:
        """The node's value, for a word of memory."""
        local = self._locals[node]
        # A local of 16 bits is an int, which may be wider than the word.
        needs_cast = local.bits > bits or bits == 16
        return local.as_type(bits, type_name or f"int{bits}_t") if needs_cast else local.text

    def ending(self) -> list[Paragraph]:
        """Store the state and the outputs. They come last, so that the caller's arrays may overlap."""
        program = self._program
        entering = [self.stored(line.source, line.bits) for line in program.lines]
        results = [
            self.stored(node, program.signal_bits, f"{self._file.name}_signal_t") for node in program.results
        ]
        outputs = [Statement(f"y[{channel}] = {value};") for channel, value in enumerate(results)]
        moves = advance(self._fields, entering)
        if any(field.depth > 1 and not field.is_ring for field in self._fields):
            moves.insert(0, Statement("p2c_free_registers();"))
        return list(filter(None, [moves, outputs]))

    def _before_inputs(self) -> list[int]:
        """All that the outputs need, if that is none of this sample's inputs."""
        needed = self._needed(self._program.results)
        return [] if any(isinstance(self._program.nodes[node], Read) for node in needed) else needed

    def _operands(self, node: int) -> list[int]:
        op = self._program.nodes[node]
        return [op.measured] if self._resting and isinstance(op, Feedback) else operands(op)

    def _needed(self, roots: Iterable[int]) -> list[int]:
        needed = set(roots)
        for node in reversed(range(len(self._program.nodes))):
            if node in needed:
                needed.update(self._operands(node))
        return sorted(needed)

    def _measured_nodes(self, live: Sequence[int]) -> dict[int, int]:
        """Those that exist only when there is a measurement, each with its channel."""
        measured: dict[int, int] = {}
        for node in live:
            op = self._program.nodes[node]
            if isinstance(op, Read) and op.source == "y_measured":
                measured[node] = op.channel
            elif not isinstance(op, Feedback) and (sources := measured.keys() & operands(op)):
                measured[node] = measured[min(sources)]
        return measured

    def _define_all(self, live: Sequence[int]) -> list[Paragraph]:
        measured = {} if self._resting else self._measured_nodes(live)

        def observed(node: int) -> list[int]:
            return [needed for needed in self._needed([node]) if needed in measured]

        paragraphs: list[Paragraph] = []
        was_brief = False
        for node in live:
            op = self._program.nodes[node]
            if node in measured:
                if node in self._used:  # its reader defines it
                    continue
                statements = self._when_observing(measured[node], observed(node))
                if self._observes_afterwards:
                    self.corrections.append(statements)
                    continue
            elif isinstance(op, Feedback) and self._observes_afterwards:
                self._locals[node] = self._locals[op.own]
                self.corrections.append(
                    self._when_observing(measured[op.measured], observed(op.measured), fed=node)
                )
                continue
            elif isinstance(op, Feedback) and not self._resting:
                statements = self._feedback(node, op, measured[op.measured], observed(op.measured))
            else:
                statements = self._define(node)
            if len(statements) == 1 and was_brief:
                paragraphs[-1] += statements
            elif statements:
                paragraphs.append(statements)
                was_brief = len(statements) == 1
        return paragraphs

    def _when_observing(self, channel: int, nodes: Sequence[int], fed: int | None = None) -> Paragraph:
        """Define these nodes if the channel's measurement is believed, and give it to the Feedback `fed`."""
        name = self._file.name
        inside = [statement for node in nodes for statement in self._define(node)]
        if fed is not None and self._observes_afterwards:
            inside += [
                Statement(f"{field.word(1)} = {self.stored(nodes[-1], field.line.bits)};")
                for field in self._fields
                if field.line.source == fed
            ]
        elif fed is not None:
            local = self._locals[fed]
            inside.append(Statement(f"{local.text} = {self._locals[nodes[-1]].narrowed_to(local.bits)};"))
        if self._observes_afterwards:
            prediction = f"predicted[{channel}]"
        else:
            result = self._program.results[channel]
            prediction = self.stored(result, self._program.signal_bits, f"{name}_signal_t")
        return [
            Statement("if (y_measured != NULL) {"),
            Statement(f"    if ({name}_believes(s, {channel}u, y_measured[{channel}], {prediction})) {{"),
            *(statement.indented().indented() for statement in inside),
            Statement("    } else {"),
            Statement(f"        status |= {name.upper()}_{Status.SIGNAL_MISSING.name};"),
            Statement("    }"),
            Statement("}"),
        ]

    def _feedback(self, node: int, op: Feedback, channel: int, observed: Sequence[int]) -> Paragraph:
        name, bits = self._new_local(node)
        return [
            Statement("/* Advance on the measurement if there is one, and otherwise on the prediction. */"),
            Statement(f"{TYPES[bits]} {name} = {self._locals[op.own].narrowed_to(bits)};"),
            *self._when_observing(channel, observed, fed=node),
        ]

    def _new_local(self, node: int, bits: int | None = None) -> tuple[str, int]:
        """A variable's name and width: by default, the narrowest that holds the node."""
        name = self._scope.claim(self._program.nodes[node].name)
        bits = bits or word_bits(self._file.ranges[node])
        self._locals[node] = Local(name, bits)
        return name, bits

    def _define(self, node: int) -> Paragraph:
        if node in self._in_matrices:
            return []
        statements = self._statements(node)
        note = self._program.nodes[node].note
        if note and statements and node not in self._in_matrices:
            return [Statement.remark(note), *statements]
        return statements

    def _statements(self, node: int) -> Paragraph:
        """Those that define the node. One that is just an expression needs none."""
        match op := self._program.nodes[node]:
            case Read(source="u"):
                self._locals[node] = Local(f"{self._inputs}[{op.channel}]", self._program.signal_bits)
                return []
            case Read():
                self.reads_measurement = True
                array = "resting_outputs" if self._resting else "y_measured"
                self._locals[node] = Local(f"{array}[{op.channel}]", self._program.signal_bits)
                return []
            case Feedback():  # at rest, since a step has its own form
                self._locals[node] = self._locals[op.measured]
                return []
            case Element():
                vector = self._locals[op.vector]
                self._locals[node] = Local(f"{vector.text}[{op.index}]", vector.bits)
                return []
            case Past():
                field = self._fields[op.line]
                name, bits = self._new_local(node, self._program.lines[op.line].bits)
                return [Statement(f"const {TYPES[bits]} {name} = {field.word(op.lag)};")]
            case Sum():
                return self._sum(node, op)
            case Clamp():
                return self._clamp(node, op)
            case Select():
                return self._select(node, op)
            case Divide():
                return self._divide(node, op)
            case Normalise():
                return self._normalise(node, op)
            case Remainder():
                name, bits = self._new_local(node)
                low_bits = f"(uint32_t){self._locals[op.value].text} & {(1 << op.bits) - 1:#x}u"
                middle = 1 << (op.bits - 1)
                return [Statement(f"const {TYPES[bits]} {name} = ({TYPES[bits]})({low_bits}) - {middle};")]
            case Lookup():
                name, _ = self._new_local(node, 32)
                return self._lookups.define(op, name)
            case Mean():
                name, _ = self._new_local(node, 32)
                return self._means.define(op, name)
            case Network():
                name, _ = self._new_local(node, 32)
                return network_statements(self._scope, op, name)
            case MatrixProduct():
                return product_statements(self._scope, node, op, self._scope.claim(op.name))
            case _:
                assert_never(op)

    def _sum(self, node: int, op: Sum) -> Paragraph:
        if suits_a_loop(op, self._size, self._file.core):
            if op.high_word and (rows := rows_with(node, self._pending(), self._locals)):
                self._in_matrices.update(rows)
                return rows_statements(self._scope, rows)
            if sum(1 for _ in op.all_terms()) > _MOST_STRAIGHT_TERMS:
                name, _ = self._new_local(node, op.accumulator)
                return self._tables.define(self._scope, op, name)
        statements, self._locals[node] = self._straight.define(op, self._scope.claim(op.name))
        return statements

    def _pending(self) -> dict[int, Op]:
        return {node: self._program.nodes[node] for node in self._live if node not in self._locals}

    def _select(self, node: int, op: Select) -> Paragraph:
        name, bits = self._new_local(node)
        test = self._locals[op.test].text
        below = self._locals[op.below].narrowed_to(bits)
        otherwise = self._locals[op.otherwise].narrowed_to(bits)
        return [Statement(f"const {TYPES[bits]} {name} = ({test} < {op.threshold}) ? {below} : {otherwise};")]

    def _divide(self, node: int, op: Divide) -> Paragraph:
        self._file.headers.add("divide")
        name, bits = self._new_local(node)
        function = "p2c_divide64" if op.bits == 64 else "p2c_divide"
        numerator = self._locals[op.numerator].narrowed_to(op.bits)
        cast = f"({TYPES[bits]})" if bits < op.bits else ""
        call = f"{function}({numerator}, {self._scope.int32(op.divisor)})"
        return [Statement(f"const {TYPES[bits]} {name} = {cast}{call};")]

    def _normalise(self, node: int, op: Normalise) -> Paragraph:
        """Both parts of a value need its exponent, which is computed once."""
        self._file.headers.add("normalise")
        value = self._scope.int32(op.value)
        statements = []
        if op.value not in self._exponents:
            exponent = self._scope.claim(f"{self._program.nodes[op.value].name}_exponent")
            self._exponents[op.value] = exponent
            statements.append(Statement(f"const int32_t {exponent} = p2c_exponent({value});"))
        exponent = self._exponents[op.value]
        if op.part == "exponent":
            self._locals[node] = Local(exponent, 32)
            return statements
        name, _ = self._new_local(node, 32)
        return [*statements, Statement(f"const int32_t {name} = p2c_mantissa({value}, {exponent});")]

    def _clamp(self, node: int, op: Clamp) -> Paragraph:
        value = self._locals[op.value]
        limits = op.limits
        is_watched = limits.flag != 0 or op.familiar is not None
        if not is_watched and Range(limits.low, limits.high).covers(self._file.ranges[op.value]):
            name, bits = self._new_local(node, value.bits)
            return [
                Statement(f"const {TYPES[bits]} {name} = {value.text};", "proved to be within its limits")
            ]
        # One more at each end, so that neither comparison is always false for the type.
        compared = word_bits(Range(limits.low - 1, limits.high + 1))
        name, bits = self._new_local(node, max(value.bits, compared))
        clamped = [Statement(f"{name} = ({name} < {limits.low}) ? {limits.low} : {limits.high};")]
        statements = self._if_outside(name, limits, clamped if node in self._used else [])
        if op.familiar and not self._resting:
            statements = self._if_outside(name, op.familiar, statements)
        qualifier = "" if node in self._used else "const "
        return [Statement(f"{qualifier}{TYPES[bits]} {name} = {value.text};"), *statements]

    def _if_outside(self, name: str, watch: Watch, then: Sequence[Statement]) -> Paragraph:
        raised = Status(0 if self._resting else watch.flag)
        flags = [Statement(f"status |= {self._file.name.upper()}_{flag.name};") for flag in raised]
        return [
            Statement(f"if (({name} < {watch.low}) || ({name} > {watch.high})) {{"),
            *(statement.indented() for statement in (*flags, *then)),
            Statement("}"),
        ]
