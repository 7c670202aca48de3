"""The reference for an estimator's C: it screens the signals, and an interpreter runs the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plant2c.estimation.program import Estimator
from plant2c.fixed import interpreter as fixed
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.screening import LOWEST_FLOAT, Sensor
from plant2c.floating import interpreter as floating
from plant2c.graph.ops import Status
from plant2c.transforms.estimator import FLAGS


class Reference:
    """Has the calls of the C interface, on words or on float32."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator = estimator
        self._gates = estimator.gates
        ports = estimator.program.outputs[: estimator.outputs]
        self._interpreter: Any
        self._number: Any
        self._no_reading: Any
        if estimator.integers:
            self._interpreter = fixed.Interpreter(estimator.integers)
            self._number = int
            self._no_reading = missing_word(estimator.integers.signal_bits)
            self._limits = [(port.low, port.high) for port in ports]
        else:
            self._interpreter = floating.Interpreter(estimator.program)
            self._number = np.float32
            self._no_reading = LOWEST_FLOAT
            self._limits = [(port.limits.low, port.limits.high) for port in ports]
        self.init()

    def init(self) -> None:
        estimator = self._estimator
        self._given = [self._number(port.mean) for port in estimator.program.inputs]
        self._results = [self._number(port.mean) for port in estimator.program.outputs]
        self._sensors = [Sensor(self._gates[channel], self._no_reading) for channel in estimator.sensors]
        self._has_started = False

    def estimate(self, u: Sequence[Any], y_measured: Sequence[Any] | None) -> tuple[list[Any], int]:
        """The estimates, their bands and the predictions, as the graph orders them; and the status."""
        estimator = self._estimator
        status = Status(0)
        for channel, value in enumerate(u):
            if self._is_missing(value):
                status |= Status.SIGNAL_MISSING
            else:
                self._given[channel] = value
        for place, channel in enumerate(estimator.sensors):
            status |= self._take(place, channel, None if y_measured is None else y_measured[channel])

        given = self._given if estimator.integers else np.array(self._given, np.float32)
        if not self._has_started:
            self._interpreter.init_at(given, self._results)
            self._has_started = True
        self._results, flags = self._interpreter.step(given)

        for estimate, gate, (low, high) in zip(self._results, self._gates, self._limits, strict=False):
            if not gate.is_familiar(estimate):
                status |= Status.OUTPUT_OUTSIDE_TRAINING
            if not low < estimate < high:
                status |= Status.OUTPUT_SATURATED
        alarm, stuck = self._results[-len(FLAGS) :]
        if alarm > 0:
            status |= Status.ALARM
        if stuck > 0:
            status |= Status.SENSOR_STUCK
        return self._results[: -len(FLAGS)], int(status) | flags

    def _is_missing(self, value: Any) -> bool:
        return bool(value == self._no_reading) if self._estimator.integers else not np.isfinite(value)

    def _take(self, place: int, channel: int, reading: Any) -> Status:
        """Hand one sensor's reading to the graph, if it can be believed."""
        estimator = self._estimator
        is_new = (
            reading is not None
            and not self._is_missing(reading)
            and self._sensors[place].screen(reading, self._results[channel])
        )
        self._given[estimator.inputs + len(estimator.sensors) + place] = self._number(1 if is_new else 0)
        if not is_new:
            return Status.SIGNAL_MISSING
        self._given[estimator.inputs + place] = reading
        low, high = self._limits[channel]
        return Status(0) if low <= reading <= high else Status.MEASUREMENT_CLAMPED
