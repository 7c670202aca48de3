"""Finding the block of numbers in rows of cells, below any titles and settings, and its header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from plant2c.data.formats.cells import ColumnReader, is_missing, is_number, is_stamp
from plant2c.data.table import MAX_COLUMNS, Column, Table
from plant2c.errors import InputError

Cells = Sequence[str]
Row = tuple[int, Cells]
"""With its number in the file."""

HEAD_ROWS = 1200
"""The numbers must begin well within this many rows."""

_RUN = 5
_BLOCK_ROWS = 256  # more would leave the cache, and wake the garbage collector
_UNIT = re.compile(
    r"[\[(].*[\])]|-|1|%.{0,3}|[°º].?|deg.{0,8}|.{1,6}/.{1,7}|\w*(?:second|"
    r"volt|amp|ampere|watt|met(?:er|re)|gram)s?"
    r"|[pnuµμmckMG]?(?:s|V|A|W|Wh|Ah|m|g|N|Nm|Pa|bar|Hz|K|[lL]|rad|Ω|[Oo]hm|"
    r"J|T)|sec|min|h|C|F|rpm|psi|ppm|counts?|units?"
    r"|percent|celsius|kelvin|fahrenheit|minutes|hours|pwm|duty|raw|adc|lsb|ticks",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    r"(?:totals?|sum|mean|median|av(?:era)?ge?|m(?:in|ax)(?:imum)?|std?\.? ?(?:dev)?|count)\W*", re.IGNORECASE
)
_COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?]?$)|%|//)\s*")  # but not a spreadsheet's #N/A


def _is_blank(cells: Cells) -> bool:
    return not any(cell.strip() for cell in cells)


def _is_datum(cell: str) -> bool:
    return is_number(cell) or is_stamp(cell)


def _filled(cells: Cells) -> int:
    """The width without empty cells at the end."""
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)


def _typical_rows(rows: Sequence[Cells]) -> list[Cells]:
    """A sample of the rows with numbers, from the later half, where no preamble is left."""
    numeric = list(
        islice((cells for cells in reversed(rows) if any(map(is_number, cells))), (len(rows) + 1) // 2)
    )
    return numeric[:: len(numeric) // 40 + 1]


@dataclass(frozen=True)
class _Shape:
    """What the rows of data look like."""

    data: frozenset[int]
    """The places that hold numbers or times."""
    stamps: frozenset[int]
    width: int
    """Up to the last place that typical rows fill."""

    @classmethod
    def of(cls, typical: Sequence[Cells]) -> "_Shape":
        width = Counter(map(len, typical)).most_common(1)[0][0]
        rows = [cells for cells in typical if len(cells) == width]
        filled = [[cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=True)]
        usual = {place: cells for place, cells in enumerate(filled) if 3 * len(cells) > len(rows)}
        data = [place for place, cells in usual.items() if 2 * sum(map(_is_datum, cells)) > len(cells)]
        data = data or [place for place, cells in enumerate(filled) if any(map(is_number, cells))]
        stamps = [place for place in data if 2 * sum(map(is_stamp, filled[place])) > len(filled[place])]
        return cls(frozenset(data), frozenset(stamps), max([*usual, *data]) + 1)

    def count(self, cells: Cells) -> int:
        """How many of the places for data hold some."""
        return sum(place < len(cells) and _is_datum(cells[place]) for place in self.data)

    def is_data(self, cells: Cells) -> bool:
        if len(cells) <= max(self.data) or not self.count(cells):
            return False
        return all(is_missing(cells[place]) or _is_datum(cells[place]) for place in self.data)

    def is_spoilt_data(self, cells: Cells) -> bool:
        return not _COMMENT.match(cells[0]) and (self.count(cells) > 0 or all(map(is_missing, cells)))

    def is_message(self, cells: Cells) -> bool:
        """Such as firmware prints between its samples."""
        return len(cells) <= max(self.data) and not self.count(cells)

    def could_name(self, cells: Cells) -> bool:
        named = [place for place in self.data if place < len(cells) and cells[place].strip()]
        return len(cells) > max(self.data) and (2 * len(named) > len(self.data) or max(self.data) in named)


def _could_be_units(cells: Cells) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if any(is_number(cell) and cell != "1" for cell in filled):
        return False
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) > len(filled) - 1


def _start_of_data(rows: Sequence[Cells], shape: _Shape) -> int:
    """In rows without blank ones."""
    good = list(map(shape.is_data, rows))
    runs = (
        place
        for length in (_RUN, 1)
        for place in range(len(rows))
        if good[place : place + length] == [True] * length
    )
    first_good = start = next(runs, len(rows) - 1)
    # Rows with a bad cell are data too, if a header or other data stands above them.
    while start and shape.is_spoilt_data(rows[start - 1]):
        start -= 1
        first_good = start if good[start] else first_good
    if start and shape.could_name(rows[start - 1]) and not _could_be_units(rows[start]):
        settings_between = any(_filled(cells) > len(rows[start - 1]) for cells in rows[start:first_good])
        return first_good if settings_between or first_good - start > 2 else start
    numbering = [[str(first + place) for place in range(len(rows[0]))] for first in (0, 1)]
    is_numbered = (
        len(rows) > 1 and len(rows[0]) > 1 and list(rows[0]) in numbering and "." in "".join(rows[1])
    )
    return first_good + (is_numbered and first_good == 0)


def _columns(above: Sequence[Cells], shape: _Shape) -> list[Column]:
    """From the rows above the data. Of two rows that could be the names, the upper one gives aliases."""
    rows = [
        [_COMMENT.sub("", cells[0], 1) if _COMMENT.match(cells[0]) else cells[0], *cells[1:]]
        for cells in above
    ]
    rows = [cells for cells in rows if re.search(r"[^-=_+|:\s]", "".join(cells))]  # not ruled lines
    while len(rows) > 1 and shape.is_message(rows[-1]):
        rows.pop()
    units: Cells = []
    for skipped in range(1, min(3, len(rows))):  # a data logger may put a row of its own below the units
        names, below = rows[-skipped - 1], rows[-skipped]
        aligned = len(names) >= _filled(below) and len(below) > max(shape.data)
        if aligned and shape.could_name(names) and _could_be_units(below):
            rows, units = rows[:-skipped], below
            break
    if not rows or not shape.could_name(rows[-1]):
        return []
    aliases = rows[-2] if len(rows) > 1 and shape.could_name(rows[-2]) else []
    columns = []
    for place, heading in enumerate(rows[-1][: max(_filled(rows[-1]), shape.width)]):
        unit = " ".join(units[place].split()) if place < len(units) else ""
        column = Column.headed(heading, re.sub(r"^[\[(](.*)[\])]$|^-$", r"\1", unit))
        alias = aliases[place].strip() if place < len(aliases) else ""
        columns.append(replace(column, name=column.name or alias, alias=alias))
    return columns


def read_block(label: str, rows: Iterable[Row], separator: str = "") -> Table:
    remaining = iter(rows)
    head = list(islice(remaining, HEAD_ROWS))
    if (widest := max((_filled(cells) for _, cells in head), default=0)) > MAX_COLUMNS:
        raise InputError(
            f"{label} has {widest:,} columns, and the limit is {MAX_COLUMNS:,}: is it on its side?"
        )
    written = [row for row in head if not _is_blank(row[1])]
    cells_of = [cells for _, cells in written]
    if not (typical := _typical_rows(cells_of)):
        where = f" in its first {HEAD_ROWS:,} rows" if len(head) == HEAD_ROWS else ""
        raise InputError(f"{label} has no rows of numbers{where}" if written else f"{label} is empty")
    shape = _Shape.of(typical)
    start = _start_of_data(cells_of, shape)
    columns = _columns(cells_of[max(start - 12, 0) : start], shape)

    why_unnamed, comma_separates = "it has no header", separator == ","
    if separator == " " and len(columns) > shape.width:  # nothing shows which name has two words
        why_unnamed, columns = f"its header has {len(columns)} words for {shape.width} columns", []
    if not columns and start and 1 < (named := _filled(cells_of[start - 1])) < shape.width:
        why_unnamed = f"row {written[start - 1][0]} has {named} names for {shape.width} columns"
        if comma_separates and not any("." in cell for cells in typical for cell in cells):
            raise InputError(
                f"{label}: {why_unnamed}. If commas are decimal marks, separate the columns with semicolons"
            )
    width = max(len(columns), shape.width) if columns else max(map(_filled, cells_of[start:][:1] + typical))
    columns += [Column("")] * (width - len(columns))

    data = chain(head[head.index(written[start]) :], remaining)
    readers = [
        ColumnReader(column, place in shape.data, place in shape.stamps)
        for place, column in enumerate(columns)
    ]
    numbers, after_blank = _read_rows(label, data, shape, readers, headings=cells_of[:start])
    marks = {mark for reader in readers if (mark := reader.certain_mark)}
    columns = [reader.finish(marks, comma_separates) for reader in readers]
    return Table.of(label, columns, row_numbers=numbers, after_blank=after_blank, why_unnamed=why_unnamed)


def _read_rows(
    label: str, rows: Iterable[Row], shape: _Shape, readers: Sequence[ColumnReader], headings: Sequence[Cells]
) -> tuple[np.ndarray, np.ndarray]:
    """Feed the readers. Returns each row's number, and the rows that follow a blank one."""
    numbers, after_blank = [], list[int]()
    samples = _samples(label, rows, shape, len(readers), {tuple(cells) for cells in headings}, after_blank)
    while block := list(islice(samples, _BLOCK_ROWS)):
        numbers.append(np.array([number for number, _ in block]))
        for reader, cells in zip(readers, zip(*(cells for _, cells in block), strict=False), strict=False):
            reader.extend(cells)
    if not numbers:
        raise InputError(f"{label} has no rows of numbers")
    every = np.concatenate(numbers)
    following, spacing = np.unique(np.searchsorted(every, after_blank)), np.diff(every)
    if len(following) > 0.8 * len(every) > 2:  # double spacing, as from line ends that were converted twice
        following = np.flatnonzero(spacing > np.median(spacing)) + 1
    return every, following


