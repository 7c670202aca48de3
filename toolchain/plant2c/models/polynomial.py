"""Polynomial difference equations: the form of ARX and NARX models, and every other form's linear part."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated

import msgspec
import numpy as np

from plant2c.data.record import Floats, Integers, Record
from plant2c.data.signals import Signal, Span, symbols
from plant2c.fit.form import Form
from plant2c.fit.lags import Factor
from plant2c.graph import ops
from plant2c.graph.expressions import Operand, Step, Value

MAX_DEGREE = 9
MAX_TERMS = 2000

_NEGLIGIBLE_CONSTANT = 1e-13  # of the output's deviation: what rounding leaves when origins cancel


Monomial = tuple[Factor, ...]
"""Factors in sorted order, repeated for powers. The empty monomial is the constant term."""

Monomials = tuple[tuple[Monomial, ...], ...]
"""For each output, its terms without their coefficients."""


class Term(msgspec.Struct, frozen=True):
    coefficient: float
    factors: Annotated[Monomial, msgspec.Meta(max_length=MAX_DEGREE)]


class Equations(msgspec.Struct, Form, frozen=True, tag="polynomial", tag_field="form"):
    terms: tuple[tuple[Term, ...], ...]
    """For each output, the terms that add up to it."""
    increment_limits: tuple[Span, ...] = ()
    """For each output, the range of its stored increments. Empty when no factor is one."""

    @classmethod
    def of(
        cls,
        monomials: Iterable[Sequence[Monomial]],
        coefficients: Iterable[float],
        limits: tuple[Span, ...] = (),
    ) -> "Equations":
        values = iter(coefficients)
        terms = tuple(tuple(Term(float(next(values)), factors) for factors in row) for row in monomials)
        uses_increments = any(factor.kind == "dy" for row in terms for term in row for factor in term.factors)
        return cls(terms, limits if uses_increments else ())

    @property
    def monomials(self) -> Monomials:
        return tuple(tuple(term.factors for term in row) for row in self.terms)

    @property
    def parameters(self) -> Floats:
        return np.array([term.coefficient for row in self.terms for term in row])

    @property
    def skeleton(self) -> tuple[Monomials, tuple[Span, ...]]:
        return self.monomials, self.increment_limits

    @property
    def by_term(self) -> dict[tuple[int, Monomial], float]:
        """Each coefficient, by its output and its monomial, in the order of `parameters`."""
        return {
            (channel, term.factors): term.coefficient
            for channel, row in enumerate(self.terms)
            for term in row
        }

    @property
    def factors(self) -> set[Factor]:
        return {factor for row in self.terms for term in row for factor in term.factors}

    @property
    def memory(self) -> int:
        return max((factor.memory for factor in self.factors), default=0)

    @property
    def size(self) -> int:
        """Multiplications per step, counted plainly."""
        return sum(len(term.factors) for row in self.terms for term in row)

    def with_parameters(self, parameters: Floats) -> "Equations":
        return self.of(self.monomials, parameters, self.increment_limits)

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless these can be the equations of a plant of this size."""
        channels = {
            "u": inputs,
            "y": outputs,
            "predicted": outputs,
            "dy": min(outputs, len(self.increment_limits)),
        }
        if len(self.terms) != outputs:
            raise ValueError(f"it has {len(self.terms)} equations for {outputs} outputs")
        for factor in self.factors:
            if factor.channel >= channels[factor.kind] or (factor.kind != "u" and factor.lag == 0):
                raise ValueError(f"it refers to a signal that does not exist: {factor}")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        step = LaggedStep(inputs, outputs)
        for channel, row in enumerate(self.terms):
            step.output(channel, step.polynomial(row))
        return step.completed(self.memory, self.increment_limits)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        """The equations as `--equation` reads them, one term a line."""
        return "\n".join(
            equation_text(channel, row, inputs, outputs) for channel, row in enumerate(self.terms)
        )


def equation_text(
    channel: int,
    terms: Sequence[Term],
    inputs: Sequence[Signal],
    outputs: Sequence[Signal],
    others: Sequence[str] = (),
) -> str:
    """`others` are added to the terms."""
    lead = f"{symbols(inputs, outputs)[1][channel]}[k] ="
    parts = []
    if terms or not others:
        for term in _tidied(terms, negligible=_NEGLIGIBLE_CONSTANT * outputs[channel].deviation):
            text = f"{abs(term.coefficient):.10g}"
            if term.factors:
                text += f"*{monomial_text(term.factors, inputs, outputs)}"
            parts.append(("-" if term.coefficient < 0 else "+", text))
    (sign, first), *rest = parts + [("+", other) for other in others]
    lines = [f"{lead} {sign.strip('+')}{first}", *(f"{sign:>{len(lead)}} {text}" for sign, text in rest)]
    return "\n".join(lines)


