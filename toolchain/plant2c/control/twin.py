"""The Python twin of runtime_c/p2c_mpc.h. It shares no code with the C, and gives the same bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.control.program import FRACTION_BITS, MOVES, NO_RATE, Loop, Scale
from plant2c.fixed.interpreter import Interpreter
from plant2c.graph.ops import Status

Reals = NDArray[Any]


class _Fixed:
    """In 64 bits, where the C has 32: an overflow there would show as a mismatch."""

    kind: Any = np.int64
    one: Any = 1 << FRACTION_BITS

    def of(self, values: Any) -> Any:
        return (np.asarray(values, dtype=float) * self.one).astype(self.kind)

    def from_fixed(self, values: Any) -> Reals:
        return np.array(values, self.kind)

    def to_fixed(self, value: Any) -> int:
        return int(value)

    def held(self, values: Any, reach: int) -> Any:
        return np.minimum(np.maximum(values, -reach * self.one), reach * self.one)

    def by(self, a: Any, b: Any) -> Any:
        return self.held((a * b + self.one // 2) >> FRACTION_BITS, 256)

    def dot(self, a: Reals, b: Reals) -> Any:
        return self.held((a @ b + self.one // 2) >> FRACTION_BITS, 256)

    def inverse(self, value: Any) -> Any:
        return self.one**2 // value

    def five_eighths(self, values: Reals) -> Reals:
        return (values >> 1) + (values >> 3)


class _Float(_Fixed):
    kind, one = np.float32, np.float32(1)

    def from_fixed(self, values: Any) -> Reals:
        return np.array(values, self.kind) * np.float32(2**-FRACTION_BITS)

    def to_fixed(self, value: Any) -> int:
        return int(float(value) * 2**FRACTION_BITS)

    def by(self, a: Any, b: Any) -> Any:
        return self.held(a * b, 256)

    def dot(self, a: Reals, b: Reals) -> Any:
        """Only a cumulative sum adds in the C's order."""
        return self.held((a * b).cumsum(-1)[..., -1], 256) if len(b) else np.float32(0)

    def inverse(self, value: Any) -> Any:
        return self.one / value

    def five_eighths(self, values: Reals) -> Reals:
        return np.float32(0.625) * values


def _within(value: int, low: int = -NO_RATE, high: int = NO_RATE) -> int:
    return min(max(value, low), high)


def _scaled(value: int, scale: Scale) -> int:
    return (value * scale.mantissa + (1 << scale.shift >> 1)) >> scale.shift


def _less_next(values: Reals) -> Reals:
    moves = values.reshape(-1, MOVES)
    return (moves - np.hstack([moves[:, 1:], np.zeros_like(moves[:, :1])])).ravel()


def _less_previous(values: Reals, first: Reals) -> Reals:
    moves = values.reshape(-1, MOVES)
    return (moves - np.column_stack([first, moves[:, :-1]])).ravel()


