"""The two ways to fill a layout's tables: Wang and Mendel's Algorithm 1, and Gauss-Newton."""

from dataclasses import dataclass, replace

from plant2c.fit.candidate import Proposal
from plant2c.fit.folds import TrainingSet
from plant2c.fit.gate import Gate
from plant2c.fit.search import Search
from plant2c.models.fuzzy import training
from plant2c.models.fuzzy.cascade import Cascades
from plant2c.models.fuzzy.layout import Layout

MOST_TRAINED_CELLS = 2500
"""Gauss-Newton takes at most this many at once, over all outputs."""

_ONE_STEP_ITERATIONS = 8
_FREE_RUN_ITERATIONS = 25
_FINAL_ITERATIONS = 30


def trainable(layout: Layout, outputs: int) -> Layout:
    """The layout or, if it has too many cells, a coarser one, on the same knots if possible."""
    if layout.cells * outputs <= MOST_TRAINED_CELLS:
        return layout
    coarser = [
        replace(layout, sets=tuple(min(most, count) for count in layout.sets))
        for most in range(2, max(layout.sets))
    ]
    quick = [other for other in coarser if other.cells * outputs <= MOST_TRAINED_CELLS // 2]
    if not quick:
        return coarser[0] if coarser else layout
    nested = [
        other
        for other in quick[1:]
        if all((fine - 1) % (coarse - 1) == 0 for fine, coarse in zip(layout.sets, other.sets, strict=True))
    ]
    return (nested or quick)[-1]


@dataclass(frozen=True)
class Arrangement:
    """What the search varies. Lag counts hold wherever the user gave none."""

    y_count: int
    u_count: int
    delays: tuple[int, ...]
    structure: str
    sets: tuple[int, ...]


@dataclass(eq=False)
class _Tables(Proposal[Cascades]):
    arrangement: Arrangement
    layout: Layout

    def free_parameters(self, form: Cascades) -> int:
        return len(form.skip.parameters)

    def notes(self, search: Search, form: Cascades) -> list[str]:
        return [f"The structure is {self.arrangement.structure}, with {form.size:,} cells."]


class WangMendel(_Tables):
    gate = Gate.LIMITS  # with no linear path, the output is a mean of cells and cannot run away

    def fit(self, search: Search, data: TrainingSet, start: Cascades | None) -> Cascades:
        return training.wang_mendel(self.layout, data.record, data.one_step.rows)

    def refit(self, search: Search, data: TrainingSet, judged: Cascades) -> Cascades:
        return training.wang_mendel(self.layout, data.record, data.record.rows_after(self.layout.memory))


@dataclass(eq=False)
class GaussNewton(_Tables):
    """From its parent, if it has one, or else from least squares."""

    smoothing: float
    is_one_step: bool

    def fit(self, search: Search, data: TrainingSet, start: Cascades | None) -> Cascades:
        iterations = _ONE_STEP_ITERATIONS if self.is_one_step else _FREE_RUN_ITERATIONS
        return self._trained(search, data, start, iterations)

    def refit(self, search: Search, data: TrainingSet, judged: Cascades) -> Cascades:
        return self._trained(search, data, judged, _FINAL_ITERATIONS)

    def _trained(
        self, search: Search, data: TrainingSet, start: Cascades | None, iterations: int
    ) -> Cascades:
        signals = search.study.signals
        coarse = trainable(self.layout, len(search.study.outputs))
        if start is None:
            start = training.least_squares_start(
                coarse, data.record, data.one_step.rows, signals, self.smoothing
            )
        elif coarse != self.layout:
            start = training.resampled(start, coarse)
        objective = data.one_step if self.is_one_step else data.objective
        form = search.refine(
            start, objective, iterations, training.regulariser(start, self.smoothing, *signals)
        )
        return form if coarse == self.layout else training.resampled(form, self.layout)

    def finish(self, search: Search, form: Cascades) -> Cascades:
        return training.with_coverage(form, search.study.record)

    def notes(self, search: Search, form: Cascades) -> list[str]:
        notes = super().notes(search, form)
        coarse = trainable(self.layout, len(search.study.outputs))
        if coarse != self.layout:
            notes.append(
                "So many cells cannot be trained together: "
                f"they were interpolated from tables of {max(coarse.sets)} sets."
            )
        return notes
