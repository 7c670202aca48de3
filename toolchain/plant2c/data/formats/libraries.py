"""Calling the libraries that decode binary logs. The heavier ones are optional."""

import importlib
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plant2c.errors import InputError

MAX_BYTES = 2 << 30


def require_within_limit(label: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{label} holds {size / 2**30:.1f} GB, and the limit is {MAX_BYTES >> 30} GB: use a part of it"
        )


def opened_zip(label: str, content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    require_within_limit(label, sum(entry.file_size for entry in archive.filelist))
    return archive


def optional(module: str, extra: str, label: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{label} needs the extra plant2c[{extra}]: pip install 'plant2c[{extra}]'"
        ) from error


@contextmanager
def decoding(label: str, kind: str) -> Iterator[None]:
    """These libraries raise almost anything on a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{label} cannot be read as {kind} file: {error}") from error
