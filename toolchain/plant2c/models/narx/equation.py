"""Reading a polynomial difference equation. The text is parsed with `ast`, and never evaluated."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from plant2c.data.record import numbered
from plant2c.data.signals import Signal
from plant2c.errors import InputError
from plant2c.fit.lags import MAX_LAG, Factor
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import MAX_DEGREE, MAX_TERMS, Monomial

MAX_LENGTH = 500_000
_DEEPEST = 50
_MOST_PRODUCTS = 500_000
_LARGEST_NUMBER = 1e100  # products of such numbers with the signals still fit a double
_QUOTED = 30  # characters of the equation that an error shows

_TYPESET = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "²": "**2", "³": "**3", "^": "**"}
)
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_FOREIGN = re.compile(r"[^\w\s.+\-*/=()\[\]]")
_SEPARATOR = re.compile(r";|\n(?=[^\n;=]*=)")
"""A new line begins an equation only if it has an equals sign, so that a long one may span lines."""

_Sum = dict[tuple[str, Monomial], float]
"""For each (unknown, monomial), its multiplier. The unknown "" is the number 1."""

_ONE: tuple[str, Monomial] = ("", ())


def parse_equations(
    text: str, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> tuple[Template, list[str]]:
    """One equation per output, as a template; and the names of its unknowns."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the equation has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    sums = _Reader(inputs, outputs).equations(text)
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
    if not (np.abs(table) < _LARGEST_NUMBER).all():
        raise InputError("a number in the equation is too large")
    return Template(monomials, table[:, 0], table[:, 1:]), unknowns


