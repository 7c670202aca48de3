"""Excel workbooks."""

import io
from typing import Any

from plant2c.data.formats.block import CELL_SEPARATOR, NoNumbersError, read_block
from plant2c.data.formats.libraries import decoding, opened_zip, optional
from plant2c.data.reading import Reading
from plant2c.data.table import LogTable
from plant2c.errors import InputError

_SIDE_SHEET_ROWS = 30  # a sheet with no more is taken for settings, if there is a longer one


def read_workbook(label: str, content: bytes, wanted: str, reading: Reading) -> LogTable:
    """The sheet named `wanted`, or else the only one with a log."""
    openpyxl = optional("openpyxl", "excel", label)
    with decoding(label, "an Excel"):
        opened_zip(label, content).close()
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {
            sheet.title: _lines(sheet)
            for sheet in book.worksheets
            if wanted.casefold() in ("", sheet.title.casefold())
        }
    if not sheets:
        titles = ", ".join(map(repr, book.sheetnames))
        raise InputError(f"there is no sheet {wanted!r}. The workbook has: {titles}")
    tables = {}
    errors = []
    for title, lines in sheets.items():
        try:
            tables[title] = read_block(label, lines, CELL_SEPARATOR, reading)
        except NoNumbersError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    long = [title for title, table in tables.items() if max(map(len, table.columns)) > _SIDE_SHEET_ROWS]
    logs = long or list(tables)
    if len(logs) > 1:
        raise InputError(
            f"{label} has data on the sheets {', '.join(map(repr, logs))}: name one, as in {label}:{logs[0]}"
        )
    return tables[logs[0]]


def _lines(sheet: Any) -> list[str]:
    sheet.reset_dimensions()  # some programs state them wrongly
    lines = []
    width = 1
    for row in sheet.values:
        cells = ["" if value is None else " ".join(str(value).replace('"', "''").split()) for value in row]
        width = max(width, len(cells))  # a sheet leaves out the empty cells at the end of a row
        lines.append(CELL_SEPARATOR.join(cells + [""] * (width - len(cells))))
    return lines
