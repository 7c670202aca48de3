"""The convolutional family, and its random search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from plant2c.data.signals import describe
from plant2c.errors import CheckError, InputError
from plant2c.fit.study import Study
from plant2c.graph.layers import MAX_ACTIVATIONS, MAX_WEIGHTS
from plant2c.graph.simulate import Simulator
from plant2c.models.base import Identified, LaggedModel, Settings
from plant2c.models.cnn.form import Convolutions
from plant2c.models.cnn.network import Structure
from plant2c.models.cnn.training import Training
from plant2c.models.holdout import Assessment, Goal, assess, near_ties_first, priming, split
from plant2c.models.lags import whole_number
from plant2c.models.polynomial import Factor
from plant2c.models.refine import Objective
from plant2c.models.stability import failed_probe, is_stable
from plant2c.progress import track
from plant2c.targets.cores import Core

POOLINGS = ("none", "magnitude")

_SEARCH_ROWS = 1 << 14
_PROBED_ROWS = 2048
_LONGEST_RUN = 20


@dataclass(frozen=True)
class _Candidate(Assessment):
    structure: Structure
    skip: bool
    is_parallel: bool
    form: Convolutions


@dataclass(kw_only=True, eq=False)
class Cvcnn(LaggedModel):
    """Complex convolutions along the regressors, with CReLU. The output is a dense layer's real part."""

    KIND: ClassVar[str] = "cvcnn"
    CAN_LEARN: ClassVar[bool] = False
    TRIAL: ClassVar[Settings] = {"draws": 1, "filters": 4, "steps": 800}

    layers: int | None = None
    filters: int | None = None
    kernel: int | None = None
    pooling: str = POOLINGS[0]
    real: bool = False
    skip: bool | None = None
    """A linear path beside the network."""
    parallel: bool | None = None
    """Go on to train it on its own predictions."""
    draws: int = 4
    """Structures in the random search."""
    steps: int = 3000
    """Of Adam; at most eight for each row."""

    def _structures(self, length: int, outputs: int) -> list[Structure]:
        """The usual one first."""
        if self.pooling not in POOLINGS:
            raise InputError(f"unknown pooling {self.pooling!r}: choose from {', '.join(POOLINGS)}")
        limits = {"layers": 8, "filters": 256, "kernel": 64}
        given = {
            name: whole_number(name, getattr(self, name), 1, most)
            for name, most in limits.items()
            if getattr(self, name) is not None
        }
        usual, rng = (
            Structure(2, 8, 3, self.pooling != POOLINGS[0], not self.real),
            np.random.default_rng(self.seed),
        )
        drawn = [
            replace(
                usual,
                layers=int(rng.integers(1, 4)),
                filters=round(2 ** rng.uniform(1, 4)),
                kernel=int(rng.integers(3, 7)),
            )
            for _ in range(whole_number("draws", self.draws, 1, 1000) - 1)
        ]
        structures = list(dict.fromkeys(replace(structure, **given) for structure in (usual, *drawn)))  # type: ignore[arg-type]
        fitting = [
            s
            for s in structures
            if s.size(length, outputs) <= MAX_WEIGHTS and 2 * s.filters * length <= MAX_ACTIVATIONS
        ]
        if not (fitting and length):
            raise InputError(
                f"a network of {length} regressors would have {structures[0].size(length, outputs):,} "
                "weights. It needs a regressor, and "
                f"the limits are {MAX_WEIGHTS:,} weights and {MAX_ACTIVATIONS:,} numbers in a layer"
            )
        return fitting

    def _identify(self, study: Study, core: Core | None) -> Identified:
        record = study.record
        request, signals, goal = self.lag_request(record), describe(record), Goal(self.ahead)
        most_steps = whole_number("steps", self.steps, 1, 10**7)
        longest = max(min(6, int(record.lengths.max()) // 8), 1)
        lags = request.fill(min(longest, 4), longest, [0] * len(request.delays))
        structures = self._structures(sum(map(len, (*lags.y, *lags.u))), len(lags.y))
        linear = study.linear
        baseline = None
        lags = request.fill(min(longest, 4), longest, [max(delay - 1, 0) for delay in linear.dead_times[0]])
        factors = [Factor("y", channel, lag) for channel, row in enumerate(lags.y) for lag in row]
        horizon = (
            min(self.ahead or _LONGEST_RUN, _LONGEST_RUN) if factors and self.parallel is not False else 1
        )
        factors += [Factor("u", channel, lag) for channel, row in enumerate(lags.u) for lag in row]
        init, probed = priming(record, lags.memory), record.thinned(_PROBED_ROWS + 4 * lags.memory)
        folds = split(record.thinned(_SEARCH_ROWS + 8 * lags.memory), init, goal, short_record=0)

        def trained(
            structure: Structure, skip: bool, samples: Objective
        ) -> Iterator[tuple[Convolutions, bool]]:
            training = Training(structure, skip, factors, signals, samples.record, samples.rows, self.seed)
            steps = min(most_steps, 8 * len(samples.rows))
            training.run(steps)
            if horizon == 1 or not self.parallel:
                yield training.form(), False
            if horizon > 1:
                training.run(max(steps // horizon, 1), horizon, batch=16, rate=0.001)
                yield training.form(), True

        def judged(structure: Structure, skip: bool) -> Iterator[_Candidate]:
            for form, is_parallel in trained(structure, skip, folds[0].one_step):
                simulator = Simulator(form.graph(*signals))
                found = assess(lambda _, simulator=simulator: simulator, folds, 0)  # type: ignore[misc]
                found = replace(found, fault=found.fault or failed_probe(simulator, probed))
                yield _Candidate(
                    **vars(found), structure=structure, skip=skip, is_parallel=is_parallel, form=form
                )

        skips = (True, False) if self.skip is None else (bool(self.skip),)
        candidates = [candidate for skip in skips for candidate in judged(structures[0], skip)]
        leader = min(candidates, key=lambda candidate: candidate.score + bool(candidate.fault))
        for structure in track(structures[1:], "Structures"):
            candidates += judged(structure, leader.skip)

        for best in near_ties_first(candidates, lambda candidate: candidate.form.size)[:2]:
            again = trained(best.structure, best.skip, Objective.of(record, init, 1))
            for form in (
                next(form for form, is_parallel in again if is_parallel == best.is_parallel),
                best.form,
            ):
                if is_stable(Simulator(form.graph(*signals)), probed):
                    s, mode = (
                        best.structure,
                        "its own predictions" if best.is_parallel else "measured outputs",
                    )
                    note = (
                        f"The network has {s.layers} layers of {s.filters} "
                        f"{'real' if self.real else 'complex'} filters, and was trained on {mode}."
                    )
                    return Identified(form, best.validation, baseline, (note,))
        raise CheckError(
            "no stable model was found: "
            f"the best of {len(candidates)} diverges in {leader.fault or 'a free run over all the data'}"
        )
