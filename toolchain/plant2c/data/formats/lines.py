"""Accounting for every line below the header: it is a sample, or it is reported."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import chain, pairwise

import numpy as np

from plant2c.data.findings import Finding
from plant2c.data.formats import header
from plant2c.data.formats.cells import is_datum, is_missing, is_number, is_word, number
from plant2c.data.formats.header import Cells, Shape
from plant2c.data.record import Integers
from plant2c.data.table import Column, counted, plain, rows_in_words, split_unit
from plant2c.errors import InputError

_LINES_IN_A_PIECE = 1000
_FEW_LINES = 10
_LONGEST_BANNER = 20  # more messages in a row, all with numbers, are samples in another form
_LEAST_SHORT_LINES = 5  # fewer were cut short; so many show a column that is not always written
_MUCH_NEARER = 3
_LINES_TO_JUDGE_THE_LAST = 20
_CUT_JUMP = 3  # a number that lost digits jumps by more than this many of its largest recent steps
_SUMMARY = re.compile(
    r"(?:totals?|sum|mean|median|av(?:era)?ge?|m(?:in|ax)(?:imum)?|std?\.? ?(?:dev)?|count)\W*", re.IGNORECASE
)
_NAME = re.compile(r"[^\W\d][\w/%°]{0,30}")
_ANY_SEPARATOR = re.compile(r"[\s,;|=\x1f\"]+|(?<=[^\W\d]):")


class Kind(Enum):
    """What a line is. The value is the reason that a user is given for leaving it out."""

    SAMPLE = "a sample"
    BLANK = "blank"
    REMARK = "a comment, a message or a repeated header"
    FOOTER = "a footer or totals"
    SHORT = "too few cells"
    DAMAGED = "not shaped like the other rows"
    CUT = "cut short at the end of the file"
    ABOVE = "numbers above the header or the block"


def split(line: str, separator: str) -> Cells:
    if '"' not in line or len(line) >= csv.field_size_limit():
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def encoded(lines: Sequence[str]) -> Iterator[bytes]:
    """In pieces that stay in the cache: a copy of a whole long file costs as much as parsing it."""
    for first in range(0, len(lines), _LINES_IN_A_PIECE):
        yield "\n".join(lines[first : first + _LINES_IN_A_PIECE]).encode(errors="replace")


def without(characters: bytes, lines: Sequence[str]) -> Iterator[bytes]:
    """What is left of each line."""
    return chain.from_iterable(piece.translate(None, characters).split(b"\n") for piece in encoded(lines))


def _joined(cells: Cells, separator: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="").writerow(cells)
    return line.getvalue()


def looks_like_samples(line: str) -> bool:
    """Whether it begins with a number or a time and has another, whatever separates them."""
    words = [word for word in _ANY_SEPARATOR.split(line) if word]
    numbers = [word for word in words if is_datum(word)]
    return len(numbers) > 1 and is_datum(words[0]) and 2 * len(numbers) > len(words)


def require_few_lost(label: str, lost: Sequence[int] | Integers, kept: int, cause: str) -> None:
    """A long log may have a few garbled lines: a hundredth of it up to ten, and then a thousandth."""
    if len(lost) > max(min(kept // 100, _FEW_LINES), kept // 1000):
        total = f". {len(lost):,} rows would be lost, and {kept:,} read" if len(lost) > 1 else ""
        raise InputError(f"{label}, row {lost[0]}: {cause}{total}")


def left_out(label: str, numbers: Sequence[int] | Integers, reason: str) -> Finding:
    if len(numbers) == 1:
        text = f"{label}, row {numbers[0]}, is left out: {reason}."
    else:
        text = f"{label}: {len(numbers):,} rows are left out ({reason}): {rows_in_words(numbers)}."
    return Finding("rows left out", None, text, "If any is a sample, mend it in the file.")


class Ledger:
    """Sorts the lines from `start` on. Lines are counted by their place, and `numbers` are the user's."""

    def __init__(
        self,
        label: str,
        lines: list[str],
        numbers: Integers,
        separator: str,
        start: int,
        shape: Shape,
        columns: Sequence[Column],
    ) -> None:
        self._label = label
        self._lines = lines
        self._numbers = numbers
        self._separator = separator
        self._start = start
        self._shape = shape
        self._width = len(columns)
        self._names = [plain(column.name) for column in columns]
        self._above = [split(line, separator) for line in lines[:start]]
        self._headings = {tuple(cells) for cells in self._above}
        self._settings = {cells[0] for cells in self._above if is_word(cells[0])}
        self._sample_time = header.sample_time_in(self._above)
        self._others: dict[int, Kind] = {}
        self._first_of_width: dict[int, int] = {}

    def samples(self, ends_in_a_line: bool) -> Integers:
        """The places of the lines that are samples. Those lines are tidied, so that pandas can read them."""
        self._sort_lines()
        self._require_same_places()
        self._admit_short_lines()
        is_sample = np.arange(len(self._lines)) >= self._start
        is_sample[list(self._others)] = False
        places = np.flatnonzero(is_sample)
        if ends_in_a_line and self._is_last_number_cut(places):
            self._others[int(places[-1])] = Kind.CUT
            places = places[:-1]
        if not places.size:
            raise InputError(f"{self._label} has no rows of numbers")
        self._require_little_lost(places)
        return places

    def interruptions(self) -> Integers:
        """The places of the lines that are not samples."""
        return np.array(sorted(place for place in self._others if place >= self._start), dtype=np.int64)

    def findings(self) -> list[Finding]:
        return [
            left_out(self._label, self._numbers[places], kind.value)
            for kind in Kind
            if kind is not Kind.BLANK and (places := self._places_of(kind))
        ]

    def _places_of(self, *kinds: Kind) -> list[int]:
        return sorted(place for place, kind in self._others.items() if kind in kinds)

    def _cells(self, place: int) -> Cells:
        return split(self._lines[place], self._separator)

    def _sort_lines(self) -> None:
        """Lines that differ only in their numbers are of one kind, so a long file has few to look at."""
        in_numbers = b"0123456789+-.eE " if self._separator == "," else b"0123456789+-.eE ,"
        patterns_of_samples = set()
        padded_patterns = set()  # with a separator at the end, which a number too many would follow
        for place, pattern in enumerate(without(in_numbers, self._lines[self._start :]), self._start):
            if pattern in patterns_of_samples:
                continue
            if pattern in padded_patterns and self._lines[place].endswith(self._separator):
                continue
            cells = self._cells(place)
            kind = self._kind_of(place, cells)
            if kind is not Kind.SAMPLE:
                self._others[place] = kind
                continue
            self._first_of_width.setdefault(min(len(cells), self._width), place)
            if header.filled_width(cells) > self._width or pattern.count(b'"') % 2:
                self._lines[place] = _joined(cells[: self._width], self._separator)
            elif len(cells) > self._width:
                padded_patterns.add(pattern)
            else:
                patterns_of_samples.add(pattern)

    def _kind_of(self, place: int, cells: Cells) -> Kind:
        shape = self._shape
        if header.is_blank(cells):
            return Kind.BLANK
        if tuple(cells) in self._headings and not shape.is_data(cells):
            return Kind.REMARK
        if not shape.count(cells):
            self._require_same_header(place, header.uncommented(cells))
        if header.COMMENT.match(cells[0]):
            return Kind.REMARK
        if cells[0] in self._settings and not shape.is_data(cells):
            self._require_same_sample_time(place, cells)
            return Kind.REMARK
        if _SUMMARY.fullmatch(cells[0].strip()) and not self._is_among_samples(place):
            return Kind.FOOTER
        if shape.is_short(cells):
            present = [cells[at] for at in shape.data if at < len(cells) and not is_missing(cells[at])]
            if present and all(map(is_datum, present)):
                return Kind.SHORT
            return Kind.DAMAGED if looks_like_samples(self._lines[place]) else Kind.REMARK
        # A remark may stand beside the block, but a cell too many may also have pushed the others along.
        next_cell = cells[self._width].strip() if len(cells) > self._width else ""
        if next_cell and (is_number(next_cell) or self._width - 1 not in shape.data):
            return Kind.DAMAGED if shape.count(cells) else Kind.REMARK
        words = [at for at in shape.data if is_word(cells[at])]
        if 2 * len(words) > len(shape.data) and min(shape.data) in words:
            return Kind.REMARK
        return Kind.SAMPLE

    def _is_among_samples(self, place: int) -> bool:
        """Totals come last. Elsewhere, 'max' or 'count' is the name of a signal or of a run."""
        return 0 not in self._shape.data and place < len(self._lines) - 2 * _FEW_LINES

    def _require_same_header(self, place: int, cells: Cells) -> None:
        names = [plain(split_unit(cell)[0]) for cell in cells[: header.filled_width(cells)]]
        shared = set(names) & set(self._names) - {""}
        is_header = len(shared) > 1 or (bool(shared) and len(names) == self._width > 1)
        are_moved = any(names.index(name) != self._names.index(name) for name in shared)
        are_renamed = any(names[at] != self._names[at] for at in self._shape.data if at < len(names))
        follows_header = place > self._start and tuple(self._cells(place - 1)) in self._headings
        has_units = any(split_unit(cell)[1] for cell in cells)
        are_other_units = follows_header and not self._shape.is_short(cells) and header.could_be_units(cells)
        differs = (is_header and (are_moved or are_renamed or has_units)) or (are_other_units and any(names))
        differs = differs or self._heads_another_table(place, names)
        if differs and list(cells) not in (list(header.uncommented(above)) for above in self._above):
            raise InputError(
                f"{self._label}, row {self._numbers[place]}: a new header changes the columns. "
                "Split the file there, and give both parts"
            )

    def _heads_another_table(self, place: int, names: Cells) -> bool:
        """Other names for every column, below a blank line and perhaps a title, and above more numbers."""
        are_names = len(names) == self._width > 1 and all(map(_NAME.fullmatch, names))
        if not are_names or not any(self._names) or names == self._names or place + 1 == len(self._lines):
            return False
        is_set_apart = Kind.BLANK in (self._others.get(place - 1), self._others.get(place - 2))
        return is_set_apart and self._shape.is_data(self._cells(place + 1))

    def _require_same_sample_time(self, place: int, cells: Cells) -> None:
        stated = header.sample_time_in([cells])
        has_times = 0 in self._shape.data
        if stated and self._sample_time and stated != self._sample_time and not has_times:
            raise InputError(
                f"{self._label}, row {self._numbers[place]}: a new header changes the sample time. "
                "Split the file there"
            )

    def _require_same_places(self) -> None:
        """Where rows get a cell more or less, it must be the last."""
        for place in list(self._first_of_width.values())[1:]:
            before = next(at for at in range(place - 1, -1, -1) if at not in self._others)
            short, whole = sorted((self._cells(before), self._cells(place)), key=len)
            if not _keeps_places(short, whole):
                raise InputError(
                    f"{self._label}, row {self._numbers[place]}: the number of cells changes, "
                    "and the columns seem to move. Split the file there"
                )

    def _admit_short_lines(self) -> None:
        """Where the last columns stop, the others go on, if their values show that they kept their places."""
        by_width = defaultdict(list)
        for place in self._places_of(Kind.SHORT):
            by_width[len(self._cells(place))].append(place)
        for width, places in by_width.items():
            first = places[0]
            whole = (at for at in range(first, self._start - 1, -1) if at not in self._others)
            later = (at for at in range(first, len(self._lines)) if at not in self._others)
            nearest = next(whole, None) or next(later, None)
            if nearest is None or width < 2 or len(places) < _LEAST_SHORT_LINES:
                continue
            if _keeps_places(self._cells(first), self._cells(nearest)):
                for place in places:
                    del self._others[place]

    def _is_last_number_cut(self, places: Integers) -> bool:
        """A logger that is switched off in the middle of a number leaves a shorter one, far from the rest."""
        if len(places) <= _LINES_TO_JUDGE_THE_LAST or places[-1] != len(self._lines) - 1:
            return False
        cells = [self._cells(place)[-1].strip() for place in places[-_LINES_TO_JUDGE_THE_LAST - 1 :]]
        if not all(map(is_number, cells)) or len(cells[-1]) >= len(cells[-2]):
            return False
        steps = [abs(after - before) for before, after in pairwise(map(_value, cells))]
        return steps[-1] > _CUT_JUMP * max(steps[:-1])

    def _require_little_lost(self, samples: Integers) -> None:
        lost = self._places_of(Kind.SHORT, Kind.DAMAGED)
        at_the_end = [place for place in lost if place > samples[-1]]
        if len(at_the_end) <= _FEW_LINES:
            lost = lost[: len(lost) - len(at_the_end)]
            for place in at_the_end:
                self._others[place] = Kind.CUT if len(at_the_end) == 1 else Kind.FOOTER
        if lost:
            cause = (
                f"it has {counted(len(self._cells(lost[0])), 'cell')}, and the other rows have {self._width}"
            )
            require_few_lost(self._label, self._numbers[lost], len(samples), f"{cause} cells")

        above = [place for place in range(self._start) if looks_like_samples(self._lines[place])]
        above = [place for place in above if place < self._start - 1 or not any(self._names)]
        self._others |= dict.fromkeys(above, Kind.ABOVE)
        banner = self._longest_run_of_numbered_remarks()
        for unread, most in ((above, _FEW_LINES), (banner, _LONGEST_BANNER)):
            if len(unread) > most:
                cause = "it holds numbers in another form than the other rows"
                require_few_lost(self._label, self._numbers[unread], len(samples), cause)

    def _longest_run_of_numbered_remarks(self) -> list[int]:
        runs: list[list[int]] = [[]]
        for place in self._places_of(Kind.REMARK, Kind.FOOTER):
            line = self._lines[place]
            if header.COMMENT.match(line) or sum(map(is_number, _ANY_SEPARATOR.split(line))) < 2:
                continue
            if runs[-1] and place > runs[-1][-1] + 2:  # lines may be double spaced
                runs.append([])
            runs[-1].append(place)
        return max(runs, key=len)


def _value(cell: str) -> float:
    value = number(cell, ".")
    if value is None:
        value = number(cell, ",")
    return np.nan if value is None else value


def _keeps_places(short: Cells, whole: Cells) -> bool:
    """False if the last cell of a short row is much nearer to a later column than to its own."""
    distances = [abs(_value(short[-1]) - _value(cell)) for cell in whole[len(short) - 1 :]]
    return not any(_MUCH_NEARER * distance < distances[0] for distance in distances[1:])
