"""Exact polynomials over the nodes of an integer graph, and their Horner form."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from plant2c.errors import InputError

Monomial = tuple[int, ...]
"""Nodes in ascending order, repeated for powers."""

Polynomial = dict[Monomial, Fraction]

MAX_EXPANDED_TERMS = 50_000


def combined(parts: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    total: Polynomial = defaultdict(Fraction)
    for monomial, coefficient in parts:
        total[monomial] += coefficient
        if len(total) > MAX_EXPANDED_TERMS:
            raise InputError(
                f"written about the signals' centres, this model has over {MAX_EXPANDED_TERMS:,} terms: "
                "use fewer terms or a lower degree"
            )
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def constant(value: float) -> Polynomial:
    return combined([((), Fraction(value))])


def constant_of(polynomial: Polynomial) -> Fraction | None:
    """Its value, if it has no variables."""
    return None if any(polynomial) else polynomial.get((), Fraction(0))


def factor_count(polynomial: Polynomial) -> int:
    """Roughly, the multiplications that it takes."""
    return sum(map(len, polynomial))


def sole_variable(polynomial: Polynomial) -> tuple[int, Fraction] | None:
    """The node and its coefficient, if the polynomial is a multiple of one node plus a constant."""
    if factor_count(polynomial) != 1:
        return None
    return next((monomial[0], value) for monomial, value in polynomial.items() if monomial)


def minus(first: Polynomial, second: Polynomial) -> Polynomial:
    return combined([*first.items(), *((monomial, -value) for monomial, value in second.items())])


def plus(polynomial: Polynomial, offset: Fraction) -> Polynomial:
    return combined([*polynomial.items(), ((), offset)])


def product(coefficient: Fraction, factors: Iterable[Polynomial]) -> Polynomial:
    result: Polynomial = {(): coefficient}
    for factor in factors:
        result = combined((tuple(sorted(m + n)), a * b) for m, a in result.items() for n, b in factor.items())
    return result


@dataclass(frozen=True)
class Bracket:
    """constant + the sum of weight * node, where each weight is a bracket."""

    constant: Fraction
    terms: tuple[tuple["Bracket", int], ...] = ()


def horner(polynomial: Polynomial) -> Bracket:
    """Take out the factor that the most terms share, again and again."""
    products = {monomial: value for monomial, value in polynomial.items() if len(monomial) > 1}
    linear = {monomial[0]: value for monomial, value in polynomial.items() if len(monomial) == 1}
    shares = Counter(node for monomial in products for node in set(monomial))
    terms = []
    while products:
        node = max(shares, key=lambda node: (shares[node], node in linear, -node))
        quotient: Polynomial = {(): linear.pop(node, Fraction(0))}
        for monomial in [monomial for monomial in products if node in monomial]:
            position = monomial.index(node)
            quotient[monomial[:position] + monomial[position + 1 :]] = products.pop(monomial)
            shares.subtract(set(monomial))
        terms.append((horner(quotient), node))
    plain = [(Bracket(value), node) for node, value in sorted(linear.items())]
    return Bracket(polynomial.get((), Fraction(0)), (*plain, *terms))
