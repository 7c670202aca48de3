"""Means weighted by the strengths of rules, in C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plant2c.emit.sums import Local
from plant2c.emit.text import Names, Statement, listed
from plant2c.fixed.program import Mean


@dataclass(frozen=True)
class RuleNumbers:
    premises: int
    centres: tuple[int, ...]
    gains: tuple[int, ...]


class Means:
    """Those of one function. Outputs that have the same rules share their strengths."""

    def __init__(
        self, locals_: Mapping[int, Local], names: Names, arrays: dict[RuleNumbers, str], model_name: str
    ) -> None:
        self._locals, self._names, self._arrays, self._model_name = locals_, names, arrays, model_name
        self._strengths: dict[tuple[tuple[int, ...], RuleNumbers], str] = {}

    def define(self, op: Mean, name: str) -> list[Statement]:
        numbers, rules, lines = RuleNumbers(len(op.premises), op.centres, op.gains), len(op.values), []
        if (op.premises, numbers) not in self._strengths:
            stem = self._arrays.setdefault(numbers, f"{self._model_name}_rules{len(self._arrays) + 1}")
            premises, strengths = self._names.claim("premises"), self._names.claim("strengths")
            self._strengths[op.premises, numbers] = strengths
            lines += [*self._array(premises, op.premises), f"int64_t {strengths}[{rules}];"]
            lines.append(
                f"p2c_fire({premises}, {numbers.premises}u, {stem}_centres, "
                f"{stem}_gains, {rules}u, {strengths});"
            )
        values = self._names.claim(f"{name}_values")
        mean = (
            f"const int32_t {name} = p2c_mean({self._strengths[op.premises, numbers]}, {values}, {rules}u);"
        )
        return list(map(Statement, [*lines, *self._array(values, op.values), mean]))

    def _array(self, name: str, nodes: Sequence[int]) -> list[str]:
        return listed(f"const int32_t {name}", [self._locals[node].narrowed_to(32) for node in nodes])
