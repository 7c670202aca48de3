"""Choosing a cascade's lags, structure, number of sets and smoothing on held-out data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from plant2c.data.record import Record
from plant2c.data.signals import describe
from plant2c.errors import CheckError, InputError
from plant2c.graph.ops import MAX_AXES
from plant2c.graph.simulate import Simulator
from plant2c.models.fuzzy import training
from plant2c.models.fuzzy.cascade import MAX_CELLS, Cascades
from plant2c.models.fuzzy.layout import Layout
from plant2c.models.holdout import Assessment, Fold, Goal, assess, near_ties_first, priming, split
from plant2c.models.lags import LagRequest
from plant2c.models.refine import Objective, iteration_work, refine
from plant2c.models.stability import failed_probe, is_stable
from plant2c.progress import track
from plant2c.targets.cores import Core

MOST_TRAINED_CELLS = 2500
"""Gauss-Newton takes at most this many at once, over all outputs."""

_MOST_CHOSEN_CELLS = 512  # for each output: 2 kB even at 32 bits
_MOST_CHOSEN_BY_ALGORITHM_1 = 1 << 15
_MOST_REGRESSORS = 128
_SEARCH_ROWS = 1 << 14
_SHORT_RECORD = 2000
_SEARCH_WORK = 40e9
_REFIT_WORK = 20e9
_ORDERS = (2, 3, 1, 4)


@dataclass(frozen=True)
class Request:
    """Empty choices and None are left to the search."""

    lags: LagRequest
    structures: tuple[str, ...]
    sets: tuple[int, ...]
    window: int | None
    stride: int
    algorithm_1: bool


@dataclass(frozen=True)
class Choice:
    y_count: int
    u_count: int
    delays: tuple[int, ...]
    structure: str
    sets: tuple[int, ...]


@dataclass(frozen=True)
class Candidate(Assessment):
    choice: Choice
    layout: Layout
    form: Cascades | None
    """As trained without the last quarter of the record. Algorithm 1 has no use for it."""
    smoothing: float
    one_step: bool
    """It did better on held-out data without refinement in free run."""

    @property
    def rank(self) -> float:
        return self.score + bool(self.fault)


class CascadeSearch:
    def __init__(self, record: Record, request: Request, ahead: int | None, core: Core | None) -> None:
        self._record, self._request, self._goal, self._core = record, request, Goal(ahead), core
        self._signals, self._outputs = describe(record), record.y.shape[1]
        self._sample = record if request.algorithm_1 else record.thinned(_SEARCH_ROWS)
        self._is_short = len(record) < _SHORT_RECORD
        self._set_counts = (5, 9, 15, 3) if request.algorithm_1 else (3, 4, 5, 9, 17)
        self._judged: dict[Layout, Candidate] = {}
        self._tried: set[tuple[Layout, float, bool]] = set()
        self._folds: Sequence[Fold] = ()
        self._memory, self._init, self._work = 0, 0, 0.0
        self._smallest = self._refuse_if_too_large()

    def run(self, delays: Sequence[tuple[int, ...]]) -> tuple[Cascades, Candidate]:
        request = self._request
        longest = max(min(max(_ORDERS), int(self._sample.lengths.max()) // 8), 1)
        self._memory = max(request.lags.fill(longest, longest, each).memory for each in delays)
        self._init = priming(self._record, self._memory)
        self._folds = split(self._sample, self._init, self._goal, _SHORT_RECORD * self._outputs)

        sets = [request.sets] if request.sets else [(count,) for count in self._set_counts]
        first = Choice(1, 1, delays[0], request.structures[0], sets[0])
        lags = [
            replace(first, y_count=n, u_count=n, delays=each)
            for n in _ORDERS
            for each in (delays if n < 4 else delays[:1])
        ]
        self._scan(lags, "Lags", thorough=False)
        if not self._judged:
            self._scan(
                [replace(first, structure=structure) for structure in request.structures], "Structures"
            )
        if not self._judged:
            self._judge(replace(self._smallest, delays=delays[0]), thorough=True)

        leaders = [candidate.choice for candidate in self._ranked()[:2]]
        self._scan(
            [replace(choice, structure=structure) for choice in leaders for structure in request.structures],
            "Structures",
        )
        setbacks = 0
        for counts in sets[1:]:
            fitting = [
                c.choice
                for c in self._ranked()
                if self._is_affordable(self._layout(replace(c.choice, sets=counts)))
            ]
            best = self._ranked()[0]
            leaders = list(dict.fromkeys(replace(choice, sets=counts) for choice in fitting))
            self._scan(leaders[:3], "Sets")
            setbacks = setbacks + 1 if self._ranked()[0] is best else 0
            if setbacks == 2 and not request.algorithm_1:
                break
        return self._chosen()

    def _layout(self, choice: Choice) -> Layout:
        request = self._request
        lags = request.lags.fill(choice.y_count, choice.u_count, choice.delays)
        count = sum(map(len, (*lags.y, *lags.u)))
        if not 1 <= count <= _MOST_REGRESSORS:
            raise InputError(
                f"these lags make {count} regressors, and a fuzzy model takes 1 to {_MOST_REGRESSORS}"
            )
        if len(choice.sets) not in (1, count):
            raise InputError(
                f"sets: {len(choice.sets)} values for {count} regressors; give one, or one for each"
            )
        return Layout.of(lags, choice.structure, choice.sets, request.window, request.stride)

    def _refuse_if_too_large(self) -> Choice:
        """Returns the smallest choice that the request allows."""
        request = self._request
        choices = [
            Choice(1, 1, (0,) * len(request.lags.delays), s, request.sets or (2,)) for s in request.structures
        ]
        smallest = min(choices, key=lambda choice: self._layout(choice).cells)
        layout = self._layout(smallest)
        cells = layout.cells * self._outputs
        if self._core:
            self._core.require_room(cells)
        if cells > MAX_CELLS or max(map(len, layout.systems)) > MAX_AXES:
            raise InputError(
                "the tables are too large: "
                f"{cells:,} cells take {2 * cells:,} bytes, and the limits are {MAX_CELLS:,} cells and "
                f"{MAX_AXES} signals in a table. Use fewer sets or lags, or a structure with smaller tables"
            )
        if (
            not request.algorithm_1
            and (fewest := self._trainable(layout).cells * self._outputs) > MOST_TRAINED_CELLS
        ):
            raise InputError(
                f"even with two sets these tables have {fewest:,} cells, "
                f"and the default training takes {MOST_TRAINED_CELLS:,}. "
                "Use fewer lags, or --training wang-mendel"
            )
        return smallest

    def _is_affordable(self, layout: Layout) -> bool:
        """Whether the search may try it. What the user fixed may be larger than it would choose by itself."""
        most = _MOST_CHOSEN_BY_ALGORITHM_1 if self._request.algorithm_1 else _MOST_CHOSEN_CELLS
        if self._request.sets:
            most = max(most, _MOST_CHOSEN_BY_ALGORITHM_1)
        fits_core = not self._core or 2 * layout.cells * self._outputs <= self._core.flash
        is_trainable = (
            self._request.algorithm_1 or self._trainable(layout).cells * self._outputs <= MOST_TRAINED_CELLS
        )
        is_small = layout.cells <= most and max(map(len, layout.systems)) <= MAX_AXES
        return layout.memory <= self._memory and fits_core and is_trainable and is_small

    def _trainable(self, layout: Layout) -> Layout:
        """The layout or, if it has too many cells, a coarser one, on the same knots if possible."""
        if layout.cells * self._outputs <= MOST_TRAINED_CELLS:
            return layout
        coarser = [
            replace(layout, sets=tuple(min(most, count) for count in layout.sets))
            for most in range(2, max(layout.sets))
        ]
        fitting = (
            [other for other in coarser if other.cells * self._outputs <= MOST_TRAINED_CELLS // 2]
            or coarser[:1]
            or [layout]
        )
        nested = [
            o
            for o in fitting[1:]
            if all((a - 1) % (b - 1) == 0 for a, b in zip(layout.sets, o.sets, strict=True))
        ]
        return (nested or fitting)[-1]

    def _scan(self, choices: Iterable[Choice], task: str, thorough: bool = True) -> None:
        deadline = self._work + _SEARCH_WORK / 3
        for choice in track(list(choices), task):
            if self._work < deadline and self._is_affordable(self._layout(choice)):
                self._judge(choice, thorough)

    def _ranked(self) -> list[Candidate]:
        return sorted(self._judged.values(), key=lambda candidate: candidate.rank)

    def _judge(self, choice: Choice, thorough: bool) -> None:
        layout = self._layout(choice)
        if self._request.algorithm_1:
            if layout not in self._judged:
                self._consider(
                    choice,
                    [
                        training.wang_mendel(layout, fold.one_step.record, fold.one_step.rows)
                        for fold in self._folds
                    ],
                )
            return
        usual, lighter, heavier = (1e-3, 1e-5, (1e-1,)) if self._is_short else (1e-5, 1e-7, (1e-3, 1e-1))
        self._train(choice, usual, from_one_step=False)
        if thorough:
            for smoothing, from_one_step in ((usual, True), (lighter, False), (lighter, True)):
                self._train(choice, smoothing, from_one_step)
            for before, smoothing in zip((usual, *heavier), heavier, strict=False):
                if self._judged[layout].smoothing == before:
                    self._train(choice, smoothing, from_one_step=True)

    def _train(self, choice: Choice, smoothing: float, from_one_step: bool) -> None:
        """Free-run error has many local minima, and neither start always leads to the better one."""
        layout = self._layout(choice)
        if (layout, smoothing, from_one_step) in self._tried:
            return
        self._tried.add((layout, smoothing, from_one_step))
        objectives = [fold.one_step for fold in self._folds]
        trained = self._trainable(layout)
        forms = [
            training.least_squares_start(trained, o.record, o.rows, self._signals, smoothing)
            for o in objectives
        ]
        if from_one_step:
            forms = [
                self._refined(form, objective, smoothing, 8)
                for form, objective in zip(forms, objectives, strict=True)
            ]
            self._consider(choice, forms, smoothing, one_step=True)
        forms = [
            self._refined(form, fold.fitting, smoothing, 25)
            for form, fold in zip(forms, self._folds, strict=True)
        ]
        self._consider(choice, forms, smoothing)

    def _refined(self, form: Cascades, objective: Objective, smoothing: float, iterations: int) -> Cascades:
        simulator = self._simulator(form)
        work = iteration_work(simulator, objective)
        affordable = max(min(iterations, int(_REFIT_WORK / work)), 2)
        self._work += work * refine(
            simulator, objective, affordable, restraint=training.restraint(form, smoothing, *self._signals)
        )
        return form.with_parameters(simulator.parameters)

    def _simulator(self, form: Cascades) -> Simulator:
        return Simulator(form.graph(*self._signals))

    def _deployed(self, form: Cascades, layout: Layout) -> Cascades:
        return form if form.size == layout.cells * self._outputs else training.resampled(form, layout)

    def _consider(
        self, choice: Choice, forms: Sequence[Cascades], smoothing: float = 0, one_step: bool = False
    ) -> None:
        """Keep the candidate if it is the best of its layout."""
        layout, is_bounded = self._layout(choice), self._request.algorithm_1
        simulators = [self._simulator(self._deployed(form, layout)) for form in forms]
        found = assess(simulators.__getitem__, self._folds, len(forms[0].skip.parameters))
        rival = self._judged.get(layout)
        if rival and rival.rank <= found.score:
            return
        # Without a linear path, the output is a mean of cells and cannot run away.
        if not (found.fault or is_bounded):
            found = replace(found, fault=failed_probe(simulators[0], self._sample))
        form = None if is_bounded else forms[0]
        candidate = Candidate(
            **vars(found), choice=choice, layout=layout, form=form, smoothing=smoothing, one_step=one_step
        )
        self._judged[layout] = rival if rival and rival.rank <= candidate.rank else candidate

    def _chosen(self) -> tuple[Cascades, Candidate]:
        """Of the candidates that nearly tie with the best, the smallest that is stable once refitted."""
        for best in near_ties_first(self._judged.values(), lambda candidate: candidate.layout.cells)[:4]:
            if best.form is None:
                return training.wang_mendel(
                    best.layout, self._record, self._record.rows_after(best.layout.memory)
                ), best
            goal = Goal(1) if best.one_step else self._goal
            refitted = self._refined(best.form, goal.fitting(self._record, self._init), best.smoothing, 30)
            for form in (refitted, best.form):
                if is_stable(self._simulator(deployed := self._deployed(form, best.layout)), self._record):
                    return training.with_coverage(deployed, self._record), best
        fault = self._ranked()[0].fault or "a free run over all the data"
        raise CheckError(f"no stable model was found: the best of {len(self._judged)} diverges in {fault}")