class _Reader:
    def __init__(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> None:
        self._text = ""
        self._products = 0
        self._columns = {signal.name for signal in (*inputs, *outputs)}
        self._signals: dict[str, tuple[Literal["u", "y"], int]] = {}
        sides: dict[Literal["u", "y"], Sequence[Signal]] = {"u": inputs, "y": outputs}
        for kind, side in sides.items():
            self._signals |= {alias: (kind, i) for i, alias in enumerate(numbered(kind, len(side)))}
        for kind, side in sides.items():
            self._signals |= {signal.name: (kind, i) for i, signal in enumerate(side)}
        self._example = outputs[0].name if outputs[0].name.isidentifier() else numbered("y", len(outputs))[0]

    def equations(self, text: str) -> dict[int, _Sum]:
        sums: dict[int, _Sum] = {}
        for equation in filter(str.strip, _SEPARATOR.split(text.translate(_TYPESET))):
            left, equals, right = equation.partition("=")
            target_node = self._parse(left)
            if not equals or not isinstance(target_node, ast.Subscript | ast.Call):
                raise self._error(
                    target_node, f"an equation starts with an output, such as {self._example}[k] ="
                )
            target = self._sample(target_node)
            if target.kind != "y" or target.lag:
                raise self._error(target_node, "the left side must be an output at time k")
            if target.channel in sums:
                raise self._error(target_node, "this output already has an equation")
            sums[target.channel] = self._value(self._parse(right), 0)
        return sums

    def _parse(self, text: str) -> ast.expr:
        """Words are masked first, since a column may be named `in` or `lambda`. `_word` reads them back."""
        self._text = " ".join(text.split())
        if foreign := _FOREIGN.search(self._text):
            raise self._error_at(foreign.end(), "expected a number, a name, a bracket or one of + - * / **")
        masked = _WORD.sub(lambda word: "x" * len(word[0]), self._text)
        try:
            return ast.parse(masked, mode="eval").body
        except SyntaxError as error:
            raise self._error_at(error.offset or len(masked), error.msg) from error
        except (RecursionError, MemoryError) as error:
            problem = f"it is nested too deeply, or has more than {MAX_TERMS:,} terms"
            raise self._error_at(len(masked), problem) from error

    def _value(self, node: ast.expr, depth: int) -> _Sum:
        if depth > _DEEPEST:
            raise self._error(node, f"this is nested more than {_DEEPEST} deep")
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node, depth + 1)
            case ast.BinOp(left, ast.Mult(), right):
                return self._multiply(node, self._value(left, depth + 1), self._value(right, depth + 1))
            case ast.BinOp(left, ast.Div(), right):
                divisor = self._value(right, depth + 1)
                if set(divisor) != {_ONE} or not divisor[_ONE]:
                    raise self._error(node, "only a number other than zero can divide")
                return self._multiply(node, self._value(left, depth + 1), {_ONE: 1 / divisor[_ONE]})
            case ast.BinOp(left, ast.Pow(), right):
                base = self._value(left, depth + 1)
                power = {_ONE: 1.0}
                for _ in range(self._whole_number(right, "a power", MAX_DEGREE)):
                    power = self._multiply(node, power, base)
                return power
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand, depth + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return {key: -value for key, value in self._value(operand, depth + 1).items()}
            case ast.Constant(int() | float() as number):
                if number > sys.float_info.max:
                    raise self._error(node, "this number is too large")
                return {_ONE: float(number)}
            case ast.Subscript() | ast.Call():
                factor = self._sample(node)
                if factor.kind == "y" and not factor.lag:
                    raise self._error(node, "an output on the right side must be a past one, such as [k-1]")
                return {("", (factor,)): 1.0}
            case ast.Name():
                word = self._word(node)
                if word in self._columns or word in ("u", "y", "k"):
                    raise self._error(
                        node, f"{word!r} cannot stand alone: write a sample, such as {self._example}[k-1]"
                    )
                return {(word, ()): 1.0}
        raise self._error(node, "expected a number, a name, a bracket or one of + - * / **")

    def _sum(self, node: ast.expr, depth: int) -> _Sum:
        """A long sum is a deep tree, so its terms are gathered in a loop."""
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            terms.append((-1 if isinstance(node.op, ast.Sub) else 1, node.right))
            node = node.left
        total: _Sum = defaultdict(float)
        for sign, term in [(1, node), *reversed(terms)]:
            for key, value in self._value(term, depth).items():
                total[key] += sign * value
        return total

    def _sample(self, node: ast.Subscript | ast.Call) -> Factor:
        match node:
            case ast.Subscript(ast.Name() as name, time) | ast.Call(ast.Name() as name, [time], []):
                word = self._word(name)
            case _:
                raise self._error(
                    node, f"expected a sample such as {self._example}[k-1]; a product needs its *"
                )
        if word not in self._signals:
            known = ", ".join(signal for signal in self._signals if signal.isidentifier())
            raise self._error(
                name, f"{word!r} is not one of the signals ({known}), and a polynomial has no functions"
            )
        match time:
            case ast.Name() if self._word(time) == "k":
                return Factor(*self._signals[word], 0)
            case ast.BinOp(ast.Name() as now, ast.Sub(), lag) if self._word(now) == "k":
                return Factor(*self._signals[word], self._whole_number(lag, "a lag", MAX_LAG))
            case ast.BinOp(op=ast.Add()):
                raise self._error(node, "there is no k+1: state the output at k from samples at k and before")
        raise self._error(node, "expected k, or k minus a whole number")

    def _multiply(self, node: ast.expr, left: _Sum, right: _Sum) -> _Sum:
        self._products += len(left) * len(right)
        if self._products > _MOST_PRODUCTS:
            raise self._error(node, f"multiplied out, this has too many terms; the limit is {MAX_TERMS:,}")
        result: _Sum = defaultdict(float)
        for (left_unknown, left_monomial), left_value in left.items():
            for (right_unknown, right_monomial), right_value in right.items():
                if left_unknown and right_unknown:
                    raise self._error(
                        node, f"{left_unknown} and {right_unknown} multiply: give their product one name"
                    )
                if len(left_monomial) + len(right_monomial) > MAX_DEGREE:
                    raise self._error(node, f"the degree is above {MAX_DEGREE}")
                monomial = tuple(sorted(left_monomial + right_monomial))
                result[left_unknown or right_unknown, monomial] += left_value * right_value
        return result

    def _whole_number(self, node: ast.expr, what: str, highest: int) -> int:
        match node:
            case ast.Constant(int() as number) if number <= highest:
                return number
        raise self._error(node, f"{what} must be a whole number from 0 to {highest}")

    def _word(self, node: ast.Name) -> str:
        return self._text[node.col_offset : node.end_col_offset]

    def _error(self, node: ast.expr, problem: str) -> InputError:
        return self._error_at(node.end_col_offset or len(self._text), problem)

    def _error_at(self, end: int, problem: str) -> InputError:
        quoted = self._text[max(end - _QUOTED, 0) : end].strip()
        return InputError(f"in the equation, at {quoted!r}: {problem}")