class LaggedStep(Step):
    """The step of a model whose state is its past inputs and outputs."""

    def __init__(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> None:
        super().__init__(inputs, outputs)
        self._own: dict[int, Value] = {}
        for channel in range(len(inputs)):
            self.input(channel)

    def sample(self, factor: Factor) -> Value:
        """Without its origin taken off."""
        line = factor.kind, factor.channel
        return Value(self, [self.past(line, factor.lag) if factor.lag else self.source(line)])

    def polynomial(self, terms: Sequence[Term]) -> Value:
        """Its coefficients are trainable."""
        factors = sorted({factor for term in terms for factor in term.factors})
        place = {factor: index for index, factor in enumerate(factors)}
        op = ops.Polynomial(
            operands=tuple(self.sample(factor).node for factor in factors),
            origins=tuple(factor.origin for factor in factors),
            terms=tuple(tuple(sorted(place[factor] for factor in term.factors)) for term in terms),
            coefficients=tuple(term.coefficient for term in terms),
            trainable=True,
        )
        return self.value(op)

    def output(self, channel: int, value: Operand) -> Value:
        self._own[channel] = super().output(channel, value)
        return self._own[channel]

    def completed(self, memory: int, increment_limits: Sequence[Span] = ()) -> ops.Graph:
        """With the delay lines of the increments and of the model's own predictions, where they are read."""
        names = symbols(self.inputs, self.outputs)[1]
        for channel, limits in enumerate(increment_limits):
            if self.is_read(("dy", channel)):
                increment = self.fed_back(channel) - self.fed_back(channel, lag=1)
                clamped = increment.clamp(f"d{names[channel]}", limits)
                self.feed(("dy", channel), clamped.node, rest=self.constant(0))
        for channel, output in self._own.items():
            if self.is_read(("predicted", channel)):
                # Wider than the output, which is clamped already.
                own = output.clamp(f"{names[channel]}_own", self.outputs[channel].limits.widened(1.01))
                self.feed(("predicted", channel), own.node, rest=self.fed_back(channel).node)
        return self.finish(memory)


def signal_of(factor: Factor, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> Signal:
    return (inputs if factor.kind == "u" else outputs)[factor.channel]


def monomial_text(monomial: Monomial, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
    u_names, y_names = symbols(inputs, outputs)
    parts = []
    for factor, same in groupby(monomial):
        name = (u_names if factor.kind == "u" else y_names)[factor.channel]
        if factor.kind == "predicted":
            name += "_own"
        text = f"{name}[k-{factor.lag}]" if factor.lag else f"{name}[k]"
        if factor.kind == "dy":
            text = f"({text} - {name}[k-{factor.lag + 1}])"
        elif factor.origin:
            sign = "-" if factor.origin > 0 else "+"
            text = f"({text} {sign} {str(abs(factor.origin)).removesuffix('.0')})"
        power = len(list(same))
        parts.append(f"{text}**{power}" if power > 1 else text)
    return "*".join(parts)


def _tidied(row: Sequence[Term], negligible: float) -> list[Term]:
    """Low degrees and outputs first, with the origins of linear terms moved into the constant."""
    constant = sum(term.coefficient for term in row if not term.factors)
    terms = [term for term in row if len(term.factors) > 1]
    for term in row:
        if len(term.factors) == 1:
            constant -= term.coefficient * term.factors[0].origin
            terms.append(Term(term.coefficient, (msgspec.structs.replace(term.factors[0], origin=0.0),)))
    order = {"y": 0, "dy": 1, "predicted": 2, "u": 3}
    terms.sort(
        key=lambda term: (len(term.factors), [(order[f.kind], f.channel, f.lag) for f in term.factors])
    )
    return [Term(constant, ()), *terms] if abs(constant) > negligible or not terms else terms


def monomial_values(monomials: Sequence[Monomial], record: Record, rows: Integers) -> Floats:
    """One row per monomial, from measured signals."""
    factors = {factor: factor.values(record, rows) for factor in {f for m in monomials for f in m}}
    values = np.ones((len(monomials), len(rows)))
    for product, monomial in zip(values, monomials, strict=True):
        for factor in monomial:
            product *= factors[factor]
    return values
