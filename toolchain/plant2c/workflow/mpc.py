"""From a fitted model to an export with a predictive controller."""

from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from plant2c.control.design import Design
from plant2c.control.request import ControlOptions, Request
from plant2c.control.survey import Survey
from plant2c.files import PathLike
from plant2c.models.families import ModelLike
from plant2c.workflow.destination import Destination, ExportOptions
from plant2c.workflow.export import Export, exportable, write_export


def mpc(model: ModelLike, folder: PathLike, **options: Any) -> Export:
    """Export a model with a controller.

    The keywords are the fields of `ControlOptions` and of `ExportOptions`.
    """
    control = ControlOptions(**ControlOptions.taken_from(options))
    destination = Destination.of(folder, ExportOptions(**options), controls=True)
    fitted = exportable(model, destination)
    with threadpool_limits(1):
        design = Design.of(Survey.of(fitted, Request.of(fitted, control)))
    return write_export(fitted, replace(destination, reach=design.survey.reach), design=design)
