"""JSON: an object on each line, or one array of objects, or one object of arrays."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from plant2c.data.formats.arrays import read_frame
from plant2c.data.formats.lines import left_out, require_few_lost
from plant2c.data.reading import Reading
from plant2c.data.table import LogTable
from plant2c.errors import InputError

_AN_OBJECT = re.compile(r'^\s*(?:\[\s*)?\{\s*"', re.MULTILINE)
_NOT_AN_OBJECT = "not a JSON object"


def is_json(text: str) -> bool:
    """A line of settings in JSON may stand above other text, and a message above lines of JSON."""
    lines = text[:2000].splitlines()
    objects = [line for line in lines if _AN_OBJECT.match(line)]
    return 2 * len(objects) > len(lines) or bool(re.match(r"\s*[\[{]\s*\n\s*[{\"]", text))


def read_json(label: str, text: str, reading: Reading) -> LogTable:
    import pandas

    whole = _rows_within(_parsed(text))
    if isinstance(whole, dict):
        arrays = {name: pandas.Series(value) for name, value in whole.items() if isinstance(value, list)}
        return read_frame(label, pandas.DataFrame(arrays), reading)
    if isinstance(whole, list):
        entries = dict(enumerate(whole, start=1))
    else:
        lines = enumerate(text.splitlines(), start=1)
        entries = {number: _parsed(line.rstrip(", ")) for number, line in lines if line.strip()}
    objects = {number: entry for number, entry in entries.items() if isinstance(entry, dict)}
    if not objects:
        raise InputError(f"{label} cannot be read as JSON: it should have an object on each line")
    others = [number for number in entries if number not in objects]
    last = max(entries)  # which may have been cut short
    require_few_lost(label, [n for n in others if n != last], len(objects), f"it is {_NOT_AN_OBJECT}")
    table = read_frame(label, pandas.json_normalize(list(objects.values())), reading)
    findings = (left_out(label, others, _NOT_AN_OBJECT),) if others else ()
    return replace(table, row_numbers=np.array(list(objects)), findings=findings)


def _rows_within(whole: Any) -> Any:
    """An object may hold one array of objects beside settings, or pandas's `columns` and `data`."""
    if not isinstance(whole, dict):
        return whole
    names = whole.get("columns")
    rows = whole.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        return [
            dict(zip(map(str, names), row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else row
            for row in rows
        ]
    arrays = [value for value in whole.values() if isinstance(value, list) and value]
    return arrays[0] if len(arrays) == 1 and isinstance(arrays[0][0], dict) else whole


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
