"""The delta form: taking from a polynomial the part that shifts and additions compute exactly.

A slow plant has y(k) = 1.78 y1 - 0.82 y2 + ..., and its gain hangs on the small number 1 - 1.78 + 0.82.
Written as 2 y1 - y2 - 0.04 y1 - 0.18 (y1 - y2) + ..., the whole numbers act on the full state, and that
small number is a coefficient with digits of its own.
"""

from collections import defaultdict
from fractions import Fraction
from itertools import accumulate

from plant2c.fixed.algebra import Monomial, Polynomial, combined
from plant2c.fixed.builder import Builder

_LARGEST_WHOLE = 8  # a state has four bits of its word to spare


def split_exact(
    polynomial: Polynomial, builder: Builder, delta_form: bool
) -> tuple[dict[int, Fraction], Polynomial]:
    """Exact multiples of variables, and the rest as a polynomial in multipliers' operands."""
    wide = {node for node, variable in builder.variables.items() if delta_form and variable.grid.spare_bits}
    # Inputs jump, so their differences are no smaller than they are.
    wide = {node for node in wide if not builder.is_past_input(node)}
    rest: list[tuple[Monomial, Fraction]] = []
    chains: dict[tuple[str, int], list[tuple[int, int, Fraction]]] = defaultdict(list)
    for monomial, coefficient in polynomial.items():
        if len(monomial) != 1:
            rest.append((tuple(sorted(builder.operand(node).node for node in monomial)), coefficient))
        elif (place := builder.place_in_line(monomial[0])) and monomial[0] in wide:
            chains["line", place.line].append((place.lag, monomial[0], coefficient))
        else:
            chains["node", monomial[0]].append((0, monomial[0], coefficient))

    exact = {}
    for chain in chains.values():
        _, nodes, coefficients = zip(*sorted(chain), strict=True)
        # The first tail multiplies the newest sample, and each later one the step back to its own sample.
        tails = list(accumulate(reversed(coefficients)))[::-1]
        wholes = [_exact_part(tail, has_spare_bits=nodes[0] in wide) for tail in tails]
        wholes.append(Fraction(0))
        for index, node in enumerate(nodes):
            if wholes[index] != wholes[index + 1]:
                exact[node] = wholes[index] - wholes[index + 1]
            remainder = tails[index] - wholes[index]
            if remainder and index == 0:
                rest.append(((builder.operand(node).node,), remainder))
            elif remainder:
                rise = builder.difference(builder.operand(nodes[index - 1]), builder.operand(node))
                rest.append(((rise.node,), -remainder))
    return exact, combined(rest)


def _exact_part(coefficient: Fraction, has_spare_bits: bool) -> Fraction:
    is_power_of_two = (abs(coefficient.numerator) * coefficient.denominator).bit_count() == 1
    if is_power_of_two:
        return coefficient
    return Fraction(round(coefficient) if has_spare_bits and abs(coefficient) <= _LARGEST_WHOLE else 0)
