"""The right-hand sides of a physics file, from syntax trees to values of a step. Nothing is ever run."""

import ast
import difflib
import keyword
import math
from collections.abc import Callable, Mapping
from functools import reduce

from plant2c.data.record import MAX_MAGNITUDE
from plant2c.errors import InputError
from plant2c.fit.lags import MAX_LAG
from plant2c.graph import ops
from plant2c.graph.expressions import Step, Value
from plant2c.graph.functions import FUNCTIONS

MAX_DEPTH = 150
"""Of a formula with its intermediate values written out. Python's stack has room for this."""

MAX_POWER = 16
MAX_OPERATIONS = 5000

_OF_ONE_ARGUMENT = ("sqrt", "exp", "log", "sin", "cos", "tanh", "atan", "abs", "sign")
FUNCTION_NAMES = (*_OF_ONE_ARGUMENT, "min", "max", "clip")
DECLARATIONS = ("parameter", "state", "table")

_QUOTED = 40  # characters of the file that an error shows

Lookup = Callable[[str, int], Value | None]
"""What a name stands for, so many samples ago. None leaves it to its formula."""

_Chooser = Callable[[Value, Value], Value]
"""A condition: it picks the first value where it holds, and else the second."""


def mistake(where: ast.AST, cause: str) -> InputError:
    return InputError(f"line {getattr(where, 'lineno', 1)}: {cause}")


def quoted(tree: ast.AST) -> str:
    try:
        text = ast.unparse(tree)
    except (RecursionError, ValueError):  # too deep, or a number with thousands of digits
        return "this"
    return shortened(text)


def shortened(text: str) -> str:
    return repr(text if len(text) <= _QUOTED else text[:_QUOTED] + "...")


def is_plain(name: str) -> bool:
    """Whether a formula can hold it."""
    return name.isidentifier() and not keyword.iskeyword(name)


