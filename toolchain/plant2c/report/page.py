"""Putting the page together."""

from collections.abc import Sequence

from plant2c.data.sampling import in_words
from plant2c.data.signals import symbols
from plant2c.emit.manifest import Manifest
from plant2c.emit.text import render
from plant2c.models.evaluate import Score
from plant2c.models.fitted import Fitted
from plant2c.models.verdict import verdicts
from plant2c.progress import track
from plant2c.report.behaviour import behaviour_pictures
from plant2c.report.control import ControlReport
from plant2c.report.drawing import MOST_SIGNALS
from plant2c.report.errors import Run, error_pictures
from plant2c.report.families import family_pictures
from plant2c.report.race import race_pictures


def report_page(
    fitted: Fitted,
    manifest: Manifest,
    scores: Sequence[Score],
    run: Run,
    usage: str,
    control: ControlReport | None,
) -> str:
    test = scores[-1].evaluation if scores[-1].log == "test" else None
    sides = zip(
        "uy",
        symbols(fitted.inputs, fitted.outputs),
        (fitted.inputs, fitted.outputs),
        (manifest.inputs, manifest.outputs),
        strict=True,
    )
    return render(
        "report.html",
        fitted=fitted,
        manifest=manifest,
        verdicts=verdicts(fitted, test),
        tested=test is not None,
        scores=[score for score in scores if score.log != "synthetic"],
        sample_time=in_words(manifest.sample_time) if manifest.sample_time else None,
        signals=[
            (f"{letter}[{index}]", *row)
            for letter, *side in sides
            for index, row in enumerate(zip(*side, strict=True))
        ],
        errors=list(track(error_pictures(fitted, run), "Plotting", total=5)),
        behaviour=list(behaviour_pictures(fitted)),
        race=race_pictures(fitted),
        family=family_pictures(fitted.form, fitted),
        most_signals=MOST_SIGNALS if max(len(fitted.inputs), len(fitted.outputs)) > MOST_SIGNALS else None,
        usage=usage,
        control=control,
    )
