"""Making sure that an export without data leaves none behind from the exports before it."""

import re
from pathlib import Path

from plant2c.emit.manifest import Manifest
from plant2c.errors import InputError
from plant2c.models.fitted import Fitted
from plant2c.parts.folder import MODEL, REPORT, ExportFolder
from plant2c.workflow.synthetic import without_data

_COPY = r"\.edited\d*"
_COPY_OF_MODEL = re.compile(re.escape(MODEL) + _COPY)
_COPY_OF_OTHER_CARRIER = re.compile(rf"({re.escape(REPORT)}|test/\w+_vectors\.h){_COPY}")


def cleaned_files(folder: ExportFolder) -> dict[str, bytes]:
    """The edited model files that hold measurements, with synthetic signals in their place.

    An edited report or edited vectors cannot be cleaned, and deleting them would lose the user's work. So
    they are refused.
    """
    manifest = folder.manifest()
    if manifest is None:
        return {}
    edited = folder.edited(manifest)
    paths = [*folder.path.glob("*.edited*"), *folder.path.glob("test/*.edited*")]
    copies = sorted(path.relative_to(folder.path).as_posix() for path in paths)

    carriers = [file for file in edited if file in manifest.data_files and file != MODEL]
    if not _was_cleaned(manifest):
        carriers += filter(_COPY_OF_OTHER_CARRIER.fullmatch, copies)
    if carriers:
        raise _in_the_way(folder.path / carriers[0])

    models = [file for file in edited if file == MODEL] + list(filter(_COPY_OF_MODEL.fullmatch, copies))
    cleaned = {}
    for file in models:
        try:
            fitted = Fitted.read(folder.path / file)
        except InputError as error:
            raise _in_the_way(folder.path / file) from error
        if not fitted.excerpt.synthetic:
            cleaned[file] = without_data(fitted).to_json().encode()
    return cleaned


def _was_cleaned(manifest: Manifest) -> bool:
    """Whether the last export made this check, so that any later copy is of a file without data."""
    return manifest.revision > 1 and manifest.recipe.options.get("data") is False


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} has your edits and may hold measurements, which --no-data keeps out of the folder: "
        "move it elsewhere, or delete it"
    )
