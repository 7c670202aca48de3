"""Means weighted by the strengths of rules, in C."""

from collections.abc import Sequence

from plant2c.emit.scope import Array, FunctionScope
from plant2c.emit.text import Statement, listed
from plant2c.fixed.program import Mean

_MOST_PER_LINE = 8


class Means:
    """Those of one function. Outputs that have the same rules share their strengths."""

    def __init__(self, scope: FunctionScope) -> None:
        self._scope = scope
        self._strengths: dict[tuple[tuple[int, ...], str], str] = {}

    def define(self, op: Mean, name: str) -> list[Statement]:
        stem = self._declare_rules(op)
        rules = len(op.values)
        lines = []
        if (op.premises, stem) not in self._strengths:
            premises = self._scope.claim("premises")
            strengths = self._scope.claim("strengths")
            self._strengths[op.premises, stem] = strengths
            lines += [
                *self._array(premises, op.premises),
                f"int64_t {strengths}[{rules}];",
                f"p2c_fire({premises}, {len(op.premises)}u, {stem}_centres, "
                f"{stem}_gains, {rules}u, {strengths});",
            ]
        values = self._scope.claim(f"{name}_values")
        lines += [
            *self._array(values, op.values),
            f"const int32_t {name} = p2c_mean({self._strengths[op.premises, stem]}, {values}, {rules}u);",
        ]
        return list(map(Statement, lines))

    def _declare_rules(self, op: Mean) -> str:
        self._scope.file.headers.add("rules")
        row_length = min(len(op.premises), _MOST_PER_LINE)
        return self._scope.file.declare(
            "rules",
            "A row for each rule, and a column for each premise. A gain is the inverse of a width.",
            Array("_centres", "int32_t", op.centres, row_length),
            Array("_gains", "int32_t", op.gains, row_length),
        )

    def _array(self, name: str, nodes: Sequence[int]) -> list[str]:
        return listed(f"const int32_t {name}", [self._scope.int32(node) for node in nodes])
