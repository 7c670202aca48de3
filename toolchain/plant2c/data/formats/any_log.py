"""Opening a log of any kind. Libraries do the decoding; the heavier ones are optional."""

import importlib
import io
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from plant2c.data.formats.arrays import read_frame, read_variables
from plant2c.data.formats.block import read_block
from plant2c.data.formats.text import read_text
from plant2c.data.table import Table
from plant2c.errors import InputError

MAX_BYTES = 2 << 30

_SIDE_SHEET_ROWS = 30


def read_table(log: Any) -> Table:
    """From a path or a data frame. 'runs.xlsx:Tuesday' is one sheet of a workbook."""
    if not isinstance(log, str | os.PathLike):
        if not hasattr(log, "columns"):
            raise InputError(f"a log must be a path or a data frame, not a {type(log).__name__}")
        return read_frame("the data frame", log)
    label = os.fspath(log)
    book, _, sheet = label.rpartition(":")
    path, sheet = (Path(book), sheet) if book.lower().endswith((".xlsx", ".xlsm")) else (Path(label), "")
    try:
        _require_within_limit(label, path.stat().st_size)
        with path.open("rb") as file:
            content = file.read() if path.is_file() else file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    _require_within_limit(label, len(content))
    if not content:
        raise InputError(f"{label} is empty")

    match kind := path.suffix.lower():
        case ".mat":
            with _decoding(label, "a MATLAB"):
                variables = _matlab_variables(label, content)
            return read_variables(label, variables)
        case ".npz" | ".npy":
            with _decoding(label, "a NumPy", content if kind == ".npz" else None):
                loaded = np.load(io.BytesIO(content), allow_pickle=False)
                variables = {"column": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            return read_variables(label, variables)
        case ".parquet" | ".pq":
            parquet = _optional("pyarrow.parquet", "parquet", label)
            with _decoding(label, "a Parquet"):
                file = parquet.ParquetFile(io.BytesIO(content))
                _require_within_limit(label, 8 * file.metadata.num_rows * file.metadata.num_columns)
                frame = file.read().to_pandas()
            return read_frame(label, frame)
        case ".xlsx" | ".xlsm":
            return _read_workbook(label, content, sheet)
        case ".xls" | ".ods" if content.startswith((b"\xd0\xcf", b"PK")):
            raise InputError(f"{label}: plant2c does not read {kind} workbooks. Save it as .xlsx or .csv")
    return read_text(label, content)


def _require_within_limit(label: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{label} holds {size / 2**30:.1f} GB, and the limit is {MAX_BYTES >> 30} GB: use a part of it"
        )


def _optional(module: str, extra: str, label: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.split(".")[0]
        raise InputError(f"{label} needs the extra plant2c[{extra}]: run pip install {package}") from error


@contextmanager
def _decoding(label: str, kind: str, archive: bytes | None = None) -> Iterator[None]:
    """These libraries raise almost anything on a damaged file."""
    try:
        if archive is not None:
            _require_within_limit(
                label, sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(archive)).filelist)
            )
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{label} cannot be read as {kind} file: {error}") from error


def _matlab_variables(label: str, content: bytes) -> dict[str, Any]:
    import scipy.io

    if not content.startswith(b"MATLAB 7.3"):
        variables = scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)
        if any(isinstance(value, scipy.io.matlab.MatlabOpaque) for value in variables.values()):
            raise InputError(
                f"{label} holds a MATLAB object, such as a table: save plain arrays, or a struct of them"
            )
        return {name: value for name, value in variables.items() if not name.startswith("__")}
    h5py = _optional("h5py", "hdf5", label)

    def contents(node: Any) -> Any:
        if isinstance(node, h5py.Group):
            inside = (name for name in node if isinstance(node.get(name, getlink=True), h5py.HardLink))
            return {name: contents(node[name]) for name in inside if not name.startswith("#")}
        _require_within_limit(label, node.nbytes)
        is_text_or_object = (
            node.attrs.get("MATLAB_class") in (b"char", b"cell") or "MATLAB_object_decode" in node.attrs
        )
        return None if is_text_or_object else node[()].T

    with h5py.File(io.BytesIO(content)) as file:
        return contents(file)


def _read_workbook(label: str, content: bytes, wanted: str) -> Table:
    openpyxl = _optional("openpyxl", "excel", label)
    tables, first_error = {}, InputError(f"{label} has no worksheets")
    with _decoding(label, "an Excel", content):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if wanted.casefold() in ("", sheet.title.casefold())]
        if wanted and not sheets:
            raise InputError(
                f"there is no sheet {wanted!r}. The workbook has: {', '.join(map(repr, book.sheetnames))}"
            )
        for sheet in reversed(sheets):
            sheet.reset_dimensions()  # some programs state them wrongly
            rows = (["" if value is None else str(value) for value in row] for row in sheet.values)
            try:
                # A sheet leaves out the empty cells at the end of a row.
                tables[sheet.title] = read_block(label, enumerate(_evened(rows), start=1))
            except InputError as error:
                first_error = error
                if "no rows of numbers" not in str(error) and "is empty" not in str(error):
                    raise
    logs = {
        title: table for title, table in tables.items() if max(map(len, table.columns)) > _SIDE_SHEET_ROWS
    } or tables
    if len(logs) > 1:
        titles = list(logs)[::-1]
        raise InputError(
            f"{label} has data on the sheets {', '.join(map(repr, titles))}: "
            f"name one, as in {label}:{titles[0]}"
        )
    if not logs:
        raise first_error
    return next(iter(logs.values()))


def _evened(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    width = 1
    for row in rows:
        width = max(width, len(row))
        yield row + [""] * (width - len(row))
