"""The Takagi-Sugeno-Kang family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plant2c.data.signals import describe
from plant2c.errors import InputError
from plant2c.fit.study import Study
from plant2c.graph.ops import MAX_RULES
from plant2c.models.base import Identified, LaggedModel, Settings
from plant2c.models.lags import Lags, real_number, whole_number
from plant2c.models.narx.structure import Basis, lagged_factors
from plant2c.models.polynomial import Factor, monomial_values
from plant2c.models.refine import Objective
from plant2c.models.rules.clustering import CLUSTERINGS
from plant2c.models.rules.form import Rule, Rules
from plant2c.models.rules.search import Plan, RuleSearch, refuse_if_too_large
from plant2c.models.rules.sonfin import COVARIANCES, Premises, Sonfin
from plant2c.targets.cores import Core

SONFIN = "sonfin"
LEARNERS = (SONFIN, *CLUSTERINGS)

_USUAL_CAPACITY = 16
_MOST_SAMPLES = 1 << 14


@dataclass(kw_only=True, eq=False)
class Tsk(LaggedModel):
    """Gaussian rules on the regressors, each with a linear model of them."""

    KIND: ClassVar[str] = "tsk"
    CAN_LEARN: ClassVar[bool] = True
    TRIAL: ClassVar[Settings] = {"rules": 6, "clustering": "c-means"}
    SMALLER: ClassVar[Sequence[Settings]] = [{"rules": 3, "clustering": "c-means"}]

    rules: int | None = None
    """For SONFIN, the most that it may make."""
    clustering: str = SONFIN
    covariance: str = COVARIANCES[0]
    forgetting: float = 0.9995
    width: float | None = None
    """Of SONFIN's new rules, where the training range is 2."""
    threshold: float = 0.5
    """SONFIN makes a rule where no membership reaches this."""
    robust: bool = False
    feedback: int = 0
    """How many of its own past outputs each consequent adds."""

    def _identify(self, study: Study, core: Core | None) -> Identified:
        record = study.record
        for name, value, choices in (
            ("clustering", self.clustering, LEARNERS),
            ("covariance", self.covariance, COVARIANCES),
        ):
            if value not in choices:
                raise InputError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
        sonfin = Sonfin(
            self.covariance,
            real_number("forgetting", self.forgetting, 0.9, 1),
            real_number("threshold", self.threshold, 1e-9, 0.99),
        )
        feedback, request, signals = (
            whole_number("feedback", self.feedback, 0, 16),
            self.lag_request(record),
            describe(record),
        )
        if feedback and (self.robust or self.covariance != COVARIANCES[0]):
            raise InputError(
                "feedback is fitted by simulation, "
                "which rules out robust consequents and the other covariances"
            )
        capacity = min(
            whole_number("rules", _USUAL_CAPACITY if self.rules is None else self.rules, 1, MAX_RULES),
            max(len(record) // 8, 1),
        )
        refuse_if_too_large(request.fill(1, 1, [0] * len(request.delays)), capacity)
        if self.clustering == SONFIN:
            levels = (
                [0.7, 1.2, 2.0, 0.4, 0.2]
                if self.width is None
                else [real_number("width", self.width, 0.01, 10)]
            )
        else:
            levels = (
                [capacity]
                if self.rules
                else list(dict.fromkeys(min(count, capacity) for count in (8, 4, 2, 16)))
            )

        def make(lags: Lags, level: float, samples: Objective) -> Rules:
            rng, regressors = np.random.default_rng(self.seed), lagged_factors(lags, Basis.CENTRED, *signals)
            rows = samples.rows[:: len(samples.rows) // _MOST_SAMPLES + 1]
            spans = [signals[factor.kind != "u"][factor.channel].training for factor in regressors] + [
                s.training for s in signals[1]
            ]
            middle, half = np.array([((span.low + span.high) / 2, span.width / 2) for span in spans]).T
            premises = tuple(Factor(factor.kind, factor.channel, factor.lag) for factor in regressors)
            table = np.hstack(
                [
                    monomial_values([(factor,) for factor in premises], samples.record, rows).T,
                    samples.record.y[rows],
                ]
            )
            count = len(premises)
            x, y = np.hsplit((table - middle) / half, [count])
            start: Premises | float = (
                level
                if self.clustering == SONFIN
                else CLUSTERINGS[self.clustering](x, y, min(int(level), len(x)), rng)
            )
            if self.robust:  # tuning would chase the outliers
                found, weights = Sonfin("reduced", 1, sonfin.threshold).train(x, 0 * y, start, capacity, rng)
            else:
                found, weights = sonfin.train(x, y, start, capacity, rng)

            slopes = weights[:, :count].transpose(0, 2, 1) * half[count:, None] / half[:count]
            constants = (
                middle[count:]
                + half[count:] * weights[:, count]
                + slopes @ ([f.origin for f in regressors] - middle[:count])
            )
            own = [
                Factor("predicted", c, lag, s.centre)
                for c, s in enumerate(signals[1])
                for lag in range(1, feedback + 1)
            ]
            coefficients = np.dstack([constants, slopes, np.zeros((*constants.shape, len(own)))]).tolist()
            centres, widths = (
                (middle[:count] + half[:count] * found.centres).tolist(),
                (half[:count] * found.widths / math.sqrt(2)).tolist(),
            )
            rules = (
                Rule(tuple(c), tuple(w), tuple(map(tuple, p)))
                for c, w, p in zip(centres, widths, coefficients, strict=True)
            )
            return Rules(premises, ((), *((factor,) for factor in (*regressors, *own))), tuple(rules))

        linear = study.linear
        baseline = None
        plan = Plan(
            make,
            (2, 1, 3, 4),
            levels,
            capacity,
            self.covariance != COVARIANCES[0] and not self.robust,
            bool(self.robust),
        )
        form, chosen = RuleSearch(record, request, self.ahead, plan).run(linear.dead_times)
        return Identified(form, chosen.validation, baseline)
