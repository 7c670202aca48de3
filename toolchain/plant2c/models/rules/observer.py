"""The evolving interval type-2 fuzzy observer: local ARX predictors whose rules follow the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from plant2c.data.record import Record
from plant2c.data.signals import Span, describe
from plant2c.errors import InputError
from plant2c.fit.form import Form
from plant2c.fit.study import Study
from plant2c.graph.ops import MAX_RULES
from plant2c.graph.simulate import Simulator
from plant2c.learning.program import Evolution, Interval, Tuning, single
from plant2c.learning.twin import Twin
from plant2c.models.base import Identified, LaggedModel, Settings
from plant2c.models.fitted import LEARNT_SINCE
from plant2c.models.holdout import Goal, assess, split
from plant2c.models.lags import Lags, real_number, whole_number
from plant2c.models.learner import Signals, Standardised, Trace, for_device, play
from plant2c.models.polynomial import Factor
from plant2c.models.refine import Objective
from plant2c.models.rules.form import Rule, Rules
from plant2c.models.rules.realisation import Realisation, realise
from plant2c.models.rules.search import Plan, RuleSearch, refuse_if_too_large
from plant2c.models.stability import is_stable
from plant2c.targets.cores import Core

Level = tuple[float, float]
"""The first rule's width, and the membership below which a rule is made."""

_LEVELS = ((0.7, 0.001), (0.7, 0.05), (0.7, 0.25), (0.3, 0.001), (1.2, 0.001))
_WILD = 50  # deviations; a stream may leave its training range far behind
_ROWS_FOR_RULES = 4096
_ROWS_BEFORE_INSTRUMENTS = 100


