"""The body of a function that computes nodes of a float32 graph, as paragraphs of C statements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import assert_never

import msgspec

from plant2c.data.signals import Span
from plant2c.emit.floats.arithmetic import Arithmetic, Constants, Paragraph
from plant2c.emit.text import Identifiers, Statement, single_literal
from plant2c.floating import program as ops
from plant2c.floating.program import FloatProgram, Port, Watch, needed, operands
from plant2c.graph.ops import Status

_UNARY_FUNCTIONS = {
    "floor": "p2c_floor",
    "exponent": "p2c_float_exponent",
    "power_of_two": "p2c_power_of_two",
}

# The functions' own arguments and variables.
_RESERVED = ("s", "u", "y", "x", "i", "y_measured", "y_rest", "status", "given", "values", "next_x")


@dataclass(frozen=True)
class Access:
    """How a function reaches the signals and the state."""

    purpose: ops.Purpose
    """Only a step reports a status."""
    inputs: str
    """An array."""
    past: Callable[[ops.Past], str]


class Body:
    def __init__(
        self, program: FloatProgram, constants: Constants, access: Access, wanted: Iterable[int]
    ) -> None:
        self._program = program
        self._access = access
        self._name = constants.export
        self._reports = access.purpose == "step"
        self._names = Identifiers(_RESERVED, constants.identifiers)
        self.texts: dict[int, str] = {}
        """An expression for each node that is computed."""
        self._arithmetic = Arithmetic(program, self.texts, self._names, constants)

        kept = set(wanted)
        # A signal that the model does not go on to use is still checked.
        watched = [node for node, op in enumerate(program.nodes) if self._reports and _raises_flags(op)]
        live = needed(program.nodes, [*kept, *watched], access.purpose)
        self._used = kept | {operand for node in live for operand in operands(program.nodes[node])}
        self.paragraphs = _joined(self._define(node) for node in live)

    def _define(self, node: int) -> Paragraph:
        op = self._program.nodes[node]
        if isinstance(op, ops.Network) and op.with_slopes and not self._uses_slopes(node, op):
            op = msgspec.structs.replace(op, with_slopes=False)
        if (text := self._without_statements(op)) is not None:
            self.texts[node] = text
            return []
        name = self.texts[node] = self._names.claim(op.name)
        heading = [Statement.remark(op.note)] if op.note else []
        return heading + self._statements(op, name, node in self._used)

    def _uses_slopes(self, node: int, network: ops.Network) -> bool:
        outputs = len(network.layers[-1].biases)
        used = (self._program.nodes[each] for each in self._used)
        return any(isinstance(op, ops.Element) and op.vector == node and op.index >= outputs for op in used)

    def _without_statements(self, op: ops.Op) -> str | None:
        if isinstance(op, ops.Element):
            return f"{self.texts[op.vector]}[{op.index}]"
        if isinstance(op, ops.RawInput):
            return f"{self._access.inputs}[{op.channel}]"
        if isinstance(op, ops.Sum) and not op.terms:
            return f"({single_literal(op.bias)})" if op.bias < 0 else single_literal(op.bias)
        if isinstance(op, ops.Feedback) and self._access.purpose == "free run":
            return self.texts[op.own]
        return None

    def _statements(self, op: ops.Op, name: str, is_used: bool) -> Paragraph:
        texts = self.texts
        match op:
            case ops.Input():
                return self._input(op, name, is_used)
            case ops.Feedback():
                return self._feedback(op, name, is_used)
            case ops.Clamp():
                return self._clamp(name, texts[op.value], op.limits, op.familiar, is_used)
            case ops.Sum():
                return self._arithmetic.sum(op, name)
            case ops.Spline():
                return self._arithmetic.spline(op, name)
            case ops.Lookup():
                return self._arithmetic.lookup(op, name)
            case ops.Shares():
                return self._arithmetic.shares(op, name)
            case ops.Network():
                return self._arithmetic.network(op, name)
            case ops.Place():
                call = f"p2c_locate({texts[op.position]}, {op.knots}u, &{name});"
                return [Statement(f"p2c_float_place_t {name};"), Statement(call)]
            case ops.Past():
                value = self._access.past(op)
            case ops.Select():
                condition = f"({texts[op.left]} < {texts[op.right]})"
                if op.comparison == "==":
                    condition = f"p2c_is_equal({texts[op.left]}, {texts[op.right]})"
                value = f"{condition} ? {texts[op.then]} : {texts[op.otherwise]}"
            case ops.Divide():
                value = f"p2c_quotient({texts[op.dividend]}, {texts[op.divisor]})"
            case ops.Unary():
                value = f"{_UNARY_FUNCTIONS[op.kind]}({texts[op.operand]})"
            case ops.Element() | ops.RawInput():
                raise AssertionError(f"{op} needs no statements")
            case _:
                assert_never(op)
        return [Statement(f"const float {name} = {value};")]

    def _input(self, op: ops.Input, name: str, is_used: bool) -> Paragraph:
        port = self._program.inputs[op.channel]
        limits = Watch(port.limits, Status.INPUT_CLAMPED)
        familiar = Watch(port.familiar, Status.INPUT_OUTSIDE_TRAINING)
        statements = self._clamp(name, f"{self._access.inputs}[{op.channel}]", limits, familiar, is_used)
        if is_used:
            statements += _centred(name, port)
        return [Statement(f"/* u[{op.channel}], clamped to {port.limits} */"), *statements]

    def _feedback(self, op: ops.Feedback, name: str, is_used: bool) -> Paragraph:
        channel = op.channel
        port = self._program.outputs[channel]
        limits = Watch(port.limits, Status.MEASUREMENT_CLAMPED)
        familiar = Watch(port.familiar, Status.OUTPUT_OUTSIDE_TRAINING)
        if self._access.purpose == "rest":
            statements = self._clamp(name, f"y_rest[{channel}]", limits, familiar, True) + _centred(
                name, port
            )
            return [Statement(f"/* y[{channel}], clamped to {port.limits} */"), *statements]

        measured = self._names.claim(f"{op.name.removesuffix('_fed')}_seen")
        believed = self._clamp(measured, f"y_measured[{channel}]", limits, familiar, is_used)
        start = []
        if is_used:
            start = [Statement(f"float {name} = {self.texts[op.own]};")]
            believed += [*_centred(measured, port), Statement(f"{name} = {measured};")]
        screen = f"{self._name}_believes(s, {channel}u, y_measured[{channel}], {self.texts[op.expected]})"
        observing = [
            Statement(f"if ({screen}) {{"),
            *(statement.indented() for statement in believed),
            Statement("} else {"),
            *(statement.indented() for statement in self._raised(Status.SIGNAL_MISSING)),
            Statement("}"),
        ]
        return [
            Statement("/* Advance on a believable measurement, and otherwise on the prediction. */"),
            *start,
            *_block("y_measured != NULL", observing),
        ]

    def _clamp(
        self, name: str, value: str, limits: Watch, familiar: Watch | None, is_used: bool
    ) -> Paragraph:
        low, high = _ends(limits.span)
        inside = self._raised(limits.flag)
        if is_used:
            inside.append(Statement(f"{name} = ({name} > {high}) ? {high} : {low};"))
        statements = _if_outside(name, limits.span, inside)
        if familiar and self._reports:
            statements = _if_outside(name, familiar.span, [*self._raised(familiar.flag), *statements])
        qualifier = "" if is_used else "const "
        return [Statement(f"{qualifier}float {name} = {value};"), *statements]

    def _raised(self, flags: int) -> Paragraph:
        if not self._reports:
            return []
        return [Statement(f"status |= {self._name.upper()}_{flag.name};") for flag in Status(flags)]


def _raises_flags(op: ops.Op) -> bool:
    return isinstance(op, ops.Input | ops.Feedback) or (isinstance(op, ops.Clamp) and op.limits.flag != 0)


def _ends(span: Span) -> tuple[str, str]:
    return single_literal(span.low), single_literal(span.high)


def _block(condition: str, inside: Sequence[Statement]) -> Paragraph:
    return [
        Statement(f"if ({condition}) {{"),
        *(statement.indented() for statement in inside),
        Statement("}"),
    ]


def _if_outside(name: str, span: Span, inside: Sequence[Statement]) -> Paragraph:
    return _block(f"p2c_is_outside({name}, {', '.join(_ends(span))})", inside)


def _centred(name: str, port: Port) -> Paragraph:
    statements = []
    if port.centre:
        operator = "-=" if port.centre > 0 else "+="
        statements.append(
            Statement(f"{name} {operator} {single_literal(abs(port.centre))};", "from its centre")
        )
    if port.scale != 1:
        scaled = f"{name} = p2c_multiply({name}, {single_literal(1 / port.scale)});"
        statements.append(Statement(scaled, "so that its powers stay within a float's range"))
    return statements


def _joined(paragraphs: Iterable[Paragraph]) -> list[Paragraph]:
    """Single statements that follow one another share a paragraph."""
    joined: list[Paragraph] = []
    was_single = False
    for statements in filter(None, paragraphs):
        if len(statements) == 1 and was_single:
            joined[-1] += statements
        else:
            joined.append(statements)
        was_single = len(statements) == 1
    return joined