def _samples(
    label: str,
    rows: Iterable[Row],
    shape: _Shape,
    width: int,
    headings: set[tuple[str, ...]],
    blanks: list[int],
) -> Iterator[Row]:
    """The rows of data, each at least `width` wide.

    A footer, or a last row that was cut short, is left out.
    """
    probe, doubtful = min(shape.data), list[Row]()
    for row in rows:
        number, cells = row
        # Most rows pass this test, which is all that a long file can afford.
        ordinary = len(cells) >= width and cells[probe][-1:].isdigit() and cells[0][:1] not in ("#", "%")
        if not (ordinary and (len(cells) == width or not any(cells[width:])) and not cells[0][:1].isalpha()):
            is_remark = _COMMENT.match(cells[0]) or shape.is_message(cells) or tuple(cells) in headings
            if _is_blank(cells) or is_remark:
                blanks.append(number)
                continue
            if (
                len(cells) <= max(shape.data)
                or 2 * sum(not _is_datum(cells[p]) and not is_missing(cells[p]) for p in shape.data)
                > len(shape.data)
                or _SUMMARY.fullmatch(cells[0].strip())
            ):
                doubtful.append(row)
                continue
            row = _padded(label, row, shape, width)
        if doubtful:  # they were not the footer after all
            yield from (_padded(label, earlier, shape, width) for earlier in doubtful)
            doubtful.clear()
        yield row


def _padded(label: str, row: Row, shape: _Shape, width: int) -> Row:
    number, cells = row
    # A remark may stand beside the block, but a cell too many may also have pushed the others along.
    next_cell = cells[width] if len(cells) > width else ""
    is_pushed = next_cell.strip() and (is_number(next_cell) or width - 1 not in shape.data)
    if len(cells) <= max(shape.data) or is_pushed:
        raise InputError(
            f"{label}, row {number}: it has {len(cells)} cells, and the other rows have {width} cells"
        )
    return number, [*cells, *[""] * (width - len(cells))]