class Formulas:
    """Works formulas out, with one meaning for the names."""

    def __init__(
        self,
        step: Step,
        definitions: Mapping[str, ast.expr],
        lookup: Lookup,
        tables: Mapping[str, Callable[[Value], Value]],
        names: Mapping[str, str] | None = None,
        is_checked: bool = False,
    ) -> None:
        """`names` are those that an error may suggest, each with how the file must write it.

        Once a file `is_checked`, a constant may be a fitted number, so an odd one is not refused.
        """
        self._is_checked = is_checked
        self._step = step
        self._definitions = definitions
        self._lookup = lookup
        self._tables = tables
        self._names = names or {}
        self._known: dict[tuple[str, int], Value] = {}
        self._open: list[str] = []
        self._depth = 0
        self._operations = 0

    def value(self, tree: ast.expr, lag: int = 0) -> Value:
        """Of the formula, `lag` samples ago."""
        self._enter(tree)
        value = self._value(tree, lag)
        self._depth -= 1
        if not abs(self.constant(value) or 0) <= MAX_MAGNITUDE:
            raise mistake(tree, f"{quoted(tree)} is too large: the limit is {MAX_MAGNITUDE:g}")
        return value

    def constant(self, value: Value) -> float | None:
        """Its number, if the file itself fixes that."""
        return None if self._is_checked else self._number(value)

    def _number(self, value: Value) -> float | None:
        return ops.constant_of(self._step.nodes[value.node])

    def _enter(self, tree: ast.expr) -> None:
        self._depth += 1
        self._operations += 1
        if self._depth > MAX_DEPTH:
            raise mistake(tree, f"the formula is nested more than {MAX_DEPTH} deep")
        if self._operations > MAX_OPERATIONS:
            raise mistake(tree, f"the equations have more than {MAX_OPERATIONS:,} names and operations")

    def _value(self, tree: ast.expr, lag: int) -> Value:
        match tree:
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                return self._step.stack(float(min(number, 2 * MAX_MAGNITUDE)))
            case ast.Name(name):
                return self._named(tree, name, lag)
            case ast.Subscript(ast.Name(name), index):
                return self._named(tree, name, lag + self._lag_of(index))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand, lag)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand, lag)
            case ast.BinOp(left, _, right):
                return self._arithmetic(tree, self.value(left, lag), self.value(right, lag))
            case ast.IfExp(test, body, orelse):
                return self._condition(test, lag)(self.value(body, lag), self.value(orelse, lag))
            case ast.Call(ast.Name(name), arguments):
                self._require_function(tree, name)
                return self._call(tree, name, [self.value(argument, lag) for argument in arguments])
            case ast.Call(ast.Attribute(attr=name)) if name in FUNCTION_NAMES:
                raise mistake(tree, f"write {name}(...) by itself, with no module")
            case ast.Compare() | ast.BoolOp():
                raise mistake(tree, f"{quoted(tree)} is a condition: write 'a if condition else b'")
            case ast.Tuple([_, _]):
                raise mistake(tree, f"{quoted(tree)} is two values: write a decimal with a point, as in 0.5")
            case ast.Attribute(attr="rate" | "next"):
                raise mistake(tree, f"{quoted(tree)} cannot be read: give its formula a name, and use that")
        raise mistake(tree, f"{quoted(tree)} is not part of the language")

    def _lag_of(self, index: ast.expr) -> int:
        match index:
            case ast.Name("k"):
                return 0
            case ast.BinOp(ast.Name("k"), ast.Sub(), samples):
                lag = self._number(self.value(samples))
                if lag is not None and lag >= 0 and lag.is_integer():
                    return int(lag)
        raise mistake(
            index, f"a delay is a whole number of samples back, as in [k-2], and not {quoted(index)}"
        )

    def _named(self, tree: ast.expr, name: str, lag: int) -> Value:
        if lag > MAX_LAG:
            raise mistake(tree, f"the delay is {lag:,} samples, and the limit is {MAX_LAG:,}")
        if (name, lag) in self._known:
            return self._known[name, lag]
        value = self._lookup(name, lag)
        if value is None:
            value = self._defined(tree, name, lag)
        self._known[name, lag] = value
        return value

    def _defined(self, tree: ast.expr, name: str, lag: int) -> Value:
        if name in self._tables:
            raise mistake(tree, f"{name} is a table: look a value up with {name}(x)")
        if name not in self._definitions:
            if name == "pi":
                return self._step.stack(math.pi)
            raise UnknownNameError(tree, name, self._names)
        if name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise mistake(tree, f"{name} depends on itself ({circle}): make it a state")
        self._open.append(name)
        value = self.value(self._definitions[name], lag)
        self._open.pop()
        return value

    def _arithmetic(self, tree: ast.BinOp, left: Value, right: Value) -> Value:
        match tree.op:
            case ast.Add():
                return left + right
            case ast.Sub():
                return left - right
            case ast.Mult():
                return left * right
            case ast.Div():
                if self.constant(right) == 0:
                    raise mistake(tree, f"{quoted(tree)} divides by zero")
                return left / right
            case ast.Pow():
                return self._power(tree, left, right)
            case ast.BitXor():
                raise mistake(tree, "write a power with **, and not with ^")
        raise mistake(tree, f"{quoted(tree)} has an operator other than + - * / **")

    def _power(self, tree: ast.BinOp, base: Value, exponent: Value) -> Value:
        known_base = self.constant(base)
        known_exponent = self.constant(exponent)
        if known_base is not None and known_exponent is not None:
            try:
                return self._step.stack(math.pow(known_base, known_exponent))
            except (ValueError, OverflowError) as error:
                raise mistake(tree, f"{quoted(tree)} has no value") from error
        if known_base is not None and known_base <= 0:
            raise mistake(tree, f"{quoted(tree)} needs a base above 0")
        if abs(known_exponent or 0) > MAX_POWER:
            raise mistake(tree, f"the power is {known_exponent:g}, and the limit is {MAX_POWER}")
        return self._raised(base, exponent)

    def _raised(self, base: Value, exponent: Value) -> Value:
        known_exponent = self._number(exponent)
        if known_exponent is not None and known_exponent.is_integer():
            return base**exponent
        if known_exponent is not None and (2 * known_exponent).is_integer():
            root = base.apply("sqrt") * base ** math.floor(abs(known_exponent))
            return root if known_exponent > 0 else 1 / root
        # The logarithm would flag a base of 0. The root is 0 there, and flags only a negative base.
        return (base > 0).select(base**exponent, base.apply("sqrt"))

    def _require_function(self, tree: ast.Call, name: str) -> None:
        if name.lower() in DECLARATIONS and name not in self._tables:
            form = f"a = {name.lower()}(...)"
            raise mistake(tree, f"{name}(...) needs a line of its own, as in {form!r}")
        if name not in self._tables and name not in FUNCTION_NAMES:
            if name in self._names:
                raise mistake(tree, f"{name} is not a function: write {name}*(...) or {name}[k-1]")
            raise mistake(tree, f"there is no function {name}: there are {', '.join(FUNCTION_NAMES)}")
        if tree.keywords:
            raise mistake(tree, f"{name} takes its arguments in order, without names")

    def _call(self, tree: ast.Call, name: str, arguments: list[Value]) -> Value:
        if name in ("min", "max"):
            if len(arguments) < 2:
                raise mistake(tree, f"{name} takes two arguments or more")
            return reduce(Value.minimum if name == "min" else Value.maximum, arguments)
        if name == "clip":
            if len(arguments) != 3:
                raise mistake(tree, "clip takes three arguments: clip(x, low, high)")
            low, high = map(self.constant, arguments[1:])
            if low is not None and high is not None and low > high:
                raise mistake(tree, f"{quoted(tree)} has its low end above its high end")
            return arguments[0].clip(*arguments[1:])
        if len(arguments) != 1:
            raise mistake(tree, f"{name} takes one argument")
        if name in self._tables:
            return self._tables[name](arguments[0])
        known = self.constant(arguments[0])
        if known is not None and known < FUNCTIONS[name].domain[0]:
            raise mistake(tree, f"{quoted(tree)} has no value, since its argument is {known:g}")
        return arguments[0].apply(name)

    def _condition(self, tree: ast.expr, lag: int) -> _Chooser:
        self._enter(tree)
        match tree:
            case ast.Compare(first, operators, others):
                sides = [self.value(side, lag) for side in (first, *others)]
                pairs = zip(operators, sides, sides[1:], strict=False)
                chooser = _all_of([_comparison(tree, *pair) for pair in pairs])
            case ast.BoolOp(ast.And(), parts):
                chooser = _all_of([self._condition(part, lag) for part in parts])
            case ast.BoolOp(ast.Or(), parts):
                chooser = _opposite(_all_of([_opposite(self._condition(part, lag)) for part in parts]))
            case ast.UnaryOp(ast.Not(), operand):
                chooser = _opposite(self._condition(operand, lag))
            case _:
                raise mistake(tree, f"{quoted(tree)} is not a condition: compare it, as in 'x > 0'")
        self._depth -= 1
        return chooser


