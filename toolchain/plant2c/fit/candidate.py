"""The steps from an idea to a model: a family's proposal, the judged candidate, and the final choice."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from plant2c.fit.folds import TrainingSet
from plant2c.fit.form import Form
from plant2c.fit.gate import Gate
from plant2c.fit.score import Errors, Validation

if TYPE_CHECKING:
    from plant2c.fit.search import Search

AnyForm = TypeVar("AnyForm", bound=Form)

_FAULT_PENALTY = 1.0
"""Added to a score, so that a search leaves unstable ground without being blind on it."""


class Proposal(Generic[AnyForm]):
    """A structure, and how to find its numbers from any rows. A family's subclass gives `fit`."""

    gate = Gate.PROBES

    is_flexible = True
    """It can be nonlinear in the inputs or in the outputs' levels, which some records flatter."""

    handicap = 0.0
    """Added to its score, for a risk that held-out data cannot show."""

    def fit(self, search: "Search", data: TrainingSet, start: AnyForm | None) -> AnyForm:
        """The form fitted to `data` and to nothing else. `start` is its parent's form for the same rows."""
        raise NotImplementedError

    def refit(self, search: "Search", data: TrainingSet, judged: AnyForm) -> AnyForm:
        """The final model, for all the rows, given the form that was judged."""
        return self.fit(search, data, judged)

    def finish(self, search: "Search", form: AnyForm) -> AnyForm:
        """The form as it is returned. This must not change its predictions."""
        return form

    def free_parameters(self, form: AnyForm) -> int:
        """How many of its numbers no regulariser restrains. The score charges for each."""
        return form.size

    def notes(self, search: "Search", form: AnyForm) -> list[str]:
        """What the user should know, if it is chosen."""
        return []


@dataclass(frozen=True, eq=False)
class Candidate:
    """A proposal, fitted to each fold's training rows and judged on its held-out rows."""

    proposal: Any
    """A `Proposal`, of the class that its family made."""
    parent: "Candidate | None"
    forms: tuple[Any, ...]
    """One for each fold."""
    held_out: Errors
    """In free run, or at the user's horizon."""
    validation: Validation
    score: float
    fault: str | None
    """Where it diverges, in words for a message. If it does, it is never returned."""
    is_probed: bool = False

    @property
    def form(self) -> Any:
        """That of the first fold."""
        return self.forms[0]

    @property
    def rank(self) -> float:
        """For steering a search."""
        return self.score + _FAULT_PENALTY if self.fault else self.score


@dataclass(frozen=True, eq=False)
class Choice:
    """A model that may be returned, as checked on the training logs."""

    form: Any
    validation: Validation
    """What is claimed for it."""
    held_out: Errors
    """On the study's common fold. Likewise the score."""
    on_logs: Errors
    """Pooled over the training logs, primed as on the device."""
    score: float
    loses_to_baseline: bool
    """The linear baseline follows the training logs better."""
    rivals: tuple[Any, ...]
    """Other forms that the log supports nearly as well. Where they disagree, the log does not tell."""
    notes: tuple[str, ...] = ()
