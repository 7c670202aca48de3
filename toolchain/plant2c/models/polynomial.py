"""Polynomial difference equations: the fitted form of ARX and NARX models."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, Literal

import msgspec
import numpy as np

from plant2c.data.record import Floats, Integers, Record
from plant2c.data.signals import Signal, Span, symbols
from plant2c.graph import ops
from plant2c.models.lags import MAX_LAG

MAX_DEGREE = 9
MAX_TERMS = 2000


class Factor(msgspec.Struct, frozen=True, order=True, array_like=True):
    """A lagged signal less its origin. The kind "dy" is the increment y(k - lag) - y(k - lag - 1)."""

    kind: Literal["u", "y", "dy"]
    channel: Annotated[int, msgspec.Meta(ge=0)]
    lag: Annotated[int, msgspec.Meta(ge=0, le=2 * MAX_LAG)]
    origin: float = 0.0

    @property
    def memory(self) -> int:
        return self.lag + (self.kind == "dy")

    def values(self, record: Record, rows: Integers) -> Floats:
        column = (record.u if self.kind == "u" else record.y)[:, self.channel]
        lagged = column[rows - self.lag]
        return lagged - (column[rows - self.lag - 1] if self.kind == "dy" else self.origin)


Monomial = tuple[Factor, ...]
"""Factors in sorted order, repeated for powers. The empty monomial is the constant term."""

Monomials = tuple[tuple[Monomial, ...], ...]
"""For each output, its terms without their coefficients."""


class Term(msgspec.Struct, frozen=True):
    coefficient: float
    factors: Annotated[Monomial, msgspec.Meta(max_length=MAX_DEGREE)]


class Equations(msgspec.Struct, frozen=True, tag="polynomial", tag_field="form"):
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
    def factors(self) -> set[Factor]:
        return {factor for row in self.terms for term in row for factor in term.factors}

    @property
    def memory(self) -> int:
        return max((factor.memory for factor in self.factors), default=0)

    @property
    def size(self) -> int:
        """Multiplications per step, counted plainly."""
        return sum(len(term.factors) for row in self.terms for term in row)

    def with_parameters(self, coefficients: Floats) -> "Equations":
        return self.of(self.monomials, coefficients, self.increment_limits)

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless these can be the equations of a plant of this size."""
        channels = {"u": inputs, "y": outputs, "dy": min(outputs, len(self.increment_limits))}
        if len(self.terms) != outputs:
            raise ValueError(f"it has {len(self.terms)} equations for {outputs} outputs")
        for factor in self.factors:
            if factor.channel >= channels[factor.kind] or (factor.kind != "u" and factor.lag == 0):
                raise ValueError(f"it refers to a signal that does not exist: {factor}")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        build = ops.GraphBuilder(inputs, outputs)
        present = [build.add(ops.Input(channel)) for channel in range(len(inputs))]

        def node(factor: Factor) -> ops.Node:
            return (
                build.past((factor.kind, factor.channel), factor.lag)
                if factor.lag
                else present[factor.channel]
            )

        for channel, row in enumerate(self.terms):
            factors = sorted({factor for term in row for factor in term.factors})
            place = {factor: index for index, factor in enumerate(factors)}
            polynomial = ops.Polynomial(
                operands=tuple(map(node, factors)),
                origins=tuple(factor.origin for factor in factors),
                terms=tuple(tuple(sorted(place[factor] for factor in term.factors)) for term in row),
                coefficients=tuple(term.coefficient for term in row),
                trainable=True,
            )
            output = build.add(ops.Output(channel, build.add(polynomial)))
            build.feed(("y", channel), build.add(ops.Feedback(output)))
        for channel, source in enumerate(present):
            build.feed(("u", channel), source)
        for channel, limits in enumerate(self.increment_limits):
            if build.is_read(("dy", channel)):
                operands = (build.source(("y", channel)), build.past(("y", channel), 1))
                increment = build.add(ops.Polynomial(operands, (0, 0), ((0,), (1,)), (1, -1)))
                name = f"d{symbols(inputs, outputs)[1][channel]}"
                zero = build.add(ops.Polynomial((), (), (), ()))
                build.feed(("dy", channel), build.add(ops.Clamp(name, increment, limits)), rest=zero)
        return build.finish(self.memory)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal], digits: int = 10) -> str:
        """The equations as `--equation` reads them, one term a line."""
        lines = []
        for name, signal, row in zip(symbols(inputs, outputs)[1], outputs, self.terms, strict=True):
            lead = f"{name}[k] ="
            for index, term in enumerate(_tidied(row, negligible=1e-13 * signal.deviation)):
                product = f"*{spell(term.factors, inputs, outputs)}" if term.factors else ""
                if index == 0:
                    lines.append(f"{lead} {term.coefficient:.{digits}g}{product}")
                else:
                    sign = "-" if term.coefficient < 0 else "+"
                    lines.append(f"{sign:>{len(lead)}} {abs(term.coefficient):.{digits}g}{product}")
        return "\n".join(lines)


def spell(monomial: Monomial, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
    u_names, y_names = symbols(inputs, outputs)
    parts = []
    for factor, same in groupby(monomial):
        name = (u_names if factor.kind == "u" else y_names)[factor.channel]
        text = f"{name}[k-{factor.lag}]" if factor.lag else f"{name}[k]"
        if factor.kind == "dy":
            text = f"({text} - {name}[k-{factor.lag + 1}])"
        elif factor.origin:
            text = f"({text} {'-' if factor.origin > 0 else '+'} {abs(factor.origin):.17g})"
        parts.append(text + (f"**{power}" if (power := len(list(same))) > 1 else ""))
    return "*".join(parts)


def _tidied(row: Sequence[Term], negligible: float) -> list[Term]:
    """Low degrees and outputs first, with the origins of linear terms moved into the constant."""
    constant = sum(term.coefficient for term in row if not term.factors)
    terms = [term for term in row if len(term.factors) > 1]
    for term in row:
        if len(term.factors) == 1:
            constant -= term.coefficient * term.factors[0].origin
            terms.append(Term(term.coefficient, (msgspec.structs.replace(term.factors[0], origin=0.0),)))
    order = {"y": 0, "dy": 1, "u": 2}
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
