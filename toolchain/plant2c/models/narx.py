"""The polynomial families: linear ARX, and NARX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from plant2c.data.record import Floats, Record
from plant2c.data.signals import describe
from plant2c.errors import CheckError, InputError
from plant2c.models.base import Identified, LaggedModel, Settings
from plant2c.models.equation import parse_equations
from plant2c.models.fitted import Baseline, Validation
from plant2c.models.holdout import Goal
from plant2c.models.lags import whole_number
from plant2c.models.least_squares import solve
from plant2c.models.polynomial import MAX_DEGREE, MAX_TERMS, Equations, Term
from plant2c.models.search import Search
from plant2c.models.stability import failed_probe, leaves_its_limits
from plant2c.models.trials import Candidate, Trials
from plant2c.targets.cores import Core


@dataclass(kw_only=True, eq=False)
class Arx(LaggedModel):
    """y(k) = c + sum of a_i y(k - i) + sum of b_j u(k - j), for any number of inputs and outputs."""

    KIND: ClassVar[str] = "arx"
    DOUBTS_ITSELF: ClassVar[bool] = True
    SMALLER: ClassVar[Sequence[Settings]] = [{"y_lags": order} for order in (1, 2, 3)]

    @property
    def terms_(self) -> tuple[tuple[Term, ...], ...]:
        """For each output, its terms."""
        assert isinstance(self.fitted_.form, Equations)
        return self.fitted_.form.terms

    def _identify(self, record: Record, core: Core | None) -> Identified:
        search = Search(record, self._lag_request(record), 1, None, self.ahead, self.seed)
        equations, validation = _chosen(search.trials, search.linear())
        return Identified(equations, validation, Baseline(equations, validation))


@dataclass(kw_only=True, eq=False)
class Narx(Arx):
    """y(k) = a polynomial, with few terms, of past outputs and of present and past inputs."""

    KIND: ClassVar[str] = "narx"
    IS_FAVOURITE: ClassVar[bool] = True
    SMALLER: ClassVar[Sequence[Settings]] = [
        {"terms": terms, "y_lags": order} for terms, order in ((3, 1), (5, 2), (8, 2), (14, 3))
    ]

    degree: int | None = None
    terms: int | None = None
    """For each output, besides the constant."""
    equation: str | None = None
    """The model itself, such as 'y[k] = 0.5*y[k-1] + a*u[k]**2'. Numbers are kept and names are fitted."""

    def _identify(self, record: Record, core: Core | None) -> Identified:
        if self.equation is not None:
            return self._fit_equation(self.equation, record)
        degree = None if self.degree is None else whole_number("degree", self.degree, 1, MAX_DEGREE)
        terms = None if self.terms is None else whole_number("terms", self.terms, 1, MAX_TERMS)
        search = Search(record, self._lag_request(record), degree, terms, self.ahead, self.seed)
        baseline = search.baseline()
        return Identified(*_chosen(search.trials, search.nonlinear()), baseline)

    def _fit_equation(self, text: str, record: Record) -> Identified:
        for setting in ("y_lags", "u_lags", "delay", "degree", "terms"):
            if getattr(self, setting) is not None:
                raise InputError(
                    f"an equation fixes the whole structure: leave out {setting.replace('_', ' ')}"
                )
        template, unknowns = parse_equations(text, *describe(record))
        trials = Trials(record, Equations.of(template.monomials, template.known).memory, Goal(self.ahead))
        if len(unknowns) >= trials.folds[0].training.measured.size:
            raise InputError(f"too few samples to fit {len(unknowns)} unknowns")
        if loose := [
            unknowns[index] for index in template.undetermined(record, record.rows_after(trials.init))
        ]:
            raise InputError(
                f"the log does not determine {', '.join(loose[:10])}: the terms repeat one another"
            )
        candidate = trials.judge(template, iterations=30)
        simulator = trials.refit(candidate)
        if leaves_its_limits(simulator, record):
            raise CheckError(
                "the equation diverges on this log: its free run leaves twice the range of the measurements"
            )
        values = solve(template.directions, simulator.parameters - template.known)
        notes = [f"Fitted: {_assignments(unknowns, values)}."] if unknowns else []
        if probe := failed_probe(simulator, record):
            notes.append(f"Without its clamps this equation runs away under {probe}.")
        try:
            baseline = Search(record, self._lag_request(record), 1, None, self.ahead, self.seed).baseline()
        except InputError:  # a log that serves the equation can be too short for a search
            baseline = None
        equations = candidate.equations.with_parameters(simulator.parameters)
        return Identified(equations, candidate.validation, baseline, tuple(notes))


def _assignments(names: Sequence[str], values: Floats) -> str:
    return ", ".join(f"{name} = {value:.10g}" for name, value in zip(names, values, strict=True))


def _chosen(trials: Trials, candidates: Sequence[Candidate]) -> tuple[Equations, Validation]:
    if not candidates:
        raise InputError(
            f"no model of this size can be fitted to {len(trials.record):,} "
            "rows from these lags at this degree: "
            "ask for fewer terms or lags, or give more data"
        )
    choice = trials.choose(candidates)
    if choice is None:
        fault = min(candidates, key=lambda candidate: candidate.score).fault or "a free run over all the data"
        raise CheckError(
            f"no stable model was found: the best of {len(candidates)} diverges in {fault}. "
            "Leave more of the structure to the search, or ask for fewer terms or a lower degree"
        )
    return choice[1], choice[0].validation
