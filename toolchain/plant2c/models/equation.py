"""Reading a polynomial difference equation. The text is parsed here, and never evaluated."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NoReturn

import numpy as np

from plant2c.data.record import numbered
from plant2c.data.signals import Signal
from plant2c.errors import InputError
from plant2c.models.lags import MAX_LAG
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import MAX_DEGREE, MAX_TERMS, Factor, Monomial

MAX_LENGTH = 500_000
_DEEPEST = 50
_MOST_PRODUCTS = 500_000

_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|\S")
_TYPESET = str.maketrans({"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "²": "**2", "³": "**3"})
_CLOSING = {"[": "]", "(": ")"}

_Sum = dict[tuple[str, Monomial], float]
"""For each (unknown, monomial), its multiplier. The unknown "" is the number 1."""


def parse_equations(
    text: str, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> tuple[Template, list[str]]:
    """One equation per output, as a template; and the names of its unknowns."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the equation has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    sums = _Parser(text, inputs, outputs).equations()
    missing = [signal.name for channel, signal in enumerate(outputs) if channel not in sums]
    if missing:
        raise InputError(f"there is no equation for {missing[0]!r}: give one per output, separated by ';'")

    rows = [{key: value for key, value in sums[channel].items() if value} for channel in range(len(outputs))]
    monomials = tuple(tuple(dict.fromkeys(monomial for _, monomial in row)) or ((),) for row in rows)
    slots = [(channel, monomial) for channel, row in enumerate(monomials) for monomial in row]
    unknowns = list(dict.fromkeys(unknown for row in rows for unknown, _ in row if unknown))
    if max(len(slots), len(unknowns)) > MAX_TERMS:
        raise InputError(
            f"the equations have {max(len(slots), len(unknowns)):,} terms, and the limit is {MAX_TERMS:,}"
        )
    table = np.array(
        [[rows[channel].get((name, m), 0.0) for name in ("", *unknowns)] for channel, m in slots]
    )
    if not (np.abs(table) < 1e100).all():
        raise InputError("a number in the equation is too large")
    return Template(monomials, table[:, 0], table[:, 1:]), unknowns


