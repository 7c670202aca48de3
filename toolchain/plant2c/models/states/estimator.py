"""A trained system's fitted form, with the gain and the resting state by which measurements set its state."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.signals import Signal, Span
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Simulator
from plant2c.models.holdout import Goal
from plant2c.models.polynomial import Factor
from plant2c.models.refine import Objective, noise_floor
from plant2c.models.states.form import Matrix, States
from plant2c.models.states.gains import kalman_gains, responsive, resting_map
from plant2c.models.states.system import Samples, System

_WINDOWS, _WINDOW_ROWS = 30, 120


def settling(longest_stretch: int) -> int:
    """The measured samples that set the state, after the dead time."""
    return min(max(longest_stretch // 32, 8), 48)


def _matrix(values: Floats) -> Matrix:
    return tuple(map(tuple, values.tolist()))


def forms(
    system: System,
    samples: Samples,
    delays: Sequence[int],
    signals: tuple[Sequence[Signal], Sequence[Signal]],
) -> Iterator[States]:
    """With no gain, and then with each of a range of Kalman gains.

    The system must not run away on the samples.
    """
    run, n, one = system.run(samples.u, samples.stretches), system.order, system.one
    assert run
    arguments, increments, outputs = system.blocks
    # The linear model in which each table is its regression line.
    through = np.eye(one + 1)
    for j, argument in enumerate(arguments):
        slope, offset = np.linalg.lstsq(
            np.column_stack([run.v @ argument, run.v[:, one]]), run.v[:, one + 1 + j]
        )[0]
        through = np.vstack([through, slope * argument[: len(through)] @ through + offset * through[one]])
    rises, reads = increments @ through, outputs @ through
    rest = resting_map(rises, reads)

    u_sizes, y_sizes = (np.array([signal.deviation for signal in side]) for side in signals)
    y_means, per_unit = (
        np.array([signal.mean for signal in signals[1]]),
        np.r_[np.ones(n), 1 / u_sizes, np.ones(1 + len(arguments))],
    )
    rest *= np.r_[1 / u_sizes, 1, 1 / y_sizes]
    rest[:, len(u_sizes)] -= rest[:, len(u_sizes) + 1 :] @ y_means
    reach = np.arange(1, system.tables.shape[1] // 2 + 1)
    extended = [
        np.r_[c[0] - (c[1] - c[0]) * reach[::-1], c, c[-1] + (c[-1] - c[-2]) * reach] for c in system.tables
    ]
    peak = float(4 * np.abs(run.v[:, :n]).max() + 1)
    form = States(
        tuple(
            Factor("u", channel, delay, signal.mean)
            for channel, (delay, signal) in enumerate(zip(delays, signals[0], strict=True))
        ),
        _matrix(arguments * per_unit),
        _matrix(np.array(extended)),
        _matrix(increments * system.pace[:, None] * per_unit),
        _matrix(outputs * y_sizes[:, None] * per_unit + np.outer(y_means, np.arange(len(per_unit)) == one)),
        _matrix(np.zeros((n, len(reads)))),
        _matrix(rest),
        (Span(-peak, peak),) * n,
        settling(max(rows.stop - rows.start for rows in samples.stretches)) + max(delays),
    )
    yield form
    transition = np.eye(n) + system.pace[:, None] * rises[:, :n]
    for gain in kalman_gains(transition, reads[:, :n], system.pace):
        yield msgspec.structs.replace(form, gain=_matrix(gain / y_sizes))


def best_form(
    choices: Iterator[States], record: Record, goal: Goal, signals: tuple[Sequence[Signal], Sequence[Signal]]
) -> States:
    """By the error of short runs from few measurements and from many, and a little by the one-step error."""
    candidates = responsive(list(choices), record, signals)
    memory, objectives = candidates[0].memory, []
    for init in (memory - settling(int(record.lengths.max())) // 2, memory + 16):
        firsts = np.linspace(0, max(len(record) - init - _WINDOW_ROWS // 2, 0), _WINDOWS).astype(int)
        objectives.append(
            (
                1.0,
                Objective.of(record.part(*((first, first + init + _WINDOW_ROWS) for first in firsts)), init),
            )
        )
    objectives.append((10 if goal.ahead else 0.2, Goal(goal.ahead or 1).judging(record, memory)))

    def score(form: States) -> float:
        simulator, total = Simulator(form.graph(*signals)), 0.0
        for weight, objective in objectives:
            if len(objective.measured):
                prediction = simulator.run(objective.record, objective.schedule)
                squares = (
                    np.mean(np.square(prediction.y - objective.measured), axis=0)
                    + noise_floor(simulator) ** 2
                )
                total += weight * np.log(squares).mean() + 100 * (prediction.status & LIMITED).any()
        return total

    return min(candidates, key=score)
