"""Pictures of what a model does: its step responses and its static curves."""

from collections.abc import Iterator

import numpy as np

from plant2c.data.record import Floats
from plant2c.graph.responses import settle, step_response
from plant2c.graph.simulate import Simulator
from plant2c.models.fitted import Fitted
from plant2c.report import drawing as style
from plant2c.report.drawing import MOST_SIGNALS, Picture, axis_label, drawing, plot_series

_LEVELS = 41
_UNSETTLED_SAMPLES = 200
_STEPS = (1.0, 0.5, -0.5, -1.0)


def behaviour_pictures(fitted: Fitted) -> Iterator[Picture]:
    if not fitted.inputs:
        return
    simulator = Simulator(fitted.graph())
    u, y = simulator.graph.means
    stillness = 1e-3 * np.array([signal.deviation for signal in fitted.outputs])
    rest = settle(simulator, u, y, stillness)
    yield _steps(fitted, simulator, u, y if rest is None else rest[-1], None if rest is None else stillness)
    yield _static_curves(fitted, simulator, u, y, stillness)


def _with(u: Floats, channel: int, value: float) -> Floats:
    return np.where(np.arange(len(u)) == channel, value, u)


def _steps(fitted: Fitted, simulator: Simulator, u: Floats, y: Floats, stillness: Floats | None) -> Picture:
    inputs, outputs, period = (
        fitted.inputs[:MOST_SIGNALS],
        fitted.outputs[:MOST_SIGNALS],
        fitted.origin.sample_time,
    )
    caption = (
        "From the inputs' training means, "
        "up and down by one standard deviation (solid) and by half of one (dashed)."
    )
    picture = Picture(
        "Step responses", caption + (" The model does not come to rest there." if stillness is None else "")
    )
    with drawing(picture, len(outputs), len(inputs), row_height=1.9 if len(outputs) == 1 else 1.5) as axes:
        for column, signal in enumerate(inputs):
            levels = np.clip(
                signal.mean + signal.deviation * np.array(_STEPS), signal.training.low, signal.training.high
            )
            length = fitted.form.memory + _UNSETTLED_SAMPLES
            if (
                stillness is not None
                and (run := settle(simulator, _with(u, column, levels[1]), y, stillness)) is not None
            ):
                moving = np.flatnonzero(
                    (np.abs(run - run[-1]) > 0.01 * np.ptp(run, axis=0) + stillness).any(axis=1)
                )
                length = fitted.form.memory + int(1.4 * moving.max(initial=0)) + 10
            for size, level in zip(_STEPS, levels, strict=True):
                response = step_response(simulator, u, y, _with(u, column, level), length)
                look = style.FLOAT | {"linestyle": "-" if abs(size) == 1 else "--"}
                for row, output in enumerate(outputs):
                    plot_series(
                        axes[row, column], (np.arange(length) - 1) * (period or 1), response[:, row], **look
                    )
                    axes[row, 0].set_ylabel(axis_label(output))
            axes[0, column].set_title(f"steps in {style.short(signal.name)}")
            axes[-1, column].set_xlabel("time [s]" if period else "samples")
    return picture


def _static_curves(fitted: Fitted, simulator: Simulator, u: Floats, y: Floats, stillness: Floats) -> Picture:
    inputs, outputs = fitted.inputs[:MOST_SIGNALS], fitted.outputs[:MOST_SIGNALS]
    levels = [np.linspace(signal.training.low, signal.training.high, _LEVELS) for signal in inputs]
    curves = np.full((len(inputs), _LEVELS, len(y)), np.nan)
    for column, place in np.ndindex(curves.shape[:2]):
        if (
            run := settle(simulator, _with(u, column, float(levels[column][place])), y, stillness)
        ) is not None:
            curves[column, place] = run[-1]
    if np.isnan(curves).all():
        return Picture(
            "Static curve",
            "There is none: "
            "at constant inputs the model keeps moving, as an integrator or an oscillator does.",
        )

    caption = "Where the outputs come to rest" + (
        ", with the other inputs at their means" if len(u) > 1 else ""
    )
    caption += ". The band is the range that the output had in training: beyond it the curve is a guess."
    caption += " Where the curve is missing, the model saturates or does not come to rest." * bool(
        np.isnan(curves).any()
    )
    picture = Picture("Static curve", caption)
    with drawing(picture, len(outputs), len(inputs), row_height=1.9 if len(outputs) == 1 else 1.5) as axes:
        for (row, column), ax in np.ndenumerate(axes):
            ax.axhspan(outputs[row].training.low, outputs[row].training.high, **style.BAND | {"alpha": 0.5})
            ax.plot(levels[column], curves[column, :, row], marker="o", markersize=2, **style.FLOAT)
            ax.set_xlim(levels[column][0], levels[column][-1])
            axes[row, 0].set_ylabel(axis_label(outputs[row]))
            axes[-1, column].set_xlabel(axis_label(inputs[column]))
    return picture
