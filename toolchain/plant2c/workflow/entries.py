"""One entry in the race of families: fitted, judged and priced. Workers run this, so it all pickles."""

import multiprocessing
import signal
import threading
from dataclasses import dataclass, field, replace
from enum import Enum

from threadpoolctl import threadpool_limits

from plant2c.data.findings import Finding
from plant2c.emit.manifest import Cost
from plant2c.errors import CheckError, Plant2cError
from plant2c.fit.score import Errors, Validation
from plant2c.fit.study import Study
from plant2c.models.base import Model, Settings
from plant2c.models.fitted import Fitted
from plant2c.targets.compilers import compilers_for
from plant2c.verification.compiled import compiled, drafted
from plant2c.workflow.destination import Destination
from plant2c.workflow.export import code_for

_IMPLIED_BY_THE_ORDER = ("u_lags", "delay")


@dataclass(frozen=True)
class Entry:
    model: Model
    """Unfitted, with the user's settings."""
    settings: Settings = field(default_factory=dict)
    """What the race fixes besides."""
    is_trial: bool = False
    """A small model of a part of the training rows, which shows whether its family is worth a search."""

    @property
    def kind(self) -> str:
        return self.model.KIND

    def configured(self) -> Model:
        return replace(self.model, **self.settings)

    def __str__(self) -> str:
        if self.is_trial:
            return f"{self.kind}, trial"
        shown = [
            f"{name.replace('_', ' ')} {value}"
            for name, value in self.settings.items()
            if name not in _IMPLIED_BY_THE_ORDER
        ]
        return ", ".join([self.kind, *shown])


@dataclass(frozen=True)
class Result:
    """A trial has only the first four."""

    entry: Entry
    score: float
    held_out: Errors
    validation: Validation
    on_logs: Errors | None = None
    loses_to_baseline: bool = False
    fitted: Fitted | None = None
    cost: Cost | None = None


class Obstacle(Enum):
    """Why an entry is out of the race, as the leaderboard says it."""

    UNSUITED = "does not suit this log or these settings"
    UNSTABLE = "no stable model was found"
    NOT_EXPORTED = "could not be exported"


@dataclass(frozen=True)
class Failure:
    entry: Entry
    obstacle: Obstacle
    error: Plant2cError
    validation: Validation | None = None


def run(
    entry: Entry, study: Study, findings: tuple[Finding, ...], destination: Destination
) -> Result | Failure:
    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    model = entry.configured()
    try:
        model.check_settings()
        with threadpool_limits(1):
            if entry.is_trial:
                best = model.try_out(study, destination.core)
                return Result(entry, best.score, best.held_out, best.validation)
            choice = model.choose(study, destination.core)
            fitted = model.as_fitted(study, choice, findings)
    except Plant2cError as error:
        return Failure(
            entry, Obstacle.UNSTABLE if isinstance(error, CheckError) else Obstacle.UNSUITED, error
        )
    try:
        cost = export_cost(fitted, destination)
    except Plant2cError as error:
        return Failure(entry, Obstacle.NOT_EXPORTED, error, choice.validation)
    return Result(
        entry,
        choice.score,
        choice.held_out,
        choice.validation,
        choice.on_logs,
        choice.loses_to_baseline,
        fitted,
        cost,
    )


def export_cost(fitted: Fitted, destination: Destination) -> Cost | None:
    code = code_for(fitted, destination)
    core = destination.core
    compiler = compilers_for([core], destination.options.cc, others=True)[0]
    with (
        drafted(code.sources) as sources,
        compiled(code.model, sources, core, compiler) as model,
    ):
        return model.cost(code.model.standard_vectors(fitted.record()))
