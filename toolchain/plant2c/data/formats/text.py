"""Text: decoding it, and finding what separates its cells."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plant2c.data.formats import monitor
from plant2c.data.formats.block import CELL_SEPARATOR, HEAD_ROWS, read_block
from plant2c.data.formats.cells import is_number
from plant2c.data.formats.header import Cells
from plant2c.data.formats.json_lines import is_json, read_json
from plant2c.data.formats.lines import split, without
from plant2c.data.reading import Reading
from plant2c.data.record import Integers
from plant2c.data.table import LogTable
from plant2c.errors import InputError

_SPACES = " "
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_MOST_CONTROL_CHARACTERS = 10  # in the first 2,000: a serial line may begin with some noise
_LEAST_ASCII = 0.1  # of the characters; in any language, the digits are more
_MOST_LINES_IN_A_CELL = 20
_LINES_TO_JUDGE = 40
_PADDED = re.compile(r"\d,\s*$|^\s*\S*\.\d+ +[-+]?[\d.]+\s*$")
_DECIMAL_COMMA = re.compile(r"[-+]?\d[\d.]*,\d+([eE][-+]?\d+)?")
_WORD = re.compile(r'"([^"]*)"|(\d[-/.\d]{5,9} \d\d?:\S+(?: [AP]M\b)?|[^ \t\n]+(?: [\[(][^\])]*[\])])?)')
_IN_NUMBERS = b"0123456789+-.,eE \t"


def read_text(label: str, content: bytes, reading: Reading) -> LogTable:
    text = _decoded(label, content, reading.encoding).lstrip("\ufeff").rstrip("\0\x1a")
    if not _is_text(text):
        raise InputError(
            f"{label} is not text, nor any other kind of log that plant2c reads. Export it as CSV from the "
            "program that wrote it. If it is text after all, give its --encoding, such as utf-16-le"
        )
    if is_json(text):
        return read_json(label, text, reading)
    # A card that lost power has NULs where it had not yet written, and pandas would end a number at one.
    text = text.replace("\0", "\ufffd")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    has_quotes = '"' in text
    del text  # it may be large
    ends_in_a_line = bool(lines[-1])
    if not ends_in_a_line:
        lines.pop()

    if monitor.has_arrival_times(lines[:HEAD_ROWS]):
        lines = monitor.without_arrival_times(lines)
    if labelled := monitor.labelled_lines(lines):
        return read_block(label, labelled, CELL_SEPARATOR, reading, np.arange(len(labelled)), ends_in_a_line)
    separator = _separator(lines[:HEAD_ROWS])
    if separator == _SPACES:
        table = read_block(label, _parted_at_spaces(lines), CELL_SEPARATOR, reading, None, ends_in_a_line)
        return _without_doubtful_names(table)
    numbers = None
    if has_quotes:
        lines, numbers = _with_whole_cells(lines, separator)
    return read_block(label, lines, separator, reading, numbers, ends_in_a_line)


def _is_text(text: str) -> bool:
    """Other bytes decode to control characters or, as UTF-16, to almost nothing but ideographs."""
    middle = text[len(text) // 2 : len(text) // 2 + 2000]
    has_ascii = len(middle.encode("ascii", errors="ignore")) >= _LEAST_ASCII * len(middle)
    return has_ascii and len(_CONTROL.findall(text[:2000])) <= _MOST_CONTROL_CHARACTERS


def _decoded(label: str, content: bytes, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    if encoding is None:
        # A log has too few letters for a statistical guess: those read the °C of Windows-1252 as Chinese.
        # UTF-16 without a mark shows by its zero bytes. It is judged in the middle, past any noise.
        middle = len(content) // 8 * 4
        encodings = [json.detect_encoding(content[middle : middle + 4]), "utf-8", "windows-1252", "latin-1"]
        return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise InputError(f"{label} is not in {encoding}: give its own --encoding") from error


def _separator(head: Sequence[str]) -> str:
    """Commas come last, since they may be decimal marks."""
    lines = [line for line in head if line.strip()]
    later = [line for line in lines if re.search(r"\d", line)]
    later = later[len(later) // 2 :]
    later = later[:: len(later) // _LINES_TO_JUDGE + 1]
    rows = {mark: [split(line, mark) for line in later] for mark in ";\t|"}
    rows[_SPACES] = [_words(line) for line in later]

    def mostly(test: Callable[[Cells], bool], separator: str) -> bool:
        return 2 * sum(len(cells) > 1 and test(cells) for cells in rows[separator]) > len(later)

    def numbers_between(separator: str) -> int:
        return sum(is_number(cell) for cells in rows[separator] if len(cells) > 1 for cell in cells)

    best = max(";\t|", key=numbers_between)
    # Tabs may be mere padding: after commas, or among spaces.
    is_padding = best == "\t" and mostly(lambda cells: any(map(_PADDED.search, cells)), best)
    if mostly(lambda cells: any(map(is_number, cells)), best) and not is_padding:
        return best
    if mostly(lambda cells: all(_DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell), _SPACES):
        return _SPACES
    has_one_name = len(lines) > 1 and "," not in lines[0] and not is_number(lines[0]) and is_number(lines[1])
    return ";" if has_one_name and all(map(is_number, later)) else ","


def _parted_at_spaces(lines: Sequence[str]) -> list[str]:
    samples = [line for line in lines[:HEAD_ROWS][-_LINES_TO_JUDGE:] if re.match(r"\s*[-+.\d]", line)]
    width = max((len(_words(line)) for line in samples), default=0)
    letters = without(_IN_NUMBERS, lines)
    return [
        CELL_SEPARATOR.join(_words(line, width) if has_letters else line.split())
        for line, has_letters in zip(lines, letters, strict=True)
    ]


def _words(line: str, width: int = 0) -> Cells:
    """A unit in brackets belongs to the name before it, and a time to its date.

    Rows should have `width` words.
    """
    rest = line.lstrip("#% \t")
    words = [quoted or word for quoted, word in _WORD.findall(rest)] or [""]
    if len(words) > width > 0:  # names of two words
        between_wide_spaces = re.split(r"\s{2,}|\t", rest.strip())
        with_date_and_time_as_one = re.findall(r"(?i)date time|\S+(?: [\[(].*?[\])])?", rest)
        for joined in (between_wide_spaces, with_date_and_time_as_one):
            if len(joined) == width:
                words = joined
    comment_mark = line[: len(line) - len(rest)].strip()
    return [comment_mark + words[0], *words[1:]]


def _without_doubtful_names(table: LogTable) -> LogTable:
    """With more words in the header than columns below it, nothing shows which name has two words."""
    columns = list(table.columns)
    while columns[-1].values is not None and not columns[-1].known.size and len(columns) > 1:
        columns.pop()
    if len(columns) == len(table.columns):
        return table
    return replace(
        table,
        columns=tuple(replace(column, name="", unit="", alias="") for column in columns),
        why_unnamed=f"its header has {len(table.columns)} words for {len(columns)} columns",
    )


def _with_whole_cells(lines: list[str], separator: str) -> tuple[list[str], Integers]:
    """A quoted cell may hold line breaks, but a stray quote must not swallow the rows after it.

    Returns the lines with such cells joined, and their numbers in the file.
    """
    opens_a_cell = re.compile(rf'(^|[{separator}]) *"[^"]*$')
    closes_a_cell = re.compile(rf'([^"]|"")*"($|[{separator}])')
    is_kept = np.ones(len(lines), dtype=bool)
    for place in [place for place, line in enumerate(lines) if line.count('"') % 2]:
        stop = place + 1
        while is_kept[place] and lines[place].count('"') % 2 and opens_a_cell.search(lines[place]):
            following = range(stop, min(stop + _MOST_LINES_IN_A_CELL, len(lines)))
            last = next((later for later in following if '"' in lines[later]), None)
            if last is None or not closes_a_cell.match(lines[last]):
                break
            lines[place] = " ".join([lines[place], *lines[stop : last + 1]])
            is_kept[stop : last + 1] = False
            stop = last + 1
    kept = np.flatnonzero(is_kept)
    return [lines[place] for place in kept.tolist()], kept + 1
