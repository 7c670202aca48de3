"""Text copied from a serial monitor: arrival times before each line, and a label before each number."""

import re
from collections.abc import Iterable, Iterator, Sequence

from plant2c.data.formats.block import Row

# These say when the computer got the line, not when the board took the sample.
_ARRIVAL = re.compile(r"^\d\d:\d\d:\d\d\.\d+ -?> ?")
_LABELLED = re.compile(
    r"([A-Za-z][\w ()\[\]%°/]{0,40}?) ?[:=] ?([-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?|nan)(?=[\s,;]|$)"
)


def _mostly(verdicts: Iterable[object], lines: Sequence[str]) -> bool:
    return 10 * sum(map(bool, verdicts)) > 8 * sum(bool(line.strip()) for line in lines)


def has_arrival_times(head: Sequence[str]) -> bool:
    return _mostly(map(_ARRIVAL.match, head), head)


def without_arrival_times(lines: Iterable[str]) -> Iterator[str]:
    return (_ARRIVAL.sub("", line) for line in lines)


def _pairs(line: str) -> dict[str, str]:
    """Empty unless the line is all pairs such as speed:12.5."""
    is_all_pairs = len(line) < 2000 and not _LABELLED.sub("", line).strip(" \t\n,;")
    return {label.strip(): value for label, value in _LABELLED.findall(line)} if is_all_pairs else {}


def labels_of(head: Sequence[str]) -> list[str]:
    pairs = list(map(_pairs, head))
    return [*max(pairs, key=len)] if _mostly(pairs, head) else []


def labelled_rows(lines: Iterable[str], labels: Sequence[str]) -> Iterator[Row]:
    yield 0, labels
    for number, line in enumerate(lines, start=1):
        pairs = _pairs(line)
        yield number, [pairs.get(label, "") for label in labels]
