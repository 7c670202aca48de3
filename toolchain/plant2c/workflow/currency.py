"""Whether an export is up to date with its model.

Nothing is generated, so the answer is the same on every machine.
"""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from plant2c.control.request import ControlOptions
from plant2c.emit.manifest import Recipe
from plant2c.errors import CheckError
from plant2c.files import PathLike
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Fitted
from plant2c.parts.folder import ExportFolder
from plant2c.workflow.destination import ExportOptions

_NOT_IN_THE_FILES = ("cc", "new_interface")


def recipe_of(fitted: Fitted, options: ExportOptions, control: dict[str, Any]) -> Recipe:
    """`control` holds fields of `ControlOptions`."""
    model = msgspec.json.encode([fitted.form, fitted.inputs, fitted.outputs, fitted.origin.sample_time])
    defaults: dict[str, Any] = {f.name: f.default for f in (*fields(ExportOptions), *fields(ControlOptions))}
    stated = {
        name: " ".join(f"{x:.12g}" if isinstance(x, int | float) else x for x in np.ravel(value).tolist())
        for name, value in (vars(options) | control).items()
        if name not in _NOT_IN_THE_FILES and value is not None and not np.array_equal(value, defaults[name])
    }
    return Recipe(hashlib.sha256(model).hexdigest(), stated)


def check_export(model: ModelLike, folder: PathLike, **options: Any) -> None:
    """Raise CheckError unless the folder is an unedited export of this model, with any given options.

    The keywords are those of `export` or of `mpc`.
    """
    export, control = ExportFolder(Path(folder)), ControlOptions.taken_from(options)
    wanted = recipe_of(fitted_of(model), ExportOptions(**options), control)
    if (manifest := export.manifest()) is None:
        raise CheckError(f"{folder} holds no export")
    had = manifest.recipe.options | {"name": manifest.name, "target": manifest.target}
    reasons = ["it was exported from another model"] * (manifest.recipe.model != wanted.model)
    reasons += [
        f"it was not exported with this --{name.replace('_', '-')}"
        for name, value in wanted.options.items()
        if had.get(name) != value
    ]
    reasons += export.changed_code(manifest)
    if reasons:
        raise CheckError(f"{folder} is out of date: {'; '.join(reasons)}")
