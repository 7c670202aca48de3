"""Scaling: a real polynomial as integer sums, each with as many fraction bits as its accumulator allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import msgspec

from plant2c.fixed import widening
from plant2c.fixed.algebra import Bracket, Polynomial, horner
from plant2c.fixed.arithmetic import Arithmetic
from plant2c.fixed.builder import TWO, Builder, Grid, Variable
from plant2c.fixed.delta import split_exact
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import HIGH_WORD_SHIFT, MOST_TERM_SHIFT, Sum, Term
from plant2c.fixed.proof import ProofError

# Room for what rounding the weights adds to a sum. The first is nearly always enough.
_MARGINS = (Fraction(129, 128), Fraction(2), Fraction(8))
_HALF = Fraction(1, 2)
_LARGEST_CONSTANT = 4  # times the products beside it in an accumulator; it then costs them two bits

# In the delta form a new group begins where the terms that are left add up to under a third of the last one.
_GROUP_RATIO = 3
_MOST_GROUPS = 4

_KEPT_BITS = 8  # the fewest that a bracket's shift leaves of its accumulator


def compute(
    builder: Builder, arithmetic: Arithmetic, polynomial: Polynomial, grid: Grid, name: str
) -> tuple[int, Grid]:
    """A node with the polynomial's value: on this grid or, if no accumulator holds that, on a coarser one."""
    exact, rest = split_exact(polynomial, builder, delta_form=arithmetic.spare_bits > 0)
    scaling = _Scaling(builder, arithmetic, grid, _MARGINS[0], name)
    if arithmetic.refinement > 1:
        errors = [*scaling.weight_errors(rest), *widening.operand_errors(builder, rest)]
        scaling = replace(scaling, largest_error=widening.largest_error_kept(errors, arithmetic.refinement))
        rest = widening.with_remainders(builder, rest, scaling.largest_error)
    for margin in _MARGINS[:-1]:
        try:
            return replace(scaling, margin=margin).merged(exact, rest)
        except ProofError:
            continue
    return replace(scaling, margin=_MARGINS[-1]).merged(exact, rest)


def on_other_grid(builder: Builder, variable: Variable, grid: Grid, name: str) -> int:
    """The nearest word there. It may be the variable's own node."""
    ratio = variable.grid.scale / grid.scale
    shift = max(-floor_log2(ratio), 0)
    half = 1 << shift >> 1
    bias = round(grid.counts(variable.grid.value_of(0)) * 2**shift) + half
    if ratio == 1 and bias == 0:
        return variable.node
    return builder.add_narrowest(
        Sum(bias, (Term(int(ratio * 2**shift), variable.node),), shift, 64, name=name)
    )


def convert(builder: Builder, variable: Variable, grid: Grid, name: str) -> Variable:
    """The same value as a variable on another grid."""
    return builder.define(on_other_grid(builder, variable, grid, name), grid, variable.label)