class ControlTwin:
    """Has the calls of the C interface, on words."""

    def __init__(self, loop: Loop) -> None:
        config = self._config = loop.controller
        n = self._numbers = _Float() if config.is_float else _Fixed()
        self._model, self._outputs = Interpreter(loop.plant), config.outputs * len(config.times)
        self._costed = len(config.outputs) * config.samples
        self._usual_slopes = n.of(config.usual_slopes).reshape(config.unknowns, -1)
        self._rates = n.of([each.real_rate for each in config.inputs])
        self._move_weights = n.of([each.move_weight for each in config.inputs]).repeat(MOVES)
        self._soft_lows, self._soft_highs = n.of(
            [(each.soft_low, each.soft_high) for each in self._outputs]
        ).T
        self._input_penalty, self._output_penalty = n.of([config.input_penalty, config.output_penalty])

    def init(self, u: Sequence[int], y: Sequence[int]) -> None:
        config, kind = self._config, self._numbers.kind
        self._model.init_at(u, y)
        self._last = [u[each.channel] for each in config.inputs]
        self._plan = self._last_moves().repeat(MOVES)
        self._load, self._duals, self._bias = (
            np.zeros(size, kind) for size in (len(config.inputs), config.limits, len(y))
        )
        for _ in range(config.settling):
            self._follow(u)
            self._estimate(y)

    def step(self, y: Sequence[int], setpoint: Sequence[int], given: Sequence[int]) -> tuple[list[int], int]:
        config, n, u = self._config, self._numbers, list(given)
        self._estimate(y)
        outputs, slopes = self._predict(u)
        wanted = self._clamped(setpoint)
        status = Status.SETPOINT_CLAMPED * (wanted != list(setpoint)) | Status.MEASUREMENT_CLAMPED * (
            self._clamped(y) != list(y)
        )
        target = self._reals(
            wanted, [each.centre for each in config.outputs], [each.to_real for each in config.outputs]
        )
        change = self._improvement(slopes, outputs, np.tile(target, config.samples) - outputs[: self._costed])

        plan, before = self._stepped(change).reshape(-1, MOVES), self._last_moves()
        for t in range(MOVES):
            before = plan[:, t] = np.clip(plan[:, t], before - self._rates, before + self._rates)
        expected = outputs + n.dot(slopes.T, plan.ravel() - self._plan)
        if config.output_penalty and ((expected < self._soft_lows) | (expected > self._soft_highs)).any():
            status |= Status.BREACH_PREDICTED
        for each, last, move in zip(config.inputs, self._last, plan[:, 0], strict=True):
            lowest, highest = _within(last - each.rate), _within(last + each.rate)
            u[each.channel] = _within(
                _within(self._moved(each.centre, move, each.to_word), lowest, highest), each.low, each.high
            )
            status |= Status.RATE_OVERRIDDEN * (not lowest <= u[each.channel] <= highest)
        self._plan = np.column_stack([plan[:, 1:], plan[:, -1]]).ravel()
        return u, int(status) | self._follow(u)

    def _stepped(self, change: Reals) -> Reals:
        n, inputs = self._numbers, self._config.inputs
        low, high, pivot = (
            n.of([(x.steep_low, x.steep_high, x.pivot) for x in inputs]).repeat(MOVES, axis=0).T
        )
        ends = np.where(self._plan > high, pivot, n.of(-1)), np.where(self._plan < low, pivot, n.of(1))
        return np.clip(self._plan + change, *ends)

    def _is_flat(self, secants: Reals) -> Any:
        """For each input, by the move that is held."""
        n, held = self._numbers, np.s_[MOVES - 1 :: MOVES, : self._costed]
        is_negative = self._usual_slopes[held] < 0
        usual, found = (
            np.where(is_negative, -each[held], each[held]).cumsum(1)[:, -1]
            for each in (self._usual_slopes, secants)
        )
        return (found < n.by(n.of(1 / 16), usual)) & (-found < n.by(n.of(1 / 4), usual))

    def _reals(self, words: Sequence[int], origins: Sequence[int], scales: Sequence[Scale]) -> Reals:
        gaps = zip(words, origins, scales, strict=True)
        return self._numbers.from_fixed(
            [
                _within(_scaled(_within(word - origin), scale), -(1 << 25), 1 << 25)
                for word, origin, scale in gaps
            ]
        )

    def _moved(self, word: int, real: Any, scale: Scale) -> int:
        return _within(word + _scaled(self._numbers.to_fixed(real), scale))

    def _clamped(self, words: Sequence[int]) -> list[int]:
        return [
            _within(word, each.low, each.high) for word, each in zip(words, self._config.outputs, strict=True)
        ]

    def _last_moves(self) -> Reals:
        inputs = self._config.inputs
        return self._numbers.held(
            self._reals(self._last, [each.centre for each in inputs], [each.to_real for each in inputs]), 1
        )

    def _estimate(self, y: Sequence[int]) -> None:
        config, n = self._config, self._numbers
        predicted = self._model.copy().step(self._fed)[0] if config.lead else self._predicted
        errors = self._reals(self._clamped(y), predicted, [each.to_real for each in config.outputs])
        self._bias = n.held(self._bias + n.by(n.of(config.bias_gain), errors - self._bias), 32)

    def _follow(self, u: Sequence[int]) -> int:
        config, n, self._fed = self._config, self._numbers, list(u)
        self._last = [u[each.channel] for each in config.inputs]
        for i, each in enumerate(config.inputs):
            push = n.of(0)
            for part in n.by(n.of(each.push), self._bias):
                push = n.held(push + part, 1)
            self._load[i] = n.held(self._load[i] + n.by(n.of(config.load_gain), push), 2)
            self._fed[each.channel] = self._moved(u[each.channel], self._load[i] + push, each.to_word)
        self._predicted, status = self._model.step(self._fed)
        return status

    def _rolled(self, moves: Sequence[Sequence[int]]) -> tuple[list[int], bool]:
        """The rows, and whether the model stopped at a clamp."""
        config, model = self._config, self._model.copy()
        outputs, flags = zip(
            *(model.step(moves[min(t, MOVES - 1)]) for t in range(config.horizon)), strict=True
        )
        is_stopped = any(each & (Status.OUTPUT_SATURATED | Status.STATE_SATURATED) for each in flags)
        return [word for time in config.times for word in outputs[time]], is_stopped

    def _predict(self, u: Sequence[int]) -> tuple[Reals, Reals]:
        config, moves, slopes = self._config, [list(u) for _ in range(MOVES)], []
        places = [(each, move) for each in config.inputs for move in moves]
        for (each, move), real in zip(places, self._plan + self._load.repeat(MOVES), strict=True):
            move[each.channel] = self._moved(each.centre, real, each.to_word)
        planned, is_stopped = self._rolled(moves)
        outputs = self._reals(
            planned, [each.centre for each in self._outputs], [each.to_real for each in self._outputs]
        )
        for (each, move), real in zip(places, self._plan, strict=True):
            kept = move[each.channel]
            move[each.channel] = _within(kept - each.probe if real > 0 else kept + each.probe)
            probed, move[each.channel] = self._rolled(moves)[0], kept
            higher, lower = (planned, probed) if real > 0 else (probed, planned)
            slopes.append(self._reals(higher, lower, [output.to_slope for output in self._outputs]))
        secants = self._numbers.held(np.array(slopes), 8)
        is_blind = is_stopped | self._is_flat(secants).repeat(MOVES)
        return outputs + np.tile(self._bias, len(config.times)), np.where(
            is_blind[:, None], self._usual_slopes, secants
        )

    def _factors(self, slopes: Reals) -> Reals:
        n, size = self._numbers, len(slopes)
        costed, guarded = np.hsplit(slopes, [self._costed])
        factors, couplings = np.zeros((size, size), n.kind), self._move_weights + self._input_penalty
        for j, coupling in enumerate(couplings):
            gram, unscaled = n.by(n.one + self._output_penalty, n.dot(costed, costed[j])), np.zeros(j, n.kind)
            if self._config.guards:
                gram = gram + n.by(self._output_penalty, n.dot(guarded, guarded[j]))
            for k in range(j):
                entry = gram[k] - n.dot(unscaled[:k], factors[k, :k])
                unscaled[k] = n.held(entry - coupling if k + 1 == j and j % MOVES else entry, 256)
                factors[j, k] = n.by(unscaled[k], factors[k, k])
            pivot = (
                gram[j]
                - n.dot(unscaled, factors[j, :j])
                + (self._input_penalty + (coupling + coupling if (j + 1) % MOVES else coupling))
            )
            factors[j, j] = n.inverse(min(max(pivot, self._input_penalty), 256 * n.one))
        return factors

    def _improvement(self, slopes: Reals, outputs: Reals, errors: Reals) -> Reals:
        config, n, size, factors = self._config, self._numbers, len(slopes), self._factors(slopes)
        steps, rates = _less_previous(self._plan, self._last_moves()), self._rates.repeat(MOVES)
        descent = n.dot(slopes[:, : self._costed], errors) - n.by(self._move_weights, _less_next(steps))
        lows = np.concatenate([-n.one - self._plan, -rates - steps, self._soft_lows - outputs])[
            : config.limits
        ]
        highs = np.concatenate([n.one - self._plan, rates - steps, self._soft_highs - outputs])[
            : config.limits
        ]
        shares, copies = (
            n.of([1] * 2 * size + [config.softness] * (config.limits - 2 * size)),
            np.zeros_like(self._duals),
        )
        for _ in range(config.iterations):
            pulls = copies - self._duals
            x = descent + n.by(self._input_penalty, pulls[:size] + _less_next(pulls[size : 2 * size]))
            if config.output_penalty:
                x += n.by(self._output_penalty, n.dot(slopes, pulls[2 * size :]))
            for j in range(size):
                x[j] = n.held(x[j] - n.dot(factors[j, :j], x[:j]), 256)
            for j in reversed(range(size)):
                x[j] = n.held(n.by(factors[j, j], x[j]) - n.dot(factors[j + 1 :, j], x[j + 1 :]), 4)
            values = np.concatenate(
                [x, _less_previous(x, np.zeros_like(self._rates)), n.held(n.dot(slopes.T, x), 8)]
            )[: config.limits]
            wanted = values + n.five_eighths(values - copies) + self._duals
            self._duals = n.held(n.by(shares, wanted - np.clip(wanted, lows, highs)), 32)
            copies = n.held(wanted - self._duals, 32)
        return x
