"""The state-space family."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import msgspec
import numpy as np

from plant2c.data.record import Mask, Record
from plant2c.data.signals import describe
from plant2c.data.symptoms import rare_moves
from plant2c.errors import CheckError, InputError
from plant2c.fit.score import Validation
from plant2c.fit.study import SEARCH_ROWS, Study
from plant2c.graph.simulate import Simulator
from plant2c.models.base import Identified, Model, Settings
from plant2c.models.holdout import Goal, assess, priming, split
from plant2c.models.lags import DelaySetting, LagRequest, whole_number
from plant2c.models.stability import is_stable
from plant2c.models.states.estimator import best_form, forms
from plant2c.models.states.form import MAX_ORDER, States
from plant2c.models.states.search import Candidate, Growth
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import passes_gate, trained
from plant2c.progress import track
from plant2c.targets.cores import Core

_SEARCH_ROWS = 8000
_MOST_ROWS = 1 << 17
_MOST_STRETCHES = 32
_MOST_SIGNALS = 24
_NEAR = math.log(1.05)
_WORTH_A_DELAY = 0.3
_SHORT_RECORD = 2000


@dataclass(kw_only=True, eq=False)
class StateSpace(Model):
    """A linear state-space block with up to two lookup tables, trained on its free-run error."""

    KIND: ClassVar[str] = "state-space"
    CAN_LEARN: ClassVar[bool] = False
    IS_FAVOURITE: ClassVar[bool] = True
    SMALLER: ClassVar[Sequence[Settings]] = [
        {"order": n, "tables": t} for n, t in ((1, 1), (2, 1), (2, 2), (3, 1), (4, 1))
    ]

    order: int | None = None
    tables: int | None = None
    delay: DelaySetting = None
    starts: int | None = None
    """For each new table. By default 48, and 24 on a long record."""

    @classmethod
    def at_effort(cls, effort: str, lags: Settings) -> Settings:
        return {"quick": {"starts": 9}, "thorough": {"starts": 120}}.get(effort, {})

    def lag_request(self, record: Record) -> LagRequest:
        return LagRequest.parse(None, None, self.delay, record.u.shape[1], record.y.shape[1])

    def _identify(self, study: Study, core: Core | None) -> Identified:
        record = study.record
        inputs, outputs = record.u.shape[1], record.y.shape[1]
        if not inputs or inputs + outputs > _MOST_SIGNALS:
            raise InputError(
                f"a state-space model needs an input, and at most {_MOST_SIGNALS} signals in all"
            )
        orders = (
            [2, 3, 4, 6, *[8] * (outputs > 2)]
            if self.order is None
            else [whole_number("order", self.order, 1, MAX_ORDER)]
        )
        tables = None if self.tables is None else whole_number("tables", self.tables, 0, 2)
        starts = None if self.starts is None else whole_number("starts", self.starts, 1, 10_000)
        request = LagRequest.parse(None, None, self.delay, inputs, outputs)
        linear = study.linear
        baseline = None
        # A state can stand for a sample of dead time.
        found = [tuple(max(d - 1, 0) for d in linear.dead_times[0]), (0,) * inputs]
        delays = [
            tuple(d if given is None else given for d, given in zip(each, request.delays, strict=True))
            for each in found
        ]
        fit = _Fit(record, Goal(self.ahead), self.seed)
        tried = list(dict.fromkeys(delays))
        longest = int(fit.sample.lengths.max())
        if not (orders := [each for each in orders if longest >= 32 + 2 * max(map(max, tried)) + 4 * each]):
            raise InputError(
                f"too few samples for a state-space model: the longest stretch has {longest} rows"
                + ". If missing outputs split the log, --hold-missing bridges them" * (len(record.starts) > 1)
            )
        rounds = {
            order: list(fit.candidates(order, tried, tables, starts, 0)) for order in track(orders, "Orders")
        }
        # The minima are many, so the best orders start again. A short record can afford more of that.
        is_short = record.y.size <= _SHORT_RECORD
        promising = sorted(orders, key=lambda order: min(c.rank for c, _ in rounds[order]))[
            : 3 if is_short else 1
        ]
        promising += [orders[-1]] * (not is_short and orders[-1] not in promising)
        again = [
            (order, attempt)
            for order in promising
            for attempt in range(1, 1 + 2 * (tables != 0 and starts is None))
        ]
        candidates = [pair for found in rounds.values() for pair in found]
        for order, attempt in track(again, "Starting again"):
            candidates += fit.candidates(order, tried, tables, starts, attempt)

        most = 125 * (inputs + outputs) // 2 if self.order is None else math.inf
        sound = [
            (c, d)
            for c, d in candidates
            if c.is_stable and c.system.size <= most and tables in (None, len(c.system.tables))
        ]
        best = min((c.score for c, _ in sound), default=0)
        sound.sort(
            key=lambda pair: (
                pair[0].system.size if pair[0].score <= best + _NEAR else math.inf,
                pair[0].score,
            )
        )
        # On a short record a few blocks are weak evidence, so several finalists are cross-validated.
        results = filter(None, (fit.finished(candidate.system, delay) for candidate, delay in sound[:12]))
        if not (finalists := list(islice(results, 6 if is_short else 1))):
            raise CheckError(
                f"no stable model was found among {len(candidates)}: try another order, or fewer tables"
            )
        scores = [
            float(np.log(np.add(each.validation.ahead_rmse or each.validation.rmse, 1e-300)).mean())
            for each in finalists
        ]
        return replace(
            next(each for each, score in zip(finalists, scores, strict=True) if score <= min(scores) + _NEAR),
            baseline=baseline,
        )


class _Fit:
    def __init__(self, record: Record, goal: Goal, seed: int) -> None:
        self._record, self._goal, self._seed, self._signals = record, goal, seed, describe(record)
        self.sample = _longest(record.thinned(_SEARCH_ROWS))

    def _samples(self, record: Record, delays: Sequence[int], scored: Mask | bool = True) -> Samples:
        """A stretch begins once its delayed inputs are known: an earlier first state would be arbitrary."""
        lead, (inputs, outputs) = priming(record, max(delays)), self._signals
        rows = np.flatnonzero(record.age >= lead)
        u = np.column_stack(
            [
                (record.lagged(x, rows, d) - s.mean) / s.deviation
                for x, d, s in zip(record.u.T, delays, inputs, strict=True)
            ]
        )
        y = (record.y[rows] - [s.mean for s in outputs]) / [s.deviation for s in outputs]
        edges = [*np.flatnonzero(record.age[rows] == lead).tolist(), len(rows)]
        return Samples(u, y, tuple(map(slice, edges, edges[1:])), (record.is_measured & scored)[rows])

    def candidates(
        self,
        order: int,
        delays: Sequence[tuple[int, ...]],
        tables: int | None,
        starts: int | None,
        attempt: int,
    ) -> Iterator[tuple[Candidate, tuple[int, ...]]]:
        """Every fourth of twelve blocks is left out of the cost, and judges.

        A step test has many short ones.
        """
        sample, growths = self.sample, []
        is_held = np.arange(len(sample)) * (64 if rare_moves(sample) else 12) // len(sample) % 4 == 3
        is_held &= sample.age >= min(sample.lengths.max() // 8, 100)  # these rows fix a first state
        for delay in delays:
            training, held_out = (self._samples(sample, delay, side) for side in (~is_held, is_held))
            growth = Growth(training, held_out, order, np.random.default_rng([self._seed, order, attempt]))
            found = growth.linear()
            growths.append((found[0].score + _WORTH_A_DELAY * any(delay), growth, found, delay))
        _, growth, found, delay = min(growths, key=lambda each: each[0])
        yield found[0], delay
        count = starts or (48 if sample.y.size <= _SHORT_RECORD else 24)
        for number in range(2 if tables is None else tables):
            bases = [candidate.system for candidate in found[: 1 if number else 3]]
            found = growth.with_table(bases, max(2 * count // 3, 1) if number else count)
            found.sort(key=lambda candidate: candidate.rank)
            if not found:
                return
            yield from ((candidate, delay) for candidate in (*found, *growth.finer(found[0])))

    def _moved(self, system: System, samples: Samples) -> System:
        """With a first state for each stretch of other samples, from the beginning of each."""
        starts = np.zeros((len(samples.stretches), system.order))
        for x, rows in zip(starts, samples.stretches, strict=True):
            head = slice(rows.start, min(rows.stop, rows.start + 200))
            alone = Samples(
                samples.u[head], samples.y[head], (slice(0, head.stop - head.start),), samples.scored[head]
            )
            for _ in range(4):
                with np.errstate(all="ignore"):
                    curvature, gradient = replace(system, starts=x[None]).normal_equations(
                        alone, np.ones(samples.y.shape[1])
                    )
                own = curvature[system.size :, system.size :] + 1e-6 * np.eye(len(x))
                step = (
                    np.linalg.lstsq(own, gradient[system.size :] - 1e-6 * x)[0]
                    if np.isfinite(own).all()
                    else 0
                )
                x[:] = np.clip(x + step, -5, 5)
        return replace(system, starts=starts)

    def finished(self, system: System, delays: tuple[int, ...]) -> Identified | None:
        """Fitted to all the rows, and validated on the folds that other families use."""
        record, searched = _longest(self._record.thinned(_MOST_ROWS)), self._samples(self.sample, delays)
        samples = self._samples(record, delays)
        refitted = trained(
            system if len(record) == len(self.sample) else self._moved(system, samples), samples, 25
        )[1]
        for choice, data in ((refitted, samples), (system, searched)):
            if passes_gate(choice, data):
                white = choice.whitened(data)
                form = best_form(
                    forms(white, data, delays, self._signals), self.sample, self._goal, self._signals
                )
                if is_stable(Simulator(form.graph(*self._signals)), record.thinned(SEARCH_ROWS)):
                    return Identified(form, self._validation(white, form, delays), None)
        return None

    def _validation(self, system: System, form: States, delays: tuple[int, ...]) -> Validation:
        sample = self._record.thinned(SEARCH_ROWS)
        folds, simulators = split(sample, priming(sample, form.memory), self._goal), []
        for fold in folds:
            record = fold.one_step.record
            if len(record.starts) > _MOST_STRETCHES:
                samples = self._samples(_longest(record), delays)
            else:
                samples = self._samples(record, delays, fold.one_step.schedule.scored)
            cost, without = trained(self._moved(system, samples), samples, 25)
            other = next(forms(without, samples, delays, self._signals)) if cost < math.inf else form
            simulators.append(
                Simulator(
                    msgspec.structs.replace(
                        other, gain=form.gain, limits=form.limits, memory=form.memory
                    ).graph(*self._signals)
                )
            )
        return assess(simulators.__getitem__, folds, 0).validation


def _longest(record: Record) -> Record:
    """Each stretch costs a first state."""
    kept = np.sort(np.argsort(-record.lengths, kind="stable")[:_MOST_STRETCHES])
    return record.part(
        *zip(record.starts[kept].tolist(), (record.starts + record.lengths)[kept].tolist(), strict=True)
    )
