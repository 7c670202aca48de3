"""The top of a text or a sheet: where the numbers begin, what they are called, and the settings above."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from plant2c.data.formats.cells import is_datum, is_missing, is_number, is_stamp, marks_of
from plant2c.data.table import Column
from plant2c.data.units import stated_period

Cells = Sequence[str]

COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?]?$)|%|//)\s*")  # but not a spreadsheet's #N/A

_SURE_RUN = 5  # this many rows of numbers in a row are not settings
_TYPICAL_ROWS = 40
_MOST_HEADER_ROWS = 12
_UNIT = re.compile(
    r"[\[(].*[\])]|-|1|%.{0,3}|[°º].?|deg.{0,8}|.{1,6}/.{1,7}|\w*(?:second|"
    r"volt|amp|ampere|watt|met(?:er|re)|gram)s?"
    r"|[pnuµμmckMG]?(?:s|V|A|W|Wh|Ah|m|g|N|Nm|Pa|bar|Hz|K|[lL]|rad|Ω|[Oo]hm|"
    r"J|T)|sec|min|h|C|F|rpm|psi|ppm|counts?|units?"
    r"|percent|celsius|kelvin|fahrenheit|minutes|hours|pwm|duty|raw|adc|lsb|ticks",
    re.IGNORECASE,
)
_UNITS_SETTING = re.compile(r"(?:y|vertical)[ _]units?(?:[ _]label)?", re.IGNORECASE)


def is_blank(cells: Cells) -> bool:
    return not any(cell.strip() for cell in cells)


def filled_width(cells: Cells) -> int:
    """The width without empty cells at the end."""
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)


def uncommented(cells: Cells) -> Cells:
    mark = COMMENT.match(cells[0])
    return [cells[0][mark.end() :], *cells[1:]] if mark else cells


def typical_rows(rows: Sequence[Cells]) -> list[Cells]:
    """A sample of the rows with numbers, from the later half, where no preamble is left."""
    with_numbers = (cells for cells in reversed(rows) if any(map(is_number, cells)))
    later = list(islice(with_numbers, (len(rows) + 1) // 2))
    return later[:: len(later) // _TYPICAL_ROWS + 1]


@dataclass(frozen=True)
class Shape:
    """What the rows of data look like."""

    data: frozenset[int]
    """The places that hold numbers or times."""
    stamps: frozenset[int]
    width: int
    """Up to the last place that typical rows fill."""
    marks: frozenset[str]
    """The decimal marks that some cell can only be read with."""

    @classmethod
    def of(cls, typical: Sequence[Cells]) -> "Shape":
        width = Counter(map(len, typical)).most_common(1)[0][0]
        rows = [cells for cells in typical if len(cells) == width]
        filled = [[cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=True)]
        usual = {place: cells for place, cells in enumerate(filled) if 3 * len(cells) > len(rows)}
        data = [place for place, cells in usual.items() if 2 * sum(map(is_datum, cells)) > len(cells)]
        data = data or [place for place, cells in enumerate(filled) if any(map(is_number, cells))]
        stamps = [place for place in data if 2 * sum(map(is_stamp, filled[place])) > len(filled[place])]
        readable = (marks_of(cell) for place in data for cell in filled[place])
        marks = frozenset(marks[0] for marks in readable if len(marks) == 1)
        return cls(frozenset(data), frozenset(stamps), max([*usual, *data]) + 1, marks)

    def count(self, cells: Cells) -> int:
        """How many of the places for data hold some."""
        return sum(is_datum(cells[place]) for place in self.data if place < len(cells))

    def is_short(self, cells: Cells) -> bool:
        return len(cells) <= max(self.data)

    def is_data(self, cells: Cells) -> bool:
        if self.is_short(cells) or not self.count(cells):
            return False
        return all(is_missing(cells[place]) or is_datum(cells[place]) for place in self.data)

    def is_spoilt_data(self, cells: Cells) -> bool:
        return not COMMENT.match(cells[0]) and (self.count(cells) > 0 or all(map(is_missing, cells)))

    def begins_as_data(self, cells: Cells) -> bool:
        """A setting begins with its name, and a sample does not."""
        first = min(self.data)
        return first < len(cells) and is_datum(cells[first]) and len(cells) > 1

    def is_message(self, cells: Cells) -> bool:
        """Such as firmware prints between its samples."""
        return self.is_short(cells) and not self.count(cells)

    def could_name(self, cells: Cells) -> bool:
        named = [place for place in self.data if place < len(cells) and cells[place].strip()]
        return not self.is_short(cells) and (2 * len(named) > len(self.data) or max(self.data) in named)


def could_be_units(cells: Cells) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if any(is_number(cell) and cell != "1" for cell in filled):
        return False
    units = [cell for cell in filled if _UNIT.fullmatch(cell)]
    return 2 * len(units) >= len(filled)


def start_of_data(rows: Sequence[Cells], shape: Shape) -> int:
    """In rows without blank ones."""
    good = list(map(shape.is_data, rows))
    runs = (
        place
        for length in (_SURE_RUN, 1)
        for place in range(len(rows))
        if good[place : place + length] == [True] * length
    )
    first_good = start = next(runs, len(rows) - 1)
    # Rows with a bad cell are data too, if a header or other data stands above them.
    while start and shape.is_spoilt_data(rows[start - 1]):
        start -= 1
        if good[start]:
            first_good = start
    doubtful = rows[start:first_good]
    if len(doubtful) > 2 and all(map(shape.begins_as_data, doubtful)):
        return start
    if start and shape.could_name(rows[start - 1]) and not could_be_units(rows[start]):
        are_settings = len(doubtful) > 2 or any(filled_width(row) > len(rows[start - 1]) for row in doubtful)
        return first_good if are_settings else start
    return 1 if first_good == 0 and _numbers_the_columns(rows) else first_good


def _numbers_the_columns(rows: Sequence[Cells]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes above a matrix."""
    numberings = [[str(first + place) for place in range(len(rows[0]))] for first in (0, 1)]
    return len(rows) > 1 and len(rows[0]) > 1 and list(rows[0]) in numberings and "." in "".join(rows[1])