class UnknownNameError(InputError):
    def __init__(self, tree: ast.expr, name: str, known: Mapping[str, str]) -> None:
        by_lower_case = {each.lower(): each for each in known}
        close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
        hint = ""
        if close:
            meant = by_lower_case[close[0]]
            hint = f" Did you mean {meant}?" if is_plain(meant) else f" For {meant!r}, write {known[meant]}."
        super().__init__(f"line {tree.lineno}: {name} is not defined, and is not an input (-u).{hint}")
        self.name = name


def _comparison(tree: ast.expr, operator: ast.cmpop, left: Value, right: Value) -> _Chooser:
    match operator:
        case ast.Lt():
            return (left < right).select
        case ast.LtE():
            return (left <= right).select
        case ast.Gt():
            return (left > right).select
        case ast.GtE():
            return (left >= right).select
    raise mistake(tree, "compare with <, <=, > or >=: rounding makes equality unreliable")


def _opposite(chooser: _Chooser) -> _Chooser:
    return lambda if_true, if_false: chooser(if_false, if_true)


def _all_of(choosers: list[_Chooser]) -> _Chooser:
    def choose(if_true: Value, if_false: Value) -> Value:
        chosen = if_true
        for chooser in reversed(choosers):
            chosen = chooser(chosen, if_false)
        return chosen

    return choose
