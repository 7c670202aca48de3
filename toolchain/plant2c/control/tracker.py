"""The twin of runtime_c/p2c_tracker.h: the model that runs beside the plant, and what it gets wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plant2c.control.arithmetic import FixedArithmetic, clamp_word
from plant2c.control.program import Loop
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.screening import Sensor
from plant2c.graph.ops import Status

MISSING = missing_word(32)

# Where values saturate. A move's whole range is 2.
_BIAS_BOUND = 32
_INJECTION_BOUND = 1
_LOAD_BOUND = 2


def _believes(sensor: Sensor, reading: int, expected: int) -> bool:
    if sensor.believed is not None:
        return sensor.screen(reading, expected)
    # An integrating plant can rest anywhere, so only the training range can vouch for a first measurement.
    nearest = clamp_word(reading, sensor.gate.familiar_low, sensor.gate.familiar_high)
    sensor.believed = nearest
    is_believed = sensor.screen(reading, nearest)
    sensor.believed = reading if is_believed else None
    return is_believed


class Tracker:
    """It begins at rest, beside a plant that rests at `u` and `y`."""

    def __init__(self, loop: Loop, numbers: FixedArithmetic, u: Sequence[int], y: Sequence[int]) -> None:
        config = loop.controller
        self._config = config
        self._numbers = numbers
        self._sensors = [Sensor(gate, MISSING) for gate in loop.gates]
        self._offsets = [0] * len(y)
        self._missing_for = [0] * len(y)
        self._predicted = self.clamped(
            [each.centre if word == MISSING else word for word, each in zip(y, config.outputs, strict=True)]
        )
        self.bias = numbers.zeros(len(y))
        self.load = numbers.zeros(len(config.inputs))
        self.model = Interpreter(loop.plant)
        self.model.init_at(u, self._predicted)
        if config.integrates:
            self._settle_integrating(u, y)
        else:
            self._settle_stable(u, y)
        for o, (sensor, word) in enumerate(zip(self._sensors, y, strict=True)):
            is_dead = self._missing_for[o] and not sensor.gate.is_possible(word)
            self._missing_for[o] = config.fault_samples if is_dead else 0

    def _settle_integrating(self, u: Sequence[int], y: Sequence[int]) -> None:
        for _ in range(self._config.settling):
            self.advance(u)
            self.measure(y)

    def _settle_stable(self, u: Sequence[int], y: Sequence[int]) -> None:
        """An unfamiliar measurement must agree with where the model rests."""
        for _ in range(self._config.settling):
            self.advance(u)
        self._predict_measurement()
        for sensor, word, predicted in zip(self._sensors, y, self._predicted, strict=True):
            sensor.believed = word if sensor.gate.is_familiar(word) else predicted
        self._screen(y)
        self._update_bias(self._numbers.one)

    @property
    def expected(self) -> list[int]:
        """Each measurement if it was believed, and otherwise what it should have been."""
        return [clamp_word(sum(pair)) for pair in zip(self._predicted, self._offsets, strict=True)]

    @property
    def has_lasting_fault(self) -> bool:
        return any(
            output.is_needed and samples >= self._config.fault_samples
            for output, samples in zip(self._config.outputs, self._missing_for, strict=True)
        )

    def clamped(self, words: Sequence[int]) -> list[int]:
        """To the outputs' ranges."""
        pairs = zip(words, self._config.outputs, strict=True)
        return [clamp_word(word, each.low, each.high) for word, each in pairs]

    def measure(self, y: Sequence[int]) -> int:
        self._predict_measurement()
        status = self._screen(y)
        self._update_bias(self._numbers.of(self._config.bias_gain))
        return status

    def resynchronise(self) -> None:
        """Catch up with the plant at once, when its sensors come back after a failsafe."""
        if not self._config.integrates:
            self._update_bias(self._numbers.one)
            return
        expected = self.expected
        self._predicted = self.clamped(expected)
        self._offsets = [clamp_word(a - b) for a, b in zip(expected, self._predicted, strict=True)]
        self.bias[:] = 0
        self.model.init_at(self.fed, self._predicted)

    def advance(self, u: Sequence[int]) -> int:
        """Step the model on the inputs that the plant gets."""
        self.fed = list(u)
        self.last = [u[each.channel] for each in self._config.inputs]
        if self._config.integrates:
            self._inject()
        self._predicted, status = self.model.step(self.fed)
        return status

    def _inject(self) -> None:
        """A PI loop holds the model beside the plant. Its integral is the unmeasured load."""
        n = self._numbers
        is_measured = np.equal(self._missing_for, 0)
        for i, each in enumerate(self._config.inputs):
            injection = n.of(0)
            for part in n.multiply(n.of(each.injection_gains), self.bias)[is_measured]:
                injection = n.saturate(injection + part, _INJECTION_BOUND)
            rise = n.multiply(n.of(self._config.load_gain), injection)
            self.load[i] = n.saturate(self.load[i] + rise, _LOAD_BOUND)
            self.fed[each.channel] = n.add_to_word(self.last[i], self.load[i] + injection, each.to_word)

    def _predict_measurement(self) -> None:
        if self._config.lead:
            self._predicted, _ = self.model.copy().step(self.fed)

    def _screen(self, y: Sequence[int]) -> int:
        status = 0
        for o, (word, expected, clamped) in enumerate(zip(y, self.expected, self.clamped(y), strict=True)):
            if _believes(self._sensors[o], word, expected):
                self._offsets[o] = clamp_word(word - self._predicted[o])
                self._missing_for[o] = 0
                if word != clamped:
                    status |= Status.MEASUREMENT_CLAMPED
            else:
                self._missing_for[o] = min(self._missing_for[o] + 1, self._config.fault_samples)
                status |= Status.SIGNAL_MISSING
        return status

    def _update_bias(self, gain: Any) -> None:
        n = self._numbers
        for o, output in enumerate(self._config.outputs):
            if not self._missing_for[o]:
                measured = clamp_word(self._sensors[o].believed, output.low, output.high)
                (error,) = n.of_words([measured], [self._predicted[o]], [output.to_real])
                self.bias[o] = n.saturate(self.bias[o] + n.multiply(gain, error - self.bias[o]), _BIAS_BOUND)
