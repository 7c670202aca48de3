"""Sums of high words over much the same operands, as one matrix that a loop reads. The bits are the same."""

from collections.abc import Container, Mapping

from plant2c.fixed.program import Op, Sum

_FEWEST_TERMS = 6
_LEAST_DENSITY = 0.7


def rows_with(first: int, pending: Mapping[int, Op], known: Container[int]) -> dict[int, dict[int, int]]:
    """The sums that can be computed along with the first, each as its weights by operand.

    Empty if they are too few.
    """
    rows: dict[int, dict[int, int]] = {}
    for node, op in pending.items():
        if isinstance(op, Sum) and op.high_word and not op.shift:
            row = {
                term.node: term.weight
                for term in op.terms
                if isinstance(term.weight, int) and term.node in known
            }
            others = rows.get(first, row)
            if len(row) == len(op.terms) and len(row.keys() & others) >= _LEAST_DENSITY * len(
                row.keys() | others
            ):
                rows[node] = row
    return rows if first in rows and sum(map(len, rows.values())) >= _FEWEST_TERMS else {}