@dataclass(kw_only=True, eq=False)
class Observer(LaggedModel):
    KIND: ClassVar[str] = "observer"
    CAN_LEARN: ClassVar[bool] = True
    TRIAL: ClassVar[Settings] = {"width": 0.7, "threshold": 0.05}

    rules: int = 8
    """The most that it may have."""
    recursive: bool = False
    """Keep the parameters that one recursive pass leaves, instead of fitting them again for the goal."""
    instruments: bool = False
    """Update by instrumental variables, from a simulated copy of the model."""
    coverage: float = 0.9
    pi: Sequence[float] | None = None
    """The PI rule for the interval, instead of `coverage`: its window, its two gains and its decay."""
    filter: float = 0.0
    """The pole of a fourth-order filter on the output that the interval is tested with."""
    forgetting: float = 0.99
    uncertainty: float = 0.2
    width: float | None = None
    """Of the first rule, in deviations."""
    threshold: float | None = None
    """A rule is made where no membership reaches this."""
    first_variance: float = 100.0
    least_weight: float = 0.01
    constant: bool = True

    def _tuning(self, level: Level) -> Tuning:
        interval = Interval(
            single(1 - real_number("coverage", self.coverage, 0.01, 0.999)),
            filter=single(real_number("filter", self.filter, 0, 0.999)),
        )
        if self.pi is not None:
            if len(self.pi) != 4:
                raise InputError(
                    "pi is four numbers: the window, the proportional gain, the integral gain and the decay"
                )
            gains = [single(real_number("a gain or the decay in pi", gain, 0, 1)) for gain in self.pi[1:]]
            window = 1 + int(real_number("the window in pi", self.pi[0], 0, 999))
            interval = msgspec.structs.replace(
                interval, window=window, proportional=gains[0], integral=gains[1], shrink=gains[2]
            )
        return Tuning(
            forgetting=single(1 - real_number("forgetting", self.forgetting, 0.9, 1)),
            most_variance=single(real_number("first_variance", self.first_variance, 1e-3, 1e6)),
            least_weight=single(real_number("least_weight", self.least_weight, 0, 1)),
            uncertainty=real_number("uncertainty", self.uncertainty, 0, 0.9),
            instruments=bool(self.instruments),
            local=not self.instruments,
            evolution=Evolution(creation=level[1], first_width=level[0]),
            interval=interval,
        )

    def _first_rule(self, record: Record, lags: Lags, level: Level, signals: Signals) -> Rules:
        """At the first sample that has a whole history. Premises are each signal's newest past value."""
        sides: dict[Literal["u", "y"], Any] = {
            "u": zip(lags.u, signals[0], strict=True),
            "y": zip(lags.y, signals[1], strict=True),
        }
        known = [(kind, c, row, s) for kind, side in sides.items() for c, (row, s) in enumerate(side) if row]
        premises = tuple(
            Factor(kind, channel, min(max(row[0], 1), row[-1])) for kind, channel, row, _ in known
        )
        regressors = [
            Factor(kind, c, lag, single(s.mean) * self.constant) for kind, c, row, s in known for lag in row
        ]
        terms = (*[()] * self.constant, *((factor,) for factor in regressors))
        centre = tuple(
            float(factor.values(record, record.rows_after(lags.memory)[:1])[0]) for factor in premises
        )
        coefficients = tuple(tuple(signal.mean * (term == ()) for term in terms) for signal in signals[1])
        rule = Rule(centre, tuple(level[0] * signal.deviation for *_, signal in known), coefficients)
        return Rules(premises, terms, (rule,), self._tuning(level), self.rules)

    def _pass(self, form: Rules, record: Record, signals: Signals) -> tuple[Standardised, Twin, Trace]:
        """Learn from nothing. Instruments wait until there is a model to simulate them."""
        assert form.observer
        model, warm_up = _streaming(form, signals), _ROWS_BEFORE_INSTRUMENTS + form.memory
        spans, covariance = (
            [s.limits for side in signals for s in side],
            self.first_variance * np.eye(len(form.terms)),
        )
        if form.observer.instruments and len(record) > 2 * warm_up:
            plain = msgspec.structs.replace(
                form, observer=msgspec.structs.replace(form.observer, instruments=False)
            )
            first, twin, _ = self._pass(plain, record.part((0, warm_up)), signals)
            model = _streaming(msgspec.structs.replace(first.learnt(twin), observer=form.observer), signals)
        assert isinstance(model.form, Rules)
        twin = Twin(model.learning(form.observer, [covariance] * len(model.form.rules), spans))
        twin.rest(record.u[0], record.y[0])
        return model, twin, play(twin, record)

    def _identify(self, study: Study, core: Core | None) -> Identified:
        record = study.record
        request, signals, capacity = (
            self.lag_request(record),
            describe(record),
            whole_number("rules", self.rules, 1, MAX_RULES),
        )
        width = None if self.width is None else real_number("width", self.width, 0.01, 100)
        threshold = None if self.threshold is None else real_number("threshold", self.threshold, 1e-8, 0.99)
        levels = list(dict.fromkeys((width or usual[0], threshold or usual[1]) for usual in _LEVELS))
        self._tuning(levels[0])
        refuse_if_too_large(request.fill(1, 1, [0] * len(request.delays)), 1 if self.recursive else capacity)
        vars(self).pop("_stream", None)
        linear = study.linear
        baseline = None
        if self.recursive or self.instruments:
            return replace(
                self._recursive(record, request.fill(4, 4, linear.dead_times[0]), levels[0], signals),
                baseline=baseline,
            )

        placed: dict[object, tuple[Rule, ...]] = {}

        def make(lags: Lags, level: Level, samples: Objective) -> Rules:
            """Where the rules go does not depend on their consequents."""
            form = self._first_rule(samples.record, lags, level, signals)
            if (key := (form.premises, level, id(samples))) not in placed:
                bare = msgspec.structs.replace(form, terms=((),)).with_parameters(np.zeros(len(signals[1])))
                model, twin, _ = self._pass(bare, samples.record.thinned(_ROWS_FOR_RULES), signals)
                placed[key] = model.learnt(twin).rules  # type: ignore[union-attr]
            return msgspec.structs.replace(form, rules=placed[key]).with_parameters(
                np.zeros((len(placed[key]), len(signals[1]), len(form.terms)))
            )

        form, chosen = RuleSearch(
            record, request, self.ahead, Plan(make, (2, 4, 1, 3), levels, capacity)
        ).run(linear.dead_times)
        return Identified(form, chosen.validation, baseline)

    def _recursive(self, record: Record, lags: Lags, level: Level, signals: Signals) -> Identified:
        folds = split(record, lags.memory, Goal(self.ahead), short_record=0)
        start = self._first_rule(record, lags, level, signals)
        earlier, twin, _ = self._pass(start, folds[0].training.record, signals)
        simulator = Simulator(earlier.learnt(twin).graph(*signals))
        validation = assess(lambda _: simulator, folds, 0).validation
        model, twin, self.trace_ = self._pass(start, record, signals)
        self._stream, form = (model, twin), model.learnt(twin)
        notes = () if is_stable(Simulator(form.graph(*signals)), record) else (_ONE_STEP_ONLY,)
        return Identified(form, validation, None, notes)

    def partial_fit(self, u: Any, y: Any, *, learn: bool = True) -> Self:
        """Go on recursively from the last sample. `trace_` has the predictions, made before learning.

        The first call on an unfitted model is a recursive fit. Without `learn`, only the interval adapts.
        """
        if not hasattr(self, "fitted_"):
            self.recursive = True
            return self.fit(u, y)
        fitted = self.fitted_
        inputs, outputs = self._matched(np.empty((len(y), 0)) if u is None else u, "u"), self._matched(y, "y")
        if len(inputs) != len(outputs):
            raise InputError(f"u has {len(inputs)} rows and y has {len(outputs)}")
        if not hasattr(self, "_stream"):
            form, excerpt = fitted.form, fitted.record()
            assert isinstance(form, Rules) and form.observer
            signals = _streaming(form, (fitted.inputs, fitted.outputs)).signals
            learning = for_device(form, signals, excerpt, bool(self.instruments), None, dead_zone=0)
            tuning = msgspec.structs.replace(learning.tuning, forgetting=form.observer.forgetting)
            self._stream = (
                Standardised.as_in(learning, form, signals),
                Twin(msgspec.structs.replace(learning, tuning=tuning)),
            )
            play(self._stream[1], excerpt.part((len(excerpt) - form.memory - 1, len(excerpt))), learn=False)
        model, twin = self._stream
        # Not through from_arrays: the learner itself flags and skips a NaN.
        self.trace_ = play(twin, Record(inputs, outputs, np.array([0]), (), ()), learn)
        notes = tuple(dict.fromkeys([*fitted.notes, LEARNT_SINCE]))
        self.fitted_ = (
            msgspec.structs.replace(fitted, form=model.learnt(twin), notes=notes) if learn else fitted
        )
        return self

    def state_space(self, order: int | None = None) -> list[Realisation]:
        """Each rule as an observer: exact or, given a lower `order`, regressed on the stored samples."""
        fitted = self.require_fitted()
        assert isinstance(fitted.form, Rules)
        return realise(fitted.form, fitted.record(), order)


_ONE_STEP_ONLY = (
    "In free run this model diverges: use it one step ahead, or fit it without the recursive option."
)


def _streaming(form: Form, signals: Signals) -> Standardised:
    inputs, outputs = (
        tuple(
            msgspec.structs.replace(
                s, limits=Span(s.limits.low - _WILD * s.deviation, s.limits.high + _WILD * s.deviation)
            )
            for s in side
        )
        for side in signals
    )
    return Standardised(form, (inputs, outputs))
