"""Delimited text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import charset_normalizer

from plant2c.data.formats.block import HEAD_ROWS, Row, read_block, typical_rows
from plant2c.data.formats.cells import is_number
from plant2c.data.table import Table
from plant2c.errors import InputError

# A log has too few letters to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SPACES = " "
_WORD = re.compile(r'"([^"]*)"|(\d[-/.\d]{5,9} \d\d?:\S+(?: [AP]M\b)?|[^ \t\n]+(?: [\[(][^\])]*[\])])?)')


def read_text(label: str, content: bytes) -> Table:
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise InputError(f"{label} is not text, nor any other kind of log that plant2c reads")
    lines = io.TextIOWrapper(io.BytesIO(content), decoded.encoding)
    head = [line.lstrip("\ufeff") for line in islice(lines, HEAD_ROWS)]
    if any("\0" in line.rstrip("\0") for line in head[:5]):
        raise InputError(f"{label} is not text, nor any other kind of log that plant2c reads")
    separator = _separator(label, head)
    return read_block(label, _rows(label, chain(head, lines), separator), comma_separates=separator == ",")


def _separator(label: str, head: Sequence[str]) -> str:
    """Commas come last, since they may be decimal marks."""
    lines = [line for line in head if line.strip()]
    later = [line for line in lines if re.search(r"\d", line)]
    later = later[len(later) // 2 :]
    later = later[:: len(later) // 40 + 1]

    def split(separator: str) -> list[Sequence[str]]:
        return [cells for line in later for _, cells in _rows(label, [line], separator)]

    def numbers(rows: Sequence[Sequence[str]]) -> int:
        return sum(is_number(cell) for cells in rows if len(cells) > 1 for cell in cells)

    def mostly(verdicts: Iterable[bool]) -> bool:
        return 2 * sum(verdicts) > len(later)

    best = max(";\t|", key=lambda separator: numbers(split(separator)))
    rows = split(best)
    # In '1.5,<tab>2.5' the tab is only padding.
    if mostly(
        numbers([cells]) > 0 and not any(cell.rstrip().endswith(",") for cell in cells) for cells in rows
    ):
        return (
            _SPACES
            if best == "\t"
            and numbers(split(_SPACES)) > numbers(rows) + len(rows)
            and _all_numbers(split(_SPACES))
            else best
        )
    words = split(_SPACES)
    if mostly(
        len(cells) > 1
        and all(re.fullmatch(r"[-+]?\d[\d.]*,\d+([eE][-+]?\d+)?", cell) for cell in cells if "," in cell)
        for cells in words
    ):
        return _SPACES
    one_name = bool(lines) and not re.search(r"[,\d]", lines[0]) and len(lines) > 1 and is_number(lines[1])
    return ";" if one_name and all(is_number(line) for line in later) else ","


def _all_numbers(rows: Sequence[Sequence[str]]) -> bool:
    return all(is_number(cell) for cells in typical_rows(rows) for cell in cells)


def _rows(label: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == _SPACES:
        for number, line in enumerate(lines, start=1):
            if re.fullmatch(r"[-+.,\deE \t\n]*", line):
                yield number, line.split()
            else:
                mark, rest = re.match(r"\s*([#%]\s*)?(.*)", line).groups("")  # type: ignore[union-attr]
                words = [quoted or word for quoted, word in _WORD.findall(rest)] or [""]
                yield number, [mark + words[0], *words[1:]]
        return
    # Line by line where there are quotes, so that a stray one cannot swallow the rows after it.
    for number, line in enumerate(lines, start=1):
        if '"' not in line:
            yield number, line.rstrip("\n\0").split(separator)
            continue
        try:
            yield number, next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{label}, row {number}: {error}") from error
