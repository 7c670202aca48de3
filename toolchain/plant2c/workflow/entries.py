"""One entry in the race of families: fitted, judged and priced. Workers run this, so it all pickles."""

import math
import multiprocessing
import signal
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plant2c.data.record import Record
from plant2c.emit.manifest import Cost
from plant2c.errors import Plant2cError
from plant2c.fit.study import SEARCH_ROWS
from plant2c.graph.simulate import Simulator
from plant2c.models.families import model_named
from plant2c.models.fitted import Fitted
from plant2c.models.holdout import Goal, HeldOut, priming
from plant2c.models.refine import noise_floor
from plant2c.targets.compilers import compilers_for
from plant2c.verification.compiled import compiled, drafted
from plant2c.workflow.destination import Destination
from plant2c.workflow.export import code_for

_TRIAL_ROWS = 4096


@dataclass(frozen=True)
class Entry:
    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    """What the race fixes, beyond what the user gave."""
    is_trial: bool = False
    """A small model of a part of the log, which shows whether its family is worth a search."""

    def __str__(self) -> str:
        shown = (
            f"{name} {value}"
            for name, value in self.settings.items()
            if name in ("terms", "order", "tables", "y_lags")
        )
        return f"{self.kind}, trial" if self.is_trial else ", ".join([self.kind, *shown]).replace("_", " ")


@dataclass(frozen=True)
class Result:
    entry: Entry
    fitted: Fitted | None = None
    score: float = math.inf
    """The mean logarithm of its errors."""
    evidence: float = 1
    """How many independent samples its errors are worth."""
    is_noise: bool = False
    """Its residuals are white, so that little is left to find."""
    cost: Cost | None = None
    fault: Plant2cError | None = None


def run(entry: Entry, given: dict[str, Any], record: Record, destination: Destination) -> Result:
    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    record = record.thinned(_TRIAL_ROWS) if entry.is_trial else record
    try:
        fitted = (
            model_named(entry.kind, **entry.settings | given)
            .fit_record(record, destination.core.name)
            .fitted_
        )
    except Plant2cError as error:
        return Result(entry, fault=error)
    sample, simulator = record.thinned(SEARCH_ROWS), Simulator(fitted.graph())
    whole = Goal(fitted.ahead).judging(sample, priming(sample, fitted.form.memory))
    trained, held_out = (
        HeldOut.measure(lambda _: simulator, [whole]),
        np.array(fitted.validation.ahead_rmse or fitted.validation.rmse),
    )
    # As within a family: doing better on held-out data than on all the data is largely luck.
    score = float(
        np.log(np.sqrt(held_out * np.maximum(held_out, trained.errors)) + 100 * noise_floor(simulator)).mean()
    )
    judged = (
        entry,
        fitted,
        score,
        trained.independent_samples,
        trained.independent_samples > 0.8 * len(whole.measured),
    )
    try:
        return Result(*judged, None if entry.is_trial else _cost(fitted, destination))
    except Plant2cError as error:
        return Result(*judged, fault=error)


def _cost(fitted: Fitted, destination: Destination) -> Cost | None:
    code, core = code_for(fitted, destination), destination.core
    compiler = compilers_for([core], destination.options.cc, others=True)[0]
    with (
        drafted(code.sources) as sources,
        compiled(code.model, sources, core, compiler) as model,
    ):
        return model.cost(code.model.standard_vectors(fitted.record()))
