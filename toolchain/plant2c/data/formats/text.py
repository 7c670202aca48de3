"""Delimited text."""

import csv
import io
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import charset_normalizer

from plant2c.data.formats import monitor
from plant2c.data.formats.block import HEAD_ROWS, Cells, Row, read_block
from plant2c.data.formats.cells import is_number
from plant2c.data.table import Table
from plant2c.errors import InputError

# A log has too few letters to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SPACES = " "
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_MOST_LINES_IN_A_CELL = 20
_PADDED = re.compile(r"\d,\s*$|^\s*\S*\.\d+ +[-+]?[\d.]+\s*$")
_DECIMAL_COMMA = re.compile(r"[-+]?\d[\d.]*,\d+([eE][-+]?\d+)?")
_WORD = re.compile(r'"([^"]*)"|(\d[-/.\d]{5,9} \d\d?:\S+(?: [AP]M\b)?|[^ \t\n]+(?: [\[(][^\])]*[\])])?)')


def read_text(label: str, content: bytes) -> Table:
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    # Bytes that happen to form a UTF-8 character are UTF-8, however little it looks like language.
    decoded = max(readings, key=lambda text: text.encoding == "utf_8" and text.multi_byte_usage > 0)
    lines = io.TextIOWrapper(io.BytesIO(content), decoded.encoding)
    head = [line.lstrip("\ufeff") for line in islice(lines, HEAD_ROWS)]
    if len(_CONTROL.findall("".join(head).rstrip("\0")[:2000])) > 10:
        raise InputError(f"{label} is not text, nor any other kind of log that plant2c reads")
    every: Iterable[str] = chain(head, lines)
    if monitor.has_arrival_times(head):
        head, every = list(monitor.without_arrival_times(head)), monitor.without_arrival_times(every)
    if labels := monitor.labels_of(head):
        return read_block(label, monitor.labelled_rows(every, labels), ",")
    separator = _separator(head)
    width = max((len(_words(line)) for line in head[-20:] if re.match(r"\s*[-+.\d]", line)), default=0)
    return read_block(label, _rows(every, separator, width), separator)


def _separator(head: Sequence[str]) -> str:
    """Commas come last, since they may be decimal marks."""
    lines = [line for line in head if line.strip()]
    later = [line for line in lines if re.search(r"\d", line)]
    later = later[len(later) // 2 :]
    later = later[:: len(later) // 40 + 1]
    split = {mark: [cells for line in later for _, cells in _rows([line], mark)] for mark in ";\t|" + _SPACES}

    def mostly(test: Callable[[Cells], bool], separator: str) -> bool:
        return 2 * sum(len(cells) > 1 and test(cells) for cells in split[separator]) > len(later)

    best = max(
        ";\t|",
        key=lambda mark: sum(is_number(cell) for cells in split[mark] if len(cells) > 1 for cell in cells),
    )
    # Tabs may be mere padding: after commas, or among spaces.
    is_padding = mostly(lambda cells: any(_PADDED.search(cell) for cell in cells), best)
    if mostly(lambda cells: any(map(is_number, cells)), best) and not (best == "\t" and is_padding):
        return best
    if mostly(lambda cells: all(_DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell), _SPACES):
        return _SPACES
    has_one_name = len(lines) > 1 and "," not in lines[0] and not is_number(lines[0]) and is_number(lines[1])
    return ";" if has_one_name and all(map(is_number, later)) else ","


def _rows(lines: Iterable[str], separator: str, width: int = 0) -> Iterator[Row]:
    numbered = enumerate(lines, start=1)
    if separator == _SPACES:
        return ((number, _words(line, width)) for number, line in numbered)
    return _delimited(numbered, separator)


def _words(line: str, width: int = 0) -> Cells:
    """A unit in brackets belongs to the name before it, and a time to its date.

    Rows should have `width` words.
    """
    if re.fullmatch(r"[-+.,\deE \t\n]*", line):
        return line.split()
    rest = line.lstrip("#% \t")
    words = [quoted or word for quoted, word in _WORD.findall(rest)] or [""]
    if len(words) > width > 0:  # names of two words
        for joined in (
            re.split(r"\s{2,}|\t", rest.strip()),
            re.findall(r"(?i)date time|\S+(?: [\[(].*?[\])])?", rest),
        ):
            words = joined if len(joined) == width else words
    return [line[: len(line) - len(rest)].strip() + words[0], *words[1:]]


def _delimited(numbered: Iterator[tuple[int, str]], separator: str) -> Iterator[Row]:
    """A quoted cell may hold line breaks, but a stray quote must not swallow the rows after it."""
    waiting: deque[tuple[int, str]] = deque()
    while row := waiting.popleft() if waiting else next(numbered, None):
        number, line = row
        if '"' not in line or len(line) >= csv.field_size_limit():
            yield number, line.rstrip("\n\0").split(separator)
            continue
        if line.count('"') % 2 and re.search(rf'(^|[{separator}]) *"[^"]*$', line):
            waiting.extend(islice(numbered, _MOST_LINES_IN_A_CELL - len(waiting)))
            last = next((place for place, (_, later) in enumerate(waiting) if '"' in later), None)
            if last is not None and re.match(rf'([^"]|"")*"($|[{separator}])', waiting[last][1]):
                joined = line + "".join(waiting.popleft()[1] for _ in range(last + 1))
                waiting.appendleft((number, joined))
                continue
        yield number, next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True))
