"""Text copied from a serial monitor: arrival times before each line, and a label before each number."""

import re
from collections import Counter
from collections.abc import Sequence

from plant2c.data.formats.block import CELL_SEPARATOR, HEAD_ROWS

# These say when the computer got the line, not when the board took the sample.
_ARRIVAL = re.compile(r"^\d\d:\d\d:\d\d\.\d+ -?> ?")
# A unit follows its number, and is parted from the next label by punctuation or wide space, or is short.
_LABELLED = re.compile(
    r"(?P<label>[^\W\d][\w ()\[\]%°/.]{0,40}?) ?[:=] *"
    r"(?P<value>[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?|nan|-?inf|ovf)"
    r"(?: ?(?P<unit>[*°º]?[^\W\d_]{1,4}(?:/[^\W_]{1,3})?|[%°])(?=\s*$|\s*[,;|\t]|  | \w+ ?[:=]| [^\w:=]))?"
    r"(?=[\s,;|]|$)"
)
# As a program's own logging begins a line, with a date, a time and perhaps a level.
_LOGGED_AT = re.compile(
    r"\[?(?P<time>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?)\]?"
    r"[-\s:|,]*(?:\[?(?:DEBUG|INFO)\b\]?)?"
)
_LONGEST_LINE = 2000
_MOST = 0.8  # of the lines; the others may be messages
_LEAST_SHARE = 0.02  # of the lines; a rarer label belongs to a message


def _are_most(count: int, lines: Sequence[str]) -> bool:
    return count > _MOST * len([line for line in lines if line.strip()])


def has_arrival_times(head: Sequence[str]) -> bool:
    return _are_most(len([line for line in head if _ARRIVAL.match(line)]), head)


def without_arrival_times(lines: Sequence[str]) -> list[str]:
    return [_ARRIVAL.sub("", line) for line in lines]


def _pairs(line: str) -> dict[str, str]:
    """Headings and values. Empty unless the line's numbers are all in pairs such as 'speed: 12.5 rpm'."""
    if len(line) > _LONGEST_LINE or not (":" in line or "=" in line):
        return {}
    logged_at = _LOGGED_AT.match(line)
    rest = line[logged_at.end() :] if logged_at else line
    if re.search(r"\d", _LABELLED.sub("", rest)):
        return {}
    pairs = {
        f"{label.strip()} [{unit}]" if unit else label.strip(): value
        for label, value, unit in _LABELLED.findall(rest)
    }
    return {"logged at": logged_at["time"], **pairs} if logged_at and pairs else pairs


def labelled_lines(lines: Sequence[str]) -> list[str]:
    """A header and then each line as cells, if the numbers have labels. Other lines stay as they are."""
    head = lines[:HEAD_ROWS]
    labelled = [pairs for pairs in map(_pairs, head) if pairs]
    if not _are_most(len(labelled), head):
        return []
    rows = list(map(_pairs, lines))
    counts = Counter(heading for pairs in rows for heading in pairs)
    least = min(_LEAST_SHARE * len(rows), len(labelled))
    # A label that comes seldom is a signal all the same if it stands beside the usual ones.
    usual = {heading for heading, count in counts.items() if count >= least}
    rows = [pairs if usual & pairs.keys() else {} for pairs in rows]
    headings = list(dict.fromkeys(heading for pairs in rows for heading in pairs))
    merged = _merge_lines_of_one_sample(rows, len(headings))
    lines = ["" if place in merged else line for place, line in enumerate(lines)]
    cells = (
        CELL_SEPARATOR.join(pairs.get(heading, "") for heading in headings) if pairs else line
        for line, pairs in zip(lines, rows, strict=True)
    )
    return [CELL_SEPARATOR.join(headings), *cells]


def _merge_lines_of_one_sample(rows: list[dict[str, str]], labels: int) -> set[int]:
    """If no line has every label, a sample goes on until a label comes again. Returns the emptied places."""
    merged: set[int] = set()
    if any(len(pairs) == labels for pairs in rows):
        return merged
    sample: dict[str, str] = {}
    for place, pairs in enumerate(rows):
        if not pairs:
            continue
        if sample and sample.keys().isdisjoint(pairs):
            sample |= pairs
            rows[place] = {}
            merged.add(place)
        else:
            sample = pairs
    return merged
