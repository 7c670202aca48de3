"""The fuzzy families: one flat Wang-Mendel system, and deep convolutional fuzzy systems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plant2c.errors import InputError
from plant2c.fit.study import Study
from plant2c.graph.ops import MAX_AXES
from plant2c.models.base import Identified, LaggedModel, Settings
from plant2c.models.fuzzy.cascade import MAX_SETS
from plant2c.models.fuzzy.layout import FLAT, STRUCTURES, WINDOWED
from plant2c.models.fuzzy.search import CascadeSearch, Request
from plant2c.models.lags import whole_number
from plant2c.targets.cores import Core

TRAININGS = ("gauss-newton", "wang-mendel")


@dataclass(kw_only=True, eq=False)
class Wm(LaggedModel):
    """One fuzzy system of all the regressors."""

    KIND: ClassVar[str] = "wm"
    CAN_LEARN: ClassVar[bool] = False
    TRIAL: ClassVar[Settings] = {"sets": 3}
    SMALLER: ClassVar[Sequence[Settings]] = [{"sets": 4, "y_lags": 1}]

    sets: int | Sequence[int] | None = None
    """Fuzzy sets on each axis: one number, or one for each regressor."""
    training: str = TRAININGS[0]
    """The other, "wang-mendel", is Algorithm 1 with no linear path."""

    def _arrangement(self) -> tuple[tuple[str, ...], int | None, int]:
        """The structures to try, the window and the stride."""
        return (FLAT,), None, 1

    def _identify(self, study: Study, core: Core | None) -> Identified:
        record = study.record
        if self.training not in TRAININGS:
            raise InputError(f"unknown training {self.training!r}: choose from {', '.join(TRAININGS)}")
        counts = [] if self.sets is None else np.atleast_1d(self.sets).tolist()
        sets, lags = (
            tuple(whole_number("sets", count, 2, MAX_SETS) for count in counts),
            self.lag_request(record),
        )
        if len(sets) > 1 and None in (*lags.y, *lags.u):
            raise InputError("with sets for each regressor, give the y lags and the u lags too")
        structures, window, stride = self._arrangement()
        search = CascadeSearch(
            record,
            Request(lags, structures, sets, window, stride, self.training == "wang-mendel"),
            self.ahead,
            core,
        )
        linear = study.linear
        baseline = None
        form, chosen = search.run(linear.dead_times)

        notes = [f"The structure is {chosen.choice.structure}, with {form.size:,} cells."]
        if chosen.form and chosen.form.size != form.size:
            sets = chosen.form.outputs[0].systems[-1].sets
            notes.append(
                "So many cells cannot be trained together: "
                f"they were interpolated from tables of {max(sets)} sets."
            )
        return Identified(form, chosen.validation, baseline, tuple(notes))


@dataclass(kw_only=True, eq=False)
class Dcfs(Wm):
    """Small fuzzy systems on a moving window of the regressors, feeding further ones."""

    KIND: ClassVar[str] = "dcfs"
    TRIAL: ClassVar[Settings] = {"structure": "additive-pairs", "sets": 4}
    SMALLER: ClassVar[Sequence[Settings]] = [{"structure": "additive", "sets": 7}]

    structure: str | None = None
    window: int | None = None
    stride: int | None = None

    def _arrangement(self) -> tuple[tuple[str, ...], int | None, int]:
        if self.structure not in (None, *STRUCTURES):
            raise InputError(f"unknown structure {self.structure!r}: choose from {', '.join(STRUCTURES)}")
        window = None if self.window is None else whole_number("window", self.window, 2, MAX_AXES)
        stride = 1 if self.stride is None else whole_number("stride", self.stride, 1, window or 3)
        needs_windows = self.window is not None or self.stride is not None or self.training == "wang-mendel"
        if needs_windows and self.structure not in (None, *WINDOWED):
            raise InputError(
                f"the {self.structure} structure has no window or stride, and Algorithm 1 cannot train a sum"
            )
        return (
            (self.structure,) if self.structure else WINDOWED if needs_windows else STRUCTURES,
            window,
            stride,
        )
