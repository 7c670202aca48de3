"""A controller's part of the report."""

from dataclasses import dataclass

import numpy as np

from plant2c.control.design import Design
from plant2c.control.failsafe import rests_outside_limits
from plant2c.data.record import Floats
from plant2c.report import drawing as style
from plant2c.report.drawing import MOST_SIGNALS, Picture, axis_label, drawing, plot_series

_END_PARTS = 24  # a trial is judged on the last of this many equal parts
_LARGEST_FINAL_ERROR = 0.02  # of an output's training range


@dataclass(frozen=True)
class Trial:
    """The generated C in closed loop with a plant."""

    plant: str
    moves: Floats
    outputs: Floats
    setpoints: Floats
    disturbed_from: int


@dataclass(frozen=True)
class ControlReport:
    design: Design
    trials: list[Trial]

    @property
    def warnings(self) -> list[str]:
        """Of an unsafe failsafe, and of trials that ended far from the set point, or still swinging."""
        survey = self.design.survey
        found = []
        if rests_outside_limits(survey, self.design.safe_inputs):
            found.append("At the safe move the model rests outside the outputs' limits: check --u-safe.")
        for trial in self.trials:
            errors = (trial.outputs - trial.setpoints) / (2 * survey.y_half)
            at_the_end = errors[-len(errors) // _END_PARTS :, survey.request.y_weight > 0]
            worst = np.abs(at_the_end).max()
            if worst > _LARGEST_FINAL_ERROR:
                found.append(
                    f"In closed loop with {trial.plant}, "
                    f"an output ends {worst:.0%} of its range from its set point: see the report."
                )
        return found

    def picture(self) -> Picture:
        fitted = self.design.survey.fitted
        request = self.design.survey.request
        period = fitted.origin.sample_time
        caption = (
            "The generated C, without noise: two steps, a large one, "
            "and from the vertical line an unmeasured load on the first input. Red lines are limits."
        )
        picture = Picture("Closed loop", caption)
        first = self.trials[0]
        panels = [
            ("outputs", c, signal, request.y_low[c], request.y_high[c])
            for c, signal in enumerate(fitted.outputs[:MOST_SIGNALS])
        ]
        panels += [
            ("moves", i, fitted.inputs[c], request.low[i], request.high[i])
            for i, c in enumerate(request.movable[:MOST_SIGNALS])
        ]
        times = np.arange(len(first.moves)) * (period or 1.0)
        with drawing(picture, len(panels), 1, row_height=1.6) as axes:
            for (side, column, signal, *limits), (ax,) in zip(panels, axes, strict=True):
                if side == "outputs":
                    plot_series(ax, times, first.setpoints[:, column], label="set point", **style.MEASURED)
                for trial, look in zip(
                    self.trials,
                    (style.FLOAT, style.INTEGER | {"linestyle": "--"}, style.BASELINE),
                    strict=True,
                ):
                    plot_series(ax, times, getattr(trial, side)[:, column], label=trial.plant, **look)
                for limit in filter(np.isfinite, limits):
                    ax.axhline(limit, color="#D55E00", linewidth=0.7)
                ax.axvline(times[first.disturbed_from], color="#888888", linewidth=0.7)
                ax.set_ylabel(axis_label(signal))
            ax.set_xlabel("time [s]" if period else "sample")
        return picture
