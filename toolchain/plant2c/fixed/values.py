"""What each real node is during lowering, and the ways to make a word of it.

A real node is an exact polynomial in the integer nodes so far. Nothing is computed, and so nothing is
rounded, until a value has to be clamped, stored, compared or multiplied.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

from plant2c.data.signals import Span, roundest
from plant2c.errors import CheckError
from plant2c.fixed import algebra, program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.arithmetic import Arithmetic
from plant2c.fixed.builder import TWO, Builder, Grid, Variable
from plant2c.fixed.encoding import scale_exponent
from plant2c.fixed.program import Watch
from plant2c.fixed.proof import Range
from plant2c.fixed.sums import compute, convert, on_other_grid
from plant2c.graph import ops
from plant2c.graph.ranges import Interval, Ranges, point, total

_TINY = Fraction(1, 1 << 100)  # stands in for a size of zero, which has no scale
_MOST_REPEATED_FACTORS = 2  # a longer value that several nodes read is computed once
_MOST_OVERESTIMATE = 8  # if the integers' range is wider than this times the true one, a clamp narrows it
_LONGEST_FORMULA = 48
_ELLIPSIS = "..."


@dataclass(frozen=True)
class Word:
    """An integer node that counts from zero: the value is word * scale * factor."""

    node: int
    scale: Fraction
    """A power of two."""
    factor: Fraction

    @property
    def step(self) -> Fraction:
        return self.scale * self.factor

    def covering(self, bounds: Interval) -> Range:
        """The fewest words that reach both ends."""
        return Range(
            math.floor(Fraction(bounds.low) / self.step), math.ceil(Fraction(bounds.high) / self.step)
        )


class Values:
    def __init__(self, graph: ops.Graph, arithmetic: Arithmetic, signal_bits: int) -> None:
        self.graph = graph
        self.arithmetic = arithmetic
        self.builder = Builder(signal_bits, arithmetic)
        self.of: dict[ops.Node, Polynomial] = {}
        self.variables: dict[ops.Node, Variable] = {}
        """For the real nodes that are one integer node, but for an offset and a unit."""
        self.formulas: dict[ops.Node, str] = {}
        self.readers: dict[ops.Node, set[ops.Node]] = defaultdict(set)
        for node, op in enumerate(graph.nodes):
            for operand in ops.operands_of(op):
                self.readers[operand].add(node)
        self._factors: dict[ops.Node, Polynomial] = {}
        self._placed: dict[tuple[ops.Node, Grid], Variable] = {}
        self._arguments: dict[ops.Node, str] = {}
        self._counts = Counter[str]()

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.graph)

    def numbered(self, kind: str) -> str:
        """A new name, such as quotient2."""
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    def name_of(self, node: ops.Node) -> str:
        """For the C."""
        if variable := self.variables.get(node):
            return self.builder.nodes[variable.node].name
        if node not in self._arguments:
            self._arguments[node] = self.numbered("argument")
        return self._arguments[node]

    def label_of(self, node: ops.Node) -> str:
        """For the C's notes, where the node has a word of its own."""
        return self.variables[node].label if node in self.variables else self.name_of(node)

    def formula_of(self, node: ops.Node) -> str:
        """For the C's notes: the node in terms of named values, or "..." if that would be long."""
        if node in self.variables:
            return self.variables[node].label
        if node not in self.formulas:
            op = self.graph.nodes[node]
            text = self._spelt(op) if isinstance(op, ops.Polynomial) else _ELLIPSIS
            self.formulas[node] = text if len(text) <= _LONGEST_FORMULA else _ELLIPSIS
        return self.formulas[node]

    def factor_of(self, node: ops.Node) -> str:
        """Its formula, in brackets if it needs them."""
        text = self.formula_of(node)
        return f"({text})" if " " in text else text

    def _spelt(self, op: ops.Polynomial) -> str:
        factors = [
            f"({self.formula_of(operand)} {'+' if origin < 0 else '-'} {abs(origin):.6g})"
            if origin
            else self.factor_of(operand)
            for operand, origin in zip(op.operands, op.origins, strict=True)
        ]
        terms = []
        for term, coefficient in zip(op.terms, op.coefficients, strict=True):
            number = [] if term and abs(coefficient) == 1 else [f"{abs(coefficient):.6g}"]
            terms.append(" ".join(["-" if coefficient < 0 else "+", *number, *(factors[i] for i in term)]))
        if op.terms == ((0,),) and op.coefficients == (1,) and op.origins[0]:
            return factors[0][1:-1]
        return " ".join(terms).removeprefix("+ ")

    def reach(self, value: Polynomial) -> Interval:
        """What the polynomial can be, for all that the ranges of its integer nodes say."""

        def of_variable(node: int) -> Interval:
            grid = self.builder.variables[node].grid
            return Interval(*(float((word - grid.zero) * grid.scale) for word in self.builder.ranges[node]))

        return total(
            reduce(Interval.times, map(of_variable, monomial), point(float(coefficient)))
            for monomial, coefficient in value.items()
        )

    def bounds(self, node: ops.Node, reader: ops.Node | None = None) -> Interval:
        """The finite interval in which the node lies, whenever it or this reader of it matters."""
        real = self.ranges[node] if reader is None else self.ranges.of_operand(reader, node)
        return real.within(self.reach(self.of[node]))

    def expand(self, op: ops.Polynomial) -> Polynomial:
        multiplied = _multiplied(op)
        factors = []
        for operand, origin in zip(op.operands, op.origins, strict=True):
            value = self._as_factor(operand) if operand in multiplied else self.of[operand]
            factors.append(algebra.plus(value, -Fraction(origin)))
        return algebra.combined(
            part
            for term, coefficient in zip(op.terms, op.coefficients, strict=True)
            for part in algebra.product(Fraction(coefficient), (factors[place] for place in term)).items()
        )

    def _as_factor(self, node: ops.Node) -> Polynomial:
        """A sum is computed before it is multiplied, since multiplying it out would cost more."""
        value = self.of[node]
        if algebra.factor_count(value) <= 1:
            return value
        if node not in self._factors:
            name = self.numbered("factor")
            bounds = self.bounds(node)
            if self.reach(value).width > _MOST_OVERESTIMATE * bounds.width:
                self._factors[node] = self.computed(value, bounds, name).value
            else:
                self._factors[node] = self.as_word(node, self.arithmetic.operand_bits, name).value
        return self._factors[node]

    def share(self, node: ops.Node) -> None:
        """Compute a long value once, if it would otherwise be copied into the sums of several readers."""
        readers = [self.graph.nodes[reader] for reader in self.readers[node]]
        is_copied = any(isinstance(op, ops.Polynomial) and node not in _multiplied(op) for op in readers)
        is_long = algebra.factor_count(self.of[node]) > _MOST_REPEATED_FACTORS
        if is_long and is_copied and len(readers) > 1:
            self.variables[node] = self.computed(self.of[node], self.bounds(node), self.numbered("shared"))
            self.of[node] = self.variables[node].value

    def grid_for(self, nodes: Sequence[ops.Node], bits: int, centre: Fraction | None = None) -> Grid:
        """One on which a word of this width holds any of these values."""
        builder = self.builder
        centre = self.of[nodes[0]].get((), Fraction(0)) if centre is None else centre

        def size(monomial: algebra.Monomial) -> Fraction | int:
            return math.prod(builder.ranges[n].peak * builder.variables[n].grid.scale for n in monomial)

        shifted = (algebra.plus(self.of[node], -centre) for node in nodes)
        peak = max(
            sum(abs(coefficient) * size(monomial) for monomial, coefficient in value.items())
            for value in shifted
        )
        return Grid(centre, TWO ** scale_exponent(Fraction(peak) or _TINY, bits))

    def on_grid(self, node: ops.Node, grid: Grid, name: str) -> Variable:
        if (node, grid) not in self._placed:
            word, found = compute(self.builder, self.arithmetic, self.of[node], grid, name)
            self._placed[node, grid] = convert(
                self.builder, Variable(word, found, name), grid, f"{name}_scaled"
            )
        return self._placed[node, grid]

    def as_word(self, node: ops.Node, bits: int, name: str) -> Variable:
        return self.on_grid(node, self.grid_for([node], bits), name)

    def working_grid(self, bounds: Interval) -> Grid:
        """For a value inside the step, with the digits of a state. It has zero as a word, exactly."""
        centre = Fraction(roundest(Span(*bounds), whole=False) if bounds.width else bounds.low)
        peak = max(Fraction(bounds.high) - centre, centre - Fraction(bounds.low))
        bits, spare_bits = self.arithmetic.working_bits
        return Grid(centre, TWO ** scale_exponent(peak or _TINY, bits)).with_spare_bits(spare_bits)

    def computed(self, value: Polynomial, bounds: Interval, name: str) -> Variable:
        """A new variable for a value that lies within these bounds."""
        grid = self.working_grid(bounds)
        return self.builder.define(self.word_on(value, grid, bounds, name), grid, name)

    def word_on(self, value: Polynomial, grid: Grid, bounds: Interval, name: str, clip: bool = False) -> int:
        """The value's word on this grid. With `clip`, the value may pass the bounds, and stops at them."""
        if (known := algebra.constant_of(value)) is not None:
            return self.builder.constant(round(grid.counts(point(float(known)).within(bounds).low)))
        variable = self._summed(value, grid, f"{name}_sum" if clip else name)
        found = variable.grid
        low, high = (round(found.counts(end)) for end in bounds)
        # The proof knows only the integers' ranges, which may pass the one bit that the grid spares.
        most = 2 * Range(low, high).peak
        if clip or not Range(-most, most).covers(self.builder.ranges[variable.node]):
            wanted = name if clip else f"{name}_limited"
            variable = self.clamp(Variable(variable.node, found, name), Watch(low, high, 0), wanted)
        return on_other_grid(self.builder, variable, grid, f"{name}_scaled")

    def word_from_zero(self, value: Polynomial, bounds: Interval, bits: int, name: str) -> Word:
        """Within the bounds it fits this width. A lone coefficient stays outside it, as the word's factor."""
        coefficients = [coefficient for monomial, coefficient in value.items() if monomial]
        factor = abs(coefficients[0]) if len(coefficients) == 1 else Fraction(1)
        value = algebra.product(1 / factor, [value])
        scale = TWO ** scale_exponent(Fraction(bounds.peak) / factor or _TINY, bits)
        if sole := algebra.sole_variable(value):
            own = self.builder.variables[sole[0]].grid.scale
            if value.get((), 0) % own == 0:  # a finer word would only end in zeros
                scale = max(scale, own)
        variable = self._summed(value, Grid(Fraction(0), scale), name)
        return Word(variable.node, variable.grid.scale, factor)

    def _summed(self, value: Polynomial, grid: Grid, name: str) -> Variable:
        """On this grid or, if no accumulator holds that, on a coarser one."""
        sole = algebra.sole_variable(value)
        if sole and sole[1] == 1:  # a variable plus a constant, which usually needs only a change of scale
            own = self.builder.variables[sole[0]].grid
            variable = Variable(sole[0], Grid(value.get((), Fraction(0)), own.scale, own.zero), name)
            ends = [variable.grid.value_of(word) for word in (0, *self.builder.ranges[sole[0]])]
            size = max(ends) - min(ends) + abs(ends[0] - grid.value_of(0)) + max(own.scale, grid.scale)
            if size / min(own.scale, grid.scale) < 2 ** (self.arithmetic.accumulator - 1):
                return Variable(on_other_grid(self.builder, variable, grid, name), grid, name)
        node, found = compute(self.builder, self.arithmetic, value, grid, name)
        return Variable(node, found, name)

    def narrowed(self, word: int, limits: Range, name: str) -> int:
        """A word that passes these limits only by rounding, or where its value does not matter."""
        note = "No word that matters is outside this range, but the proof needs to be shown that."
        return self.builder.add(program.Clamp(word, Watch(*limits, flag=0), name=name, note=note))

    def clamp(self, value: Variable, limits: Watch, name: str, familiar: Watch | None = None) -> Variable:
        grid = value.grid
        if limits.low >= limits.high:
            raise CheckError(
                f"the terms of {value.label} are too large beside its range: no digits would be left"
            )
        low, high = (float(grid.value_of(word)) for word in (limits.low, limits.high))
        note = f"{value.label}, clamped between {low:.7g} and {high:.7g}"
        if familiar and (familiar.low, familiar.high) == (limits.low, limits.high):  # one test serves both
            limits = Watch(limits.low, limits.high, limits.flag | familiar.flag)
            familiar = None
        node = self.builder.add(program.Clamp(value.node, limits, familiar, name=name, note=note))
        return Variable(node, grid, value.label)


def _multiplied(op: ops.Polynomial) -> set[ops.Node]:
    """The operands that are in a product with others."""
    return {op.operands[place] for term in op.terms if len(term) > 1 for place in term}
