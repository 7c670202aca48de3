"""The twin of runtime_c/p2c_admm.h: a controller's quadratic program, by a fixed number of iterations."""

from dataclasses import dataclass

import numpy as np

from plant2c.control.arithmetic import PRODUCT_BOUND, FixedArithmetic, Reals
from plant2c.control.program import MOVES, Controller

# Where values saturate. A move's whole range is 2.
_CHANGE_BOUND = 4
_RISE_BOUND = 8
_DUAL_BOUND = 32


def minus_previous(values: Reals, first: Reals) -> Reals:
    """Each move less the same input's previous one, which for its first move is in `first`."""
    moves = values.reshape(-1, MOVES)
    return (moves - np.column_stack([first, moves[:, :-1]])).ravel()


def _minus_next(values: Reals) -> Reals:
    moves = values.reshape(-1, MOVES)
    return (moves - np.hstack([moves[:, 1:], np.zeros_like(moves[:, :1])])).ravel()


@dataclass(frozen=True)
class Problem:
    """One sample's linearisation about the plan."""

    plan: Reals
    steps: Reals
    """The plan's own, from one move to the next."""
    rates: Reals
    """For each input."""
    outputs: Reals
    """By row."""
    slopes: Reals
    """By move and row."""
    errors: Reals
    """The set points less the outputs, at the rows that the cost looks at."""


class Solver:
    """It keeps its dual variables from one sample to the next."""

    def __init__(self, config: Controller, numbers: FixedArithmetic) -> None:
        self._config = config
        self._numbers = numbers
        self._cost_rows = len(config.outputs) * config.samples
        self._move_weights = numbers.of([each.move_weight for each in config.inputs]).repeat(MOVES)
        self._input_penalty = numbers.of(config.input_penalty)
        self._output_penalty = numbers.of(config.output_penalty)
        rows = config.outputs * len(config.times)
        self._soft_lows = numbers.of([each.soft_low for each in rows])
        self._soft_highs = numbers.of([each.soft_high for each in rows])
        # The share of an excess that an iteration removes: all of it from a hard limit.
        self._shares = numbers.of(np.full(config.constraints, config.softness))
        self._shares[: 2 * config.unknowns] = numbers.one
        self.reset()

    def reset(self) -> None:
        self._duals = self._numbers.zeros(self._config.constraints)

    def breaches(self, outputs: Reals) -> bool:
        if not self._config.output_penalty:
            return False
        return bool(((outputs < self._soft_lows) | (outputs > self._soft_highs)).any())

    def solve(self, problem: Problem) -> Reals:
        """The change to the plan."""
        n = self._numbers
        size = self._config.unknowns
        slopes = problem.slopes
        factors = self._factor_ldl(slopes)
        smoothing = n.multiply(self._move_weights, _minus_next(problem.steps))
        descent = n.dot(slopes[:, : self._cost_rows], problem.errors) - smoothing
        lows, highs = self._bounds(problem)
        copies = np.zeros_like(self._duals)
        for _ in range(self._config.iterations):
            box, rate, soft = np.split(copies - self._duals, [size, 2 * size])
            change = descent + n.multiply(self._input_penalty, box + _minus_next(rate))
            if self._config.output_penalty:
                change += n.multiply(self._output_penalty, n.dot(slopes, soft))
            self._solve_ldl(factors, change)
            values = self._constrained(slopes, change)
            relaxed = values + n.five_eighths(values - copies) + self._duals
            excess = relaxed - np.clip(relaxed, lows, highs)
            self._duals = n.saturate(n.multiply(self._shares, excess), _DUAL_BOUND)
            copies = n.saturate(relaxed - self._duals, _DUAL_BOUND)
        return change

    def _bounds(self, problem: Problem) -> tuple[Reals, Reals]:
        """On what `_constrained` gives."""
        one = self._numbers.one
        rates = problem.rates.repeat(MOVES)
        lows = [-one - problem.plan, -rates - problem.steps, self._soft_lows - problem.outputs]
        highs = [one - problem.plan, rates - problem.steps, self._soft_highs - problem.outputs]
        count = self._config.constraints
        return np.concatenate(lows)[:count], np.concatenate(highs)[:count]

    def _constrained(self, slopes: Reals, change: Reals) -> Reals:
        """What a change does to the moves, to their steps and to the outputs."""
        n = self._numbers
        parts = [change, minus_previous(change, n.zeros(len(self._config.inputs)))]
        if self._config.output_penalty:
            parts.append(n.saturate(n.dot(slopes.T, change), _RISE_BOUND))
        return np.concatenate(parts)

    def _factor_ldl(self, slopes: Reals) -> Reals:
        """The system's matrix as L D L'. Below the diagonal is L, and on it the inverse of D."""
        n = self._numbers
        costed, guarded = np.hsplit(slopes, [self._cost_rows])
        factors = n.zeros((len(slopes), len(slopes)))
        for j, coupling in enumerate(self._move_weights + self._input_penalty):
            gram = n.multiply(n.one + self._output_penalty, n.dot(costed, costed[j]))
            if self._config.guards:
                gram = gram + n.multiply(self._output_penalty, n.dot(guarded, guarded[j]))
            is_first_move = j % MOVES == 0
            is_last_move = (j + 1) % MOVES == 0
            unscaled = n.zeros(j)  # this row of L D
            for k in range(j):
                entry = gram[k] - n.dot(unscaled[:k], factors[k, :k])
                if k + 1 == j and not is_first_move:
                    entry = entry - coupling
                unscaled[k] = n.saturate(entry, PRODUCT_BOUND)
                factors[j, k] = n.multiply(unscaled[k], factors[k, k])
            penalties = self._input_penalty + (coupling if is_last_move else coupling + coupling)
            pivot = gram[j] - n.dot(unscaled, factors[j, :j]) + penalties
            factors[j, j] = n.reciprocal(min(max(pivot, self._input_penalty), PRODUCT_BOUND * n.one))
        return factors

    def _solve_ldl(self, factors: Reals, x: Reals) -> None:
        """In place."""
        n = self._numbers
        for j in range(len(x)):
            x[j] = n.saturate(x[j] - n.dot(factors[j, :j], x[:j]), PRODUCT_BOUND)
        for j in reversed(range(len(x))):
            later = n.dot(factors[j + 1 :, j], x[j + 1 :])
            x[j] = n.saturate(n.multiply(factors[j, j], x[j]) - later, _CHANGE_BOUND)