class _Parser:
    def __init__(self, text: str, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> None:
        self._text = text.translate(_TYPESET)
        self._tokens = list(_TOKEN.finditer(self._text))
        self._position = 0
        self._products = 0
        sides: dict[Literal["u", "y"], Sequence[Signal]] = {"u": inputs, "y": outputs}
        self._signals = {
            alias: (kind, channel)
            for kind, side in sides.items()
            for channel, alias in enumerate(numbered(kind, len(side)))
        } | {
            signal.name: (kind, channel)
            for kind, side in sides.items()
            for channel, signal in enumerate(side)
        }
        self._columns = {signal.name for signal in (*inputs, *outputs)}

    def equations(self) -> dict[int, _Sum]:
        sums: dict[int, _Sum] = {}
        while self._peek():
            if self._accept(";"):
                continue
            if self._peek() not in self._signals:
                self._fail(f"an equation starts with an output, such as {self._example()}[k] =")
            target = self._sample()
            if target.kind != "y" or target.lag:
                self._fail("the left side must be an output at time k")
            if target.channel in sums:
                self._fail("this output already has an equation")
            self._expect("=")
            sums[target.channel] = self._sum(0)
            if self._peek() not in ("", ";") and not self._starts_line():
                self._fail("expected +, -, * or the end of the equation")
        return sums

    def _sum(self, depth: int) -> _Sum:
        if depth > _DEEPEST:
            self._fail(f"brackets are nested more than {_DEEPEST} deep")
        total: _Sum = defaultdict(float, self._product(depth))
        while self._peek() in ("+", "-"):
            for key, value in self._product(depth).items():  # the sign is the product's
                total[key] += value
        return total

    def _product(self, depth: int) -> _Sum:
        result = self._power(depth)
        while operator := self._accept("*", "/"):
            operand = self._power(depth)
            if operator == "/":
                if set(operand) != {("", ())} or not operand["", ()]:
                    self._fail("only a number other than zero can divide")
                operand = {("", ()): 1 / operand["", ()]}
            result = self._multiply(result, operand)
        return result

    def _power(self, depth: int) -> _Sum:
        sign = 1.0
        while operator := self._accept("+", "-"):
            sign *= -1 if operator == "-" else 1
        base, exponent = self._atom(depth), 1
        if self._accept("**", "^"):
            exponent = self._whole_number("a power", MAX_DEGREE)
        result: _Sum = {("", ()): sign}
        for _ in range(exponent):
            result = self._multiply(result, base)
        return result

    def _atom(self, depth: int) -> _Sum:
        token = self._peek()
        if self._accept("("):
            inner = self._sum(depth + 1)
            self._expect(")")
            return inner
        if re.match(r"\.?[0-9]", token):
            if not math.isfinite(float(token)):
                self._fail("this number is too large")
            self._position += 1
            return {("", ()): float(token)}
        if not token.isidentifier():
            self._fail("expected a number, a name or a bracket")
        if self._peek(1) in _CLOSING:
            if token not in self._signals:
                known = ", ".join(name for name in self._signals if name.isidentifier())
                self._fail(
                    f"{token!r} is not one of the signals ({known}), and a polynomial has no functions"
                )
            factor = self._sample()
            if factor.kind == "y" and not factor.lag:
                self._fail("an output on the right side must be a past one, such as [k-1]")
            return {("", (factor,)): 1.0}
        if token in self._columns or token in ("u", "y", "k"):
            self._fail(f"{token!r} cannot stand alone: write a sample, such as {self._example()}[k-1]")
        self._position += 1
        return {(token, ()): 1.0}

    def _sample(self) -> Factor:
        kind, channel = self._signals[self._peek()]
        self._position += 1
        closing = _CLOSING[self._expect("[", "(")]
        self._expect("k")
        if self._peek() == "+":
            self._fail("there is no k+1: state the output at k from samples at k and before")
        lag = self._whole_number("a lag", MAX_LAG) if self._accept("-") else 0
        self._expect(closing)
        return Factor(kind, channel, lag)

    def _multiply(self, left: _Sum, right: _Sum) -> _Sum:
        self._products += len(left) * len(right)
        if self._products > _MOST_PRODUCTS:
            self._fail(f"multiplied out, this has too many terms; the limit is {MAX_TERMS:,}")
        result: _Sum = defaultdict(float)
        for (left_unknown, left_monomial), left_value in left.items():
            for (right_unknown, right_monomial), right_value in right.items():
                if left_unknown and right_unknown:
                    self._fail(f"{left_unknown} and {right_unknown} multiply: give their product one name")
                if len(left_monomial) + len(right_monomial) > MAX_DEGREE:
                    self._fail(f"the degree is above {MAX_DEGREE}")
                monomial = tuple(sorted(left_monomial + right_monomial))
                result[left_unknown or right_unknown, monomial] += left_value * right_value
        return result

    def _whole_number(self, what: str, highest: int) -> int:
        token = self._peek()
        if not re.fullmatch(r"[0-9]{1,9}", token) or int(token) > highest:
            self._fail(f"{what} must be a whole number from 0 to {highest}")
        self._position += 1
        return int(token)

    def _example(self) -> str:
        names = [name for name, signal in self._signals.items() if signal == ("y", 0) and name.isidentifier()]
        return names[-1] if names else "y"

    def _starts_line(self) -> bool:
        return (
            "\n" in self._text[self._tokens[self._position - 1].end() : self._tokens[self._position].start()]
        )

    def _peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._tokens[position][0] if position < len(self._tokens) else ""

    def _accept(self, *choices: str) -> str:
        token = self._peek()
        self._position += token in choices
        return token if token in choices else ""

    def _expect(self, *choices: str) -> str:
        return self._accept(*choices) or self._fail(f"expected {choices[0]!r}")

    def _fail(self, problem: str) -> NoReturn:
        end = self._tokens[self._position].end() if self._peek() else len(self._text)
        raise InputError(f"in the equation, at {self._text[max(end - 30, 0) : end].strip()!r}: {problem}")
