"""The compensated delta form, which keeps a slow model's digits.

A slow plant has y(k) = 1.9989 y1 - 0.9989003 y2 + ..., and its gain hangs on the small number
1 - 1.9989 + 0.9989003, of which two float32 coefficients keep less than one digit. Written as
y1 + (0.9989003 (y1 - y2) - 0.0000003 y1 + ...), that number is a coefficient with all its digits.

The increment in the brackets can still be too small to change y1. So what the last addition rounds away is
kept in a delay line of its own, and added to the next increment, as in Kahan's summation.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.floating.builder import Builder
from plant2c.floating.program import Past, Select

# The weights of a line's samples add up to 1 if it has a pole at 1. Within this distance the pole is slow.
_SLOW = Fraction(1, 4)


def _has_slow_pole(chain: Sequence[tuple[int, Fraction]]) -> bool:
    return abs(sum((weight for _, weight in chain), Fraction(0)) - 1) <= _SLOW


@dataclass(frozen=True)
class Split:
    """A value as the sum of a node and a small increment, and what that addition rounds away."""

    total: int
    error: int


class DeltaForm:
    def __init__(self, builder: Builder, first_free_line: int) -> None:
        self._builder = builder
        self._first_free_line = first_free_line
        self._samples: dict[int, tuple[int, int]] = {}
        self._error_lines: dict[int, int] = {}
        self.errors: dict[int, int] = {}
        """For each compensated line, the node that enters its line of rounding errors."""

    def note_sample(self, node: int, line: int, lag: int) -> None:
        """The node is a sample of a state or an output, with lag 0 for the one that enters now."""
        self._samples[node] = line, lag

    def with_differences(self, value: Polynomial) -> Polynomial:
        """The same value, with each line's older samples replaced by differences."""
        chains, terms = self._chains(value)
        for chain in chains.values():
            terms += self._differenced(chain)
        return algebra.combined(terms)

    def split(self, value: Polynomial, line: int, name: str) -> Split | None:
        """For the value that enters a line. None if the line has no slow pole."""
        builder = self._builder
        chain = self._chains(value)[0].get(line, [])
        if not _has_slow_pole(chain):
            return None
        self._error_lines[line] = self._first_free_line + len(self._error_lines)
        newest = chain[0][0]
        carried = self._error_of(newest)
        assert carried is not None
        rest = [((newest,), Fraction(-1)), ((carried,), Fraction(1))]
        increment = algebra.combined([*self.with_differences(value).items(), *rest])
        rise = builder.compute(increment, f"{name}_rise", f"The change from {builder.name_of(newest)}")
        total = builder.total(f"{name}_sum", (1, newest), (1, rise))
        # Both subtractions are exact while the rise is the smaller of the two.
        error = builder.total(
            f"{name}_lost", (1, newest), (-1, total), (1, rise), note="What that addition rounded away"
        )
        return Split(total, error)

    def carry(self, split: Split, line: int, entering: int, name: str) -> None:
        """A limit or a measurement replaces the sum, and then its rounding error no longer counts."""
        zero = self._builder.compute({}, "zero")
        self.errors[line] = self._builder.add(
            Select(entering, "==", split.total, split.error, zero, name=f"{name}_error")
        )

    def _chains(
        self, value: Polynomial
    ) -> tuple[dict[int, list[tuple[int, Fraction]]], list[tuple[algebra.Monomial, Fraction]]]:
        """By line, its samples and their weights, newest first; and all the other terms."""
        chains = defaultdict(list)
        others = []
        for monomial, coefficient in value.items():
            if len(monomial) == 1 and monomial[0] in self._samples:
                chains[self._samples[monomial[0]][0]].append((monomial[0], coefficient))
            else:
                others.append((monomial, coefficient))
        for chain in chains.values():
            chain.sort(key=lambda term: self._samples[term[0]])
        return chains, others

    def _differenced(self, chain: Sequence[tuple[int, Fraction]]) -> list[tuple[algebra.Monomial, Fraction]]:
        """a x1 + b x2 is (a + b) x1 - b (x1 - x2). Each slow pole takes one more order of differences."""
        nodes = [node for node, _ in chain]
        tails = list(accumulate(weight for _, weight in reversed(chain)))[::-1]
        older = [
            (self._difference(*pair), -tail) for pair, tail in zip(pairwise(nodes), tails[1:], strict=True)
        ]
        if _has_slow_pole(older):
            return [((nodes[0],), tails[0]), *self._differenced(older)]
        return [((nodes[0],), tails[0]), *(((node,), weight) for node, weight in older)]

    def _difference(self, newer: int, older: int) -> int:
        terms = [(1, newer), (-1, older)]
        for sign, node in tuple(terms):
            if (error := self._error_of(node)) is not None:
                terms.append((sign, error))
        return self._builder.total(f"{self._builder.name_of(newer)}_delta", *terms)

    def _error_of(self, node: int) -> int | None:
        if node not in self._samples or self._samples[node][0] not in self._error_lines:
            return None
        line, lag = self._samples[node]
        if lag == 0:
            return self.errors[line]
        name = f"{self._builder.name_of(node)}_error"
        return self._builder.add(Past(self._error_lines[line], lag, name=name))
