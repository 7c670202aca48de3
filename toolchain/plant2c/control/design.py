"""A controller's horizon, penalties and gains, from its model and the noise in its log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plant2c.control.program import (
    FRACTION_BITS,
    MAX_HORIZON,
    MOVES,
    NO_RATE,
    Controller,
    Input,
    Output,
    Scale,
    real,
    row_times,
)
from plant2c.control.survey import PROBE, Survey
from plant2c.data.record import Floats
from plant2c.data.signals import Signal
from plant2c.errors import CheckError, InputError
from plant2c.fixed.program import Port, Program

_SAMPLES = 16
_GUARDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_USUAL_STRIDE, _LONGEST_STRIDE = 4, 64
_OUTPUT_PENALTY, _BREACH_WEIGHT = 3.0, 100.0
_FEWEST_WORDS = 1 << 14
_ONE = 2**FRACTION_BITS


@dataclass(frozen=True)
class Design:
    """All but the words, which wait for the integer model."""

    survey: Survey
    delay: int
    stride: int
    samples: int
    bias_gain: float
    push: Floats
    load_gain: float
    settling: int

    @classmethod
    def of(cls, survey: Survey) -> "Design":
        response = survey.response
        sizes = np.abs(response).max(axis=1)
        if not sizes.any(axis=0).all():
            idle = survey.fitted.inputs[survey.request.movable[int(sizes.max(axis=0).argmin())]].name
            raise CheckError(f"{idle!r} has no effect on the model: name it as a --disturbance")
        delays = [
            next(t for t, size in enumerate(column) if size > 1e-3 * column[: t + 64].max())
            for column in sizes.T
        ]
        delay = max(min(delays), int(survey.lead))
        # The quieter the measurements, the sooner the bias may follow them.
        noise = survey.noise()
        bias_gain = min(max(0.003 / (noise + 1e-9), 0.03), 0.3)
        push, load_gain, settling = np.zeros(response.shape[:0:-1]), 0.0, len(response) + round(8 / bias_gain)
        if survey.integrators:
            slope = response[-1] - response[-2]
            lag = len(response) - float(np.sum(response[-1] * slope) / np.sum(slope * slope))
            left, gains, right = np.linalg.svd(slope, full_matrices=False)
            inverse = (right.T / np.maximum(gains, 1e-12))[:, : survey.integrators] @ left.T[
                : survey.integrators
            ]
            # A PI loop around the model, as for an integrator with a lag, and gentle enough for the noise.
            most = min(64, 0.05 / (noise * math.sqrt(bias_gain / 2) + 1e-9))
            pace = max(
                2 * (min(max(lag, 1), len(response)) + 1 / bias_gain), float(np.abs(inverse).max()) / most
            )
            push, load_gain, settling = inverse / pace, 1 / (4 * pace), round(30 * pace)
        stride, samples = _horizon(survey, delay, max(delays))
        return cls(survey, delay, stride, samples, bias_gain, push, load_gain, min(settling, MAX_HORIZON))

    @property
    def horizon(self) -> int:
        return self.delay + self.stride * self.samples

    def _slopes(self, response: Floats, times: Sequence[int]) -> Floats:
        """Of each output at these times, by each move."""
        steps = np.concatenate([np.zeros((MOVES, *response.shape[1:])), response])[
            np.array(times)[:, None] + MOVES - np.arange(MOVES)
        ]
        steps[:, :-1] -= steps[:, 1:]
        return steps.transpose(0, 2, 3, 1).reshape(len(times) * response.shape[1], -1)

    def controller(self, program: Program) -> Controller:
        survey, request = self.survey, self.survey.request
        roots = np.sqrt(request.y_weight / request.y_weight.max())
        move_weights = request.move_weight / request.y_weight.max() / self.stride
        output_penalty = _OUTPUT_PENALTY * bool(np.isfinite([request.y_low, request.y_high]).any())
        guards = tuple(
            self.delay + ahead - 1
            for ahead in _GUARDS
            if output_penalty and ahead % self.stride and ahead < min(2, self.samples) * self.stride
        )
        times = row_times(self.delay, self.stride, self.samples, guards)
        slopes = [
            self._slopes(linear.step_response(self.horizon) * roots[:, None], times)
            for linear in (survey.typical, *map(survey.linear_at, (-0.6, 0.6)))
        ]
        differences = np.eye(MOVES) - np.eye(MOVES, k=-1)
        costed = slopes[0][: self.samples * len(roots)]
        spectrum = np.linalg.eigvalsh(
            costed.T @ costed + np.kron(np.diag(move_weights), differences.T @ differences)
        )
        input_penalty = 2 * math.sqrt(max(spectrum[0], 0) * spectrum[-1])
        # The whole cost is divided by this, so that the solver's matrix and the outputs stay within 16.
        column = max(np.square(each).sum(axis=0).max() for each in slopes)
        extent = max([4, *map(Signal.extent, survey.fitted.outputs, survey.reach)])
        divisor = max(
            ((1 + output_penalty) * column + 3 * input_penalty + 2 * move_weights.max()) / 16,
            (extent / 16) ** 2,
        )
        gains = roots / math.sqrt(divisor)
        return Controller(
            tuple(
                self._input(place, program.inputs[c], move_weights[place] / divisor, gains)
                for place, c in enumerate(request.movable)
            ),
            tuple(
                self._output(channel, port, float(gains[channel]))
                for channel, port in enumerate(program.outputs)
            ),
            request.options.float32,
            survey.lead,
            self.delay,
            self.stride,
            self.samples,
            guards,
            tuple(map(real, np.clip(slopes[0].T.ravel() / math.sqrt(divisor), -8, 8))),
            int(request.options.iterations),
            self.settling,
            real(max(input_penalty / divisor, 1 / 128)),
            output_penalty,
            real(_BREACH_WEIGHT / (_BREACH_WEIGHT + _OUTPUT_PENALTY)),
            real(self.bias_gain),
            real(self.load_gain),
        )

    def _input(self, place: int, port: Port, move_weight: float, gains: Floats) -> Input:
        """Limits round inwards, in exact arithmetic."""
        request, scale = self.survey.request, Fraction(port.encoding.scale)
        low, high = (
            (Fraction(float(end[place])) - Fraction(port.encoding.offset)) / scale
            for end in (request.low, request.high)
        )
        if low < port.low - 1 or high > port.high + 1:
            raise InputError(
                f"the limits of {port.name!r} go beyond its range of {port.limits}: widen --u-range"
            )
        lowest, highest, half = math.ceil(low), math.floor(high), float(high - low) / 2
        rate = NO_RATE
        if math.isfinite(request.rate[place]):
            # Less what two decoded doubles can differ by, so that the limit holds for those too.
            slack = 4 * Fraction(math.ulp(port.limits.reach_from(0)))
            rate = min(math.floor((Fraction(float(request.rate[place])) - slack) / scale), NO_RATE - 1)
        if half < _FEWEST_WORDS or rate < half / 2**14:
            raise InputError(
                f"the limits or the rate of {port.name!r} are too narrow to be resolved: widen them"
            )
        push = self.push[place] / np.where(gains > 0, gains, np.inf)
        words = (lowest + highest) // 2, lowest, highest, rate, round(half * PROBE)
        scales = Scale.of(_ONE / half), Scale.of(half / _ONE)
        low_end, high_end = self.survey.steep(place)
        return Input(
            request.movable[place],
            *words,
            *scales,
            real_rate=real(min(rate / half, 2)),
            move_weight=real(move_weight),
            steep_low=real(low_end),
            steep_high=real(high_end),
            pivot=real((low_end + high_end) / 2),
            push=tuple(map(real, push)),
        )

    def _output(self, channel: int, port: Port, gain: float) -> Output:
        request, span = self.survey.request, self.survey.fitted.outputs[channel].training
        middle, per_unit = (span.low + span.high) / 2, 2 * gain / span.width
        per_word = per_unit * port.encoding.scale * _ONE
        if not gain and np.isfinite([request.y_low[channel], request.y_high[channel]]).any():
            raise InputError(f"{port.name!r} has limits, so it needs a weight above zero")
        limits = (
            real(math.copysign(1e9, end) if math.isinf(end) else (end - middle) * per_unit)
            for end in (request.y_low[channel], request.y_high[channel])
        )
        return Output(
            int(port.encoding.encode(middle)),
            port.low,
            port.high,
            Scale.of(per_word),
            Scale.of(per_word / PROBE),
            *limits,
        )


def _horizon(survey: Survey, delay: int, longest_delay: int) -> tuple[int, int]:
    """The stride, and the number of samples that the cost looks at."""
    if asked := survey.request.options.horizon:
        if asked <= longest_delay + 1:
            raise InputError(
                f"the horizon must be over {longest_delay + 1} samples, to see past the dead time"
            )
        stride = -(-(asked - delay) // _SAMPLES)
        return stride, -(-(asked - delay) // stride)
    # For each output, how far it has got in the direction in which it ends.
    response = survey.typical.step_response(max(len(survey.response), delay + _SAMPLES * _LONGEST_STRIDE))
    final = response[len(survey.response) - 1]
    sizes = np.linalg.norm(final, axis=1)
    progress = (np.einsum("toi,oi->to", response, final) / (sizes + 1e-12))[
        delay:, sizes > 1e-3 * sizes.max()
    ]
    goal = np.minimum(0.63 * sizes[sizes > 1e-3 * sizes.max()], 1 if survey.integrators else np.inf)
    rise = int(np.argmax(np.r_[(progress[:-1] >= goal).all(axis=1), True])) + 1
    least = max(
        min(math.ceil(1.5 * rise / _SAMPLES), _USUAL_STRIDE),
        math.ceil((longest_delay - delay + 8) / _SAMPLES),
    )
    # Longer only if it must be: for a very slow plant, or one that first moves the wrong way.
    for stride in range(least, _LONGEST_STRIDE):
        seen = progress[stride - 1 : stride * _SAMPLES : stride]
        if (seen.mean(axis=0) >= np.minimum(0.1 * goal, 0.05) - 2 * seen.min(axis=0).clip(max=0)).all():
            return stride, _SAMPLES
    return _LONGEST_STRIDE, _SAMPLES