def columns_of(above: Sequence[Cells], shape: Shape) -> list[Column]:
    """From the rows above the data. Of two rows that could be the names, the upper one gives aliases."""
    rows = [uncommented(cells) for cells in above[-_MOST_HEADER_ROWS:]]
    rows = [cells for cells in rows if re.search(r"[^-=_+|:\s]", "".join(cells))]  # not ruled lines
    while len(rows) > 1 and shape.is_message(rows[-1]):
        rows.pop()
    units = next((["", *cells[1:]] for cells in rows if _UNITS_SETTING.fullmatch(cells[0])), [])
    for skipped in range(1, min(3, len(rows))):  # a data logger may put a row of its own below the units
        names = rows[-skipped - 1]
        below = rows[-skipped]
        is_aligned = len(names) >= filled_width(below) and not shape.is_short(below)
        # An oscilloscope puts settings beside the units.
        stop = next((p for p in range(shape.width, len(below)) if is_number(below[p])), len(below))
        if is_aligned and shape.could_name(names) and could_be_units(below[:stop]):
            rows = rows[:-skipped]
            units = list(below[:stop])
            break
    if not rows or not shape.could_name(rows[-1]):
        return []
    aliases = rows[-2] if len(rows) > 1 and shape.could_name(rows[-2]) else []
    columns = []
    for place, heading in enumerate(rows[-1][: max(filled_width(rows[-1]), shape.width)]):
        unit = " ".join(units[place].split()) if place < len(units) else ""
        column = Column.headed(heading, re.sub(r"^[\[(](.*)[\])]$|^-$", r"\1", unit))
        alias = aliases[place].strip() if place < len(aliases) else ""
        columns.append(replace(column, name=column.name or alias, alias=alias))
    return columns


def sample_time_in(rows: Sequence[Cells]) -> float | None:
    """From a setting such as 'Delta_X, 0.002' or 'Sample rate: 500 Hz'."""
    return next(filter(None, (stated_period(*setting) for setting in _settings(rows))), None)


def _settings(rows: Sequence[Cells]) -> Iterator[tuple[str, str]]:
    """Names, each with the text that follows it or stands below it."""
    for cells in rows:
        filled = [cell.strip() for cell in uncommented(cells) if cell.strip()]
        for place, name in enumerate(filled):
            yield name, " ".join(filled[place + 1 : place + 3])
        for line in (" ".join(filled), *filled):
            yield from re.findall(r"([^\W\d][^:=,;]{0,40})[:=]\s*(\S+(?: \S+)?)", line)
    for upper, lower in pairwise(rows):
        yield from zip(upper, lower, strict=False)
