"""From a fitted model to an export with a predictive controller."""

from dataclasses import replace
from typing import Any

from plant2c.control.design import Design
from plant2c.control.request import Request
from plant2c.control.survey import Survey
from plant2c.files import PathLike
from plant2c.fit.threads import one_thread
from plant2c.models.families import ModelLike
from plant2c.workflow.destination import Destination
from plant2c.workflow.export import Export, exportable, write_export
from plant2c.workflow.scoring import Scoring


def mpc(model: ModelLike, folder: PathLike, **options: Any) -> Export:
    """Export a model with a controller.

    The keywords are the fields of `ControlOptions` and of `ExportOptions`. Those that are left out are as the
    folder's last export had them.
    """
    destination = Destination.with_kept_options(folder, options, controls=True)
    assert destination.control
    fitted = exportable(model, destination)
    with destination.naming_kept_options(), one_thread():
        design = Design.of(Survey.of(fitted, Request.of(fitted, destination.control)))
    return write_export(
        fitted, replace(destination, reach=design.survey.reach), Scoring.on_excerpt(fitted), design
    )
