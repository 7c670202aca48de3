"""What the functions of NAME_slopes.h must give, bit for bit. It shares no code with the C.

A rollout's slopes come from the chain rule: for each move and input, a tangent of the state is carried
through the Jacobian of each sample in turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.fixed import interpreter as integer_interpreter
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.program import Program
from plant2c.floating.interpreter import Single, Singles, Step
from plant2c.floating.program import needed
from plant2c.jacobians.lower import dropped_bits
from plant2c.jacobians.program import SLOPE_FRACTION_BITS, Entry, FloatJacobian, IntegerJacobian

# An integer tangent has twice a slope's fraction bits, and saturates where a slope would.
_TANGENT_FRACTION_BITS = 2 * SLOPE_FRACTION_BITS
_LARGEST_SLOPE = (1 << 31) - 1
_LARGEST_TANGENT = _LARGEST_SLOPE << SLOPE_FRACTION_BITS


@dataclass(frozen=True)
class Slopes:
    """From one state and one plan of moves."""

    state: NDArray[Any]
    jacobian: NDArray[Any]
    """[[a, b], [c, d]], at the first move."""
    y: NDArray[Any]
    """By sample and output."""
    rollout: NDArray[Any]
    """By sample, output, move and input."""


@dataclass(frozen=True)
class _Numbers:
    """How one kind of arithmetic carries a tangent."""

    type: type
    zero: Any
    one: Any
    add_product: Callable[[Any, Entry, Any, Any], Any]
    """A total, plus an entry's value times a tangent."""
    slope: Callable[[Any, int], Any]
    """A number with this many fraction bits, as the C gives it out."""


def _add_integers(total: int, entry: Entry, value: int, tangent: int) -> int:
    return min(max(total + (value * tangent >> entry.fraction_bits), -_LARGEST_TANGENT), _LARGEST_TANGENT)


def _nearest_slope(number: int, fraction_bits: int) -> int:
    dropped = fraction_bits - SLOPE_FRACTION_BITS
    return (number + (1 << dropped >> 1)) >> dropped


_INTEGERS = _Numbers(np.int32, 0, 1 << _TANGENT_FRACTION_BITS, _add_integers, _nearest_slope)
_FLOATS = _Numbers(
    Single,
    Single(0),
    Single(1),
    add_product=lambda total, _, value, tangent: total + value * tangent,
    slope=lambda number, _: number,
)


def integer_slopes(
    jacobian: IntegerJacobian,
    model: Program,
    start: integer_interpreter.Interpreter,
    moves: Sequence[Sequence[int]],
    horizon: int,
) -> tuple[Slopes, int]:
    """From the state of `start`, which is left as it is; and the rollout's status."""
    stateless = integer_interpreter.Interpreter(jacobian.program)
    drops = [dropped_bits(line) for line in model.lines for _ in range(line.depth)]
    running = start.copy()
    states = []
    values = []
    outputs = []
    status = 0
    for sample in range(horizon):
        move = moves[min(sample, len(moves) - 1)]
        states.append([word >> dropped for word, dropped in zip(running.state, drops, strict=False)])
        held = running.state[len(drops) :]
        u = [last if word == missing_word(32) else word for word, last in zip(move, held, strict=False)]
        values.append(stateless.step([*states[-1], *u])[0])
        y, flags = running.step(move)
        outputs.append(y)
        status |= flags
    return _chained(_INTEGERS, jacobian.entries, values, states[0], outputs, np.shape(moves)), status


def float_step(jacobian: FloatJacobian, x: Singles, u: Singles) -> tuple[Singles, Singles, list[Single]]:
    """y(k), the next state, and the values of the Jacobian's entries."""
    program = jacobian.step
    histories = np.split(x, np.cumsum([line.depth for line in program.lines]))[:-1]
    kept = [
        list((history - Single(line.centre)) * Single(1 / line.scale))
        for line, history in zip(program.lines, histories, strict=True)
    ]
    inputs = np.where(np.isfinite(u), u, np.array([port.mean for port in program.inputs], dtype=Single))
    wanted = [*program.results, *program.extras, *(line.source for line in program.lines)]
    values = Step(program, kept, inputs).evaluate(needed(program.nodes, wanted, "free run"))
    advanced = []
    for line, history in zip(program.lines, histories, strict=True):
        advanced += [in_own_unit(values[line.source], line.centre, line.scale), *history[:-1]]
    y = [values[node] for node in program.results]
    return (
        np.array(y, dtype=Single),
        np.array(advanced, dtype=Single),
        [values[node] for node in program.extras],
    )


def in_own_unit(kept: Any, centre: float, scale: float) -> Single:
    scaled = Single(kept) * Single(scale)
    return Single(centre) + scaled if centre else scaled


def float_slopes(jacobian: FloatJacobian, x: Singles, moves: Singles, horizon: int) -> Slopes:
    state = x
    values = []
    outputs = []
    for sample in range(horizon):
        y, state, found = float_step(jacobian, state, moves[min(sample, len(moves) - 1)])
        values.append(found)
        outputs.append(y)
    return _chained(_FLOATS, jacobian.entries, values, x, outputs, moves.shape)


def _chained(
    numbers: _Numbers,
    entries: Sequence[Entry],
    values: Sequence[Sequence[Any]],
    state: Any,
    y: Sequence[Any],
    plan_shape: tuple[int, ...],
) -> Slopes:
    """`values` are the entries' at each sample."""
    moves, inputs = plan_shape
    states = len(state)
    outputs = len(y[0])
    jacobian: NDArray[Any] = np.zeros((states + outputs, states + inputs), numbers.type)
    for entry in entries:
        jacobian[entry.row, entry.column] = numbers.slope(values[0][entry.value], entry.fraction_bits)

    rollout: NDArray[Any] = np.zeros((len(y), outputs, moves, inputs), numbers.type)
    for move, moved in np.ndindex(moves, inputs):
        tangent = [numbers.zero] * states
        for sample in range(move, len(y)):
            direction = [*tangent, *[numbers.zero] * inputs]
            if move == min(sample, moves - 1):
                direction[states + moved] = numbers.one
            totals = [numbers.zero] * (states + outputs)
            for entry in entries:
                value = values[sample][entry.value]
                totals[entry.row] = numbers.add_product(
                    totals[entry.row], entry, value, direction[entry.column]
                )
            tangent = totals[:states]
            rollout[sample, :, move, moved] = [
                numbers.slope(t, _TANGENT_FRACTION_BITS) for t in totals[states:]
            ]
    return Slopes(np.array(state, numbers.type), jacobian, np.array(y, numbers.type), rollout)