@dataclass(frozen=True)
class _Scaling:
    """A `step` is what one count of an accumulator is worth, in the units of the sum that it holds."""

    builder: Builder
    arithmetic: Arithmetic
    grid: Grid
    margin: Fraction
    name: str
    largest_error: float = math.inf
    """A weight whose rounding would add more to the sum's error gets a wide product."""
    _errors: list[float] = field(default_factory=list, init=False)
    """What the rounding of each weight so far would add in 16 bits."""

    def weight_errors(self, rest: Polynomial) -> list[float]:
        """From a dry run, which adds no node."""
        for group in self._grouped(horner(rest).terms):
            self._sum(group, self._finest_step(group))
        return self._errors

    def merged(self, exact: dict[int, Fraction], rest: Polynomial) -> tuple[int, Grid]:
        """Add the exact terms and each group of products, in one accumulator."""
        builder = self.builder
        grid = self.grid
        per_count = {node: multiple * builder.variables[node].grid.scale for node, multiple in exact.items()}
        products = horner(rest)
        constant = products.constant - grid.centre + grid.zero * grid.scale
        constant -= sum(value * builder.variables[node].grid.zero for node, value in per_count.items())
        groups = self._grouped(products.terms)

        peak = abs(constant) + sum(map(self._peak, groups))
        peak += sum(abs(value) * builder.ranges[node].peak for node, value in per_count.items())
        finest = min([grid.scale, *map(_lowest_bit, per_count.values())])
        step = max(finest, self._step_for(peak, self.arithmetic.accumulator))
        if len(groups) == 1 and not exact:
            step = max(step, self._finest_step(replace(groups[0], constant=constant)))
        shift = max(floor_log2(grid.scale / step), 0)

        terms = []
        for node, value in per_count.items():
            dropped = max(floor_log2(step / _lowest_bit(value)), 0)
            constant += value * (2**dropped - 1) / 2  # what the shift drops, on average
            note = _note(exact[node], builder.variables[node].label)
            terms.append(Term(int(value * 2**dropped / step), builder.shifted(node, dropped), note))
        # The first group has finer steps than this sum, so it takes the constant, unless that would fill it.
        constant += _HALF * step * max(len(groups) - 1, 0)
        bias = 0
        if not groups or (exact and abs(constant) > _LARGEST_CONSTANT * self._peak(groups[0])):
            bias = round(constant / step)
            constant -= bias * step
        for index, group in enumerate(groups):
            first = replace(group, constant=constant) if index == 0 else group
            name = f"{self.name}_part{index + 1}" if exact or len(groups) > 1 else self.name
            terms.append(self._group_term(first, step, name, rounded=index == 0))

        bias += 1 << shift >> 1
        result = grid.coarser(max(floor_log2(step / grid.scale), 0))
        if len(terms) == 1 and (terms[0].weight, bias, shift) == (1, 0, 0) and groups:
            return terms[0].node, result
        return builder.add(
            Sum(bias, tuple(terms), shift, self.arithmetic.accumulator, name=self.name)
        ), result

    def _grouped(self, terms: Sequence[tuple[Bracket, int]]) -> list[Bracket]:
        """In the delta form, terms far smaller than the others get an accumulator of their own."""
        peaks = [self._peak(weight) * self._operand_peak(node) for weight, node in terms]
        left = opened_at = sum(peaks)
        members: list[list[int]] = []
        for index in sorted(range(len(terms)), key=lambda index: -peaks[index]):
            may_open = self.arithmetic.spare_bits > 0 and len(members) < _MOST_GROUPS
            if not members or (may_open and _GROUP_RATIO * left < opened_at):
                members.append([])
                opened_at = left
            members[-1].append(index)
            left -= peaks[index]
        return [Bracket(Fraction(0), tuple(terms[index] for index in sorted(group))) for group in members]

    def _group_term(self, group: Bracket, step: Fraction, name: str, rounded: bool) -> Term:
        wanted = max(step, self._finest_step(group))
        op = self._sum(group, wanted, rounded)
        note = f"{name}, in steps of 2^{floor_log2(wanted) - op.shift}" if len(op.terms) > 1 else ""
        return Term(int(wanted / step), self.builder.add(msgspec.structs.replace(op, name=name, note=note)))

    def _sum(self, bracket: Bracket, wanted: Fraction, rounded: bool = True, gain: float = 1) -> Sum:
        """The bracket in steps of `wanted`, which is no finer than its finest.

        `gain` is the typical size of all that multiplies the bracket.
        """
        arithmetic = self.arithmetic
        # A high word is shifted already.
        most_shift = 0 if arithmetic.high_word else arithmetic.accumulator - _KEPT_BITS
        step = max(self._finest_step(bracket), wanted / 2**most_shift)
        terms = []
        carried: dict[int, Fraction] = {}
        for weight, node in bracket.terms:
            variable = self.builder.variables[node]
            weight_step = step / self._product_scale(node)
            weight_gain = gain * widening.typical_size(self.builder, node)
            extra_bits = self._extra_bits(weight, weight_step, node, weight_gain)
            weight_step /= 2**extra_bits
            if self._peak(weight) < weight_step / 2:
                continue
            if weight.terms:
                inner = self._sum(weight, weight_step, gain=weight_gain)
                terms.append(Term(inner, node, variable.label, extra_bits))
                continue
            # Lags of one signal are nearly equal, so each makes up for the rounding of the one before.
            place = self.builder.place_in_line(node)
            owed = weight.constant + (carried.pop(place.line, 0) if place else 0)
            if rounded_weight := round(owed / weight_step):
                terms.append(Term(rounded_weight, node, _note(weight.constant, variable.label), extra_bits))
            if place:
                carried[place.line] = owed - rounded_weight * weight_step
        shift = floor_log2(wanted / step)
        bias = round(bracket.constant / step + (_HALF * len(terms) if arithmetic.high_word else 0))
        bias += (1 << shift >> 1) if rounded else 0
        note = _note(bracket.constant) if bracket.constant else "rounding"
        return Sum(
            bias, tuple(terms), shift, arithmetic.accumulator, arithmetic.high_word, note if bias else ""
        )

    def _extra_bits(self, weight: Bracket, step: Fraction, node: int, gain: float) -> int:
        """How many more bits this weight gets than a short product has room for."""
        if self.arithmetic.refinement == 1:
            return 0
        if weight.terms:
            error = float(step) * widening.ROUNDING * gain
        else:
            error = float(abs(weight.constant - round(weight.constant / step) * step)) * gain
        self._errors.append(error)
        if error <= self.largest_error:
            return 0
        most = min(MOST_TERM_SHIFT, self.arithmetic.accumulator - self.builder.ranges[node].bits)
        return min(most, floor_log2(step / self._finest_step(weight))) if weight.terms else most

    def _finest_step(self, bracket: Bracket) -> Fraction:
        """At which the sum fits its accumulator, and each weight a multiplier."""
        steps = [self._step_for(self._peak(bracket), self.arithmetic.accumulator)]
        for weight, node in bracket.terms:
            weight_step = self._step_for(self._peak(weight), self.arithmetic.operand_bits)
            if weight.terms:
                weight_step = max(weight_step, self._finest_step(weight))
            steps.append(weight_step * self._product_scale(node))
        return max(steps)

    def _step_for(self, peak: Fraction, bits: int) -> Fraction:
        return 1 / TWO ** floor_log2(2 ** (bits - 1) / (peak * self.margin)) if peak else Fraction(0)

    def _product_scale(self, node: int) -> Fraction:
        return self.builder.variables[node].grid.scale * (
            1 << HIGH_WORD_SHIFT if self.arithmetic.high_word else 1
        )

    def _operand_peak(self, node: int) -> Fraction:
        return self.builder.variables[node].grid.scale * self.builder.ranges[node].peak

    def _peak(self, bracket: Bracket) -> Fraction:
        return abs(bracket.constant) + sum(
            self._peak(w) * self._operand_peak(node) for w, node in bracket.terms
        )


def _lowest_bit(value: Fraction) -> Fraction:
    """The largest power of two of which the value is a multiple."""
    return Fraction(math.gcd(value.numerator, 1 << value.numerator.bit_length()), value.denominator)


def _note(coefficient: Fraction, label: str = "") -> str:
    number = "" if label and abs(coefficient) == 1 else f"{float(abs(coefficient)):.6g} "
    return f"{'-' if coefficient < 0 else '+'} {number}{label}".strip()
