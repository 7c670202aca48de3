"""Measuring how near the C stays to the float model. This is measured, not proved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.data.signals import training_ends
from plant2c.emit.manifest import Difference
from plant2c.emit.vectors import Ports, Vectors
from plant2c.errors import CheckError
from plant2c.fixed.program import decode
from plant2c.graph.ops import LIMITED
from plant2c.graph.responses import held, settle
from plant2c.graph.simulate import Simulator
from plant2c.models.evaluate import as_numbers
from plant2c.models.fitted import Fitted
from plant2c.verification.compiled import Compiled

_SHARE_OF_ERROR = 0.1
_SHARE_OF_DEVIATION = 2e-4

_LEVELS = 24
_WINDOW = 256


@dataclass(frozen=True)
class _Trial:
    title: str
    record: Record
    schedule: Schedule
    expected: Floats
    allowed: Floats
    pieces: int = 1
    """The scored samples are this many equal runs, and the worst one counts."""


class Fidelity:
    def __init__(self, fitted: Fitted, tolerance: Floats | None) -> None:
        self._fitted, self._tolerance = fitted, tolerance
        self._simulator = Simulator(fitted.graph())
        self._record = fitted.record()
        self._trials = list(self._make_trials())

    def measure(self, program: Ports, model: Compiled) -> tuple[Difference, ...]:
        """Raises CheckError if the C is too far from the float model, or saturates on the stored data."""
        differences = []
        observed = Vectors.of(program, self._record, Schedule.of(self._record, program.memory, 1))
        saturated = model.run(observed).status & LIMITED
        for trial in self._trials:
            answers = model.run(Vectors.of(program, trial.record, trial.schedule))
            runs = (np.split(y, trial.pieces) for y in (decode(program.outputs, answers.y), trial.expected))
            measured = np.max(list(map(rmse, *runs)), axis=0)
            if (measured > trial.allowed).any():
                worst = int(np.argmax(measured / trial.allowed))
                raise CheckError(
                    f"{trial.title}, {program.outputs[worst].name!r} differs from the float model by "
                    f"{measured[worst]:.3g}, and {trial.allowed[worst]:.3g} is allowed"
                )
            if saturated.any() or (answers.status & LIMITED).any():
                raise CheckError("a signal saturates on the training data")
            differences.append(Difference(trial.title, as_numbers(measured), as_numbers(trial.allowed)))
        return tuple(differences)

    def _allowed(self, errors: tuple[float, ...]) -> Floats:
        if self._tolerance is not None:
            return self._tolerance
        deviations = np.array([signal.deviation for signal in self._fitted.outputs])
        return np.maximum(_SHARE_OF_ERROR * np.array(errors), _SHARE_OF_DEVIATION * deviations)

    def _make_trials(self) -> Iterator[_Trial]:
        fitted, record, memory = self._fitted, self._record, self._fitted.form.memory
        allowed = self._allowed(fitted.validation.rmse)
        schedule = Schedule.of(record, memory)
        yield _Trial("in free run", record, schedule, self._simulator.run(record, schedule).y, allowed)
        if fitted.ahead and fitted.validation.ahead_rmse:
            schedule = Schedule.of(record, memory, fitted.ahead, stride=-(-fitted.ahead // 16))
            if schedule.scored.any():
                expected, closer = (
                    self._simulator.run(record, schedule).y,
                    self._allowed(fitted.validation.ahead_rmse),
                )
                yield _Trial(f"{fitted.ahead} ahead", record, schedule, expected, closer)
        if settled := self._settled(allowed):
            yield settled

    def _settled(self, allowed: Floats) -> _Trial | None:
        """Hold each of several inputs until the float model stops.

        An integrator or an oscillator never does.
        """
        inputs, outputs, rng = self._fitted.inputs, self._fitted.outputs, np.random.default_rng(0)
        u_low, u_high = training_ends(inputs)
        y_low, y_high = training_ends(outputs)
        shares = (
            np.array([rng.permutation(np.linspace(0, 1, _LEVELS)) for _ in inputs]).reshape(-1, _LEVELS).T
        )
        # Several inputs have few combinations that the plant met, so some levels come from the log.
        levels = [
            *(u_low + shares * (u_high - u_low)),
            *self._record.u[rng.integers(len(self._record), size=_LEVELS // 2)],
        ]

        runs = []
        for u in np.unique(levels, axis=0) if inputs else levels[:1]:
            # From both sides, since an integer model stops at the nearer edge of its dead band.
            side = rng.random(len(outputs)) < 0.5
            for y in (np.where(side, y_low, y_high), np.where(side, y_high, y_low)):
                start = 0.9 * y + 0.05 * (y_low + y_high)
                response = settle(self._simulator, u, start, allowed / 20)
                if response is not None and ((y_low <= response[-1]) & (response[-1] <= y_high)).all():
                    runs.append((u, start, len(response)))
        if not runs:
            return None
        u, y, lengths = map(np.array, zip(*runs, strict=True))
        record, schedule = held(u, y, lengths)
        schedule = replace(schedule, scored=record.age >= np.repeat(lengths, lengths) - _WINDOW)
        expected = self._simulator.run(record, schedule).y
        return _Trial("settled at constant inputs", record, schedule, expected, allowed, len(runs))
