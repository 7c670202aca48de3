"""An estimator's part of the report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from plant2c.data.record import Record, runs_of
from plant2c.data.signals import Signal
from plant2c.estimation.calibration import CATCHING_SAMPLES, AlarmFigures, Calibration
from plant2c.estimation.trial import Estimates, cold_starts, rms, settled
from plant2c.models.fitted import Fitted
from plant2c.report.drawing import MOST_SIGNALS, Picture, axis_label, drawing, plot_series

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class OutputFigures:
    """Of the generated C, from cold starts."""

    signal: Signal
    rmse: float
    """One step ahead or, for an unmeasured output, of the estimate."""
    half_band: float
    coverage: float
    """The share of the log's values that the band held. A sensor's noise is in those, and not in the band."""
    alarm: AlarmFigures | None


@dataclass(frozen=True)
class EstimatorReport:
    arithmetic: str
    is_extended: bool
    loads: tuple[str, ...]
    warm_up: int
    is_tuned_on_a_log: bool
    """If not, it was tuned on the model's own response with noise added."""
    outputs: tuple[OutputFigures, ...]
    log: str
    alarms: int
    """How often the alarm rose on that log."""
    samples: int
    shown: Record
    estimates: Estimates

    catching_samples = CATCHING_SAMPLES

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        calibration: Calibration,
        arithmetic: str,
        record: Record,
        log: str,
        run: Callable[[Record], Estimates],
    ) -> Self:
        """`run` plays a record to the C."""
        design = calibration.design
        runs = cold_starts(record)
        rows = settled(runs)
        estimates = run(runs)
        is_inside = (estimates.low <= runs.y) & (runs.y <= estimates.high)
        alarms = dict(zip(design.sensors, calibration.alarms, strict=True))
        outputs = [
            OutputFigures(
                signal,
                float(
                    rms((runs.y - (estimates.y if signal.unmeasured else estimates.predicted))[rows, channel])
                ),
                float(np.mean((estimates.high - estimates.low)[rows, channel]) / 2),
                float(is_inside[rows, channel].mean()),
                alarms.get(channel),
            )
            for channel, signal in enumerate(fitted.outputs)
        ]
        whole = record.part((0, _MOST_ROWS))
        shown = runs.part((0, int(runs.lengths[0])))
        plant = design.plant
        loaded = [
            (fitted.inputs if load.side == "input" else fitted.outputs)[load.channel] for load in plant.loads
        ]
        return cls(
            arithmetic,
            design.corrector.differentiates,
            tuple(signal.name for signal in loaded),
            design.watch.warm_up if design.watch else 0,
            not fitted.excerpt.synthetic,
            tuple(outputs),
            log,
            len(runs_of(run(whole).alarm)[0]),
            len(whole),
            shown,
            run(shown),
        )

    @property
    def summary(self) -> list[str]:
        """For the terminal."""
        lines = []
        tried_on = "held-out" if self.is_tuned_on_a_log else "synthetic"
        for output in self.outputs:
            name = output.signal.name
            kind = "RMSE from cold starts" if output.signal.unmeasured else "one-step RMSE"
            lines.append(
                f"{name}: {kind} {output.rmse:.3g} on the {self.log} log, "
                f"and a band of ±{output.half_band:.2g}"
            )
            if alarm := output.alarm:
                lines.append(
                    f"{name}: the alarm catches an offset of {alarm.smallest_fault:.2g} within "
                    f"{CATCHING_SAMPLES} samples; "
                    f"false alarms: {alarm.false_alarms} in {alarm.samples:,} {tried_on} samples"
                )
        return lines

    def picture(self) -> Picture:
        caption = (
            f"The generated C from a cold start, on the {self.log} log: errors, and the band about zero."
        )
        picture = Picture("Estimate and band", caption)
        outputs = self.outputs[:MOST_SIGNALS]
        samples = np.arange(len(self.shown), dtype=float)
        estimates = self.estimates
        with drawing(picture, len(outputs), 1) as axes:
            for channel, (ax, output) in enumerate(zip(np.ravel(axes), outputs, strict=True)):
                y = estimates.y[:, channel]
                error = self.shown.y[:, channel] - y
                plot_series(ax, samples, error, label="logged less estimated", color="0.45", linewidth=0.7)
                for end, label in ((estimates.low, "band"), (estimates.high, None)):
                    plot_series(ax, samples, end[:, channel] - y, label=label, color="C0", linewidth=1)
                reach = 4 * max(output.rmse, output.half_band)
                ax.set(ylabel=axis_label(output.signal), ylim=(-reach, reach))
            np.ravel(axes)[-1].set_xlabel("samples since the start")
        return picture
