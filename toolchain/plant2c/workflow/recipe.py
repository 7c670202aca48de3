"""The options that a folder keeps from one export to the next.

This works on any record of options: a dataclass whose fields hold numbers, words or lists of them. Every
field is kept, unless its metadata is `ONCE`.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

import msgspec
import numpy as np

from plant2c.emit.manifest import Setting
from plant2c.models.fitted import Fitted

ONCE = {"kept": False}
"""The metadata of an option that applies to one command only."""

_INFINITIES = {"inf": math.inf, "-inf": -math.inf}  # JSON has no such numbers
_DIGITS = 12  # as many as the first manifests kept


def model_digest(fitted: Fitted) -> str:
    """Of what decides the C: the form and the signals."""
    encoded = msgspec.json.encode([fitted.form, fitted.inputs, fitted.outputs, fitted.origin.sample_time])
    return hashlib.sha256(encoded).hexdigest()


def stated(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}


def settings_of(record: type[Any], values: Mapping[str, Any]) -> dict[str, Setting]:
    """Those values that a folder keeps and that are not the record's defaults, as a manifest holds them."""
    settings = {}
    for name, default in _kept_fields(record).items():
        value = values.get(name)
        if value is None:
            continue
        if default in (None, MISSING) or spelling(value) != spelling(default):
            words = [_saved(word) for word in _flattened(value)]
            settings[name] = words if _is_list(value) else words[0]
    return settings


def recalled(record: type[Any], settings: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """The saved options that are not given anew."""
    names = [name for name in _kept_fields(record) if name in settings and name not in given]
    return {name: _restored(settings[name]) for name in names}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def spelling(value: Any) -> str:
    """The same for 2, 2.0, [2] and "2"."""
    return ",".join(word if isinstance(word, str) else f"{word:.{_DIGITS}g}" for word in _flattened(value))


def command_line(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words.append(f"{flag(name)} {spelling(value)}")
    return " ".join(words)


def _kept_fields(record: type[Any]) -> dict[str, Any]:
    """With their defaults."""
    return {field.name: field.default for field in fields(record) if field.metadata != ONCE}


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)


def _flattened(value: Any) -> Iterator[Any]:
    if _is_list(value):
        for each in value:
            yield from _flattened(each)
    else:
        yield value.item() if isinstance(value, np.generic | np.ndarray) else value


def _saved(word: Any) -> Any:
    return str(word) if word in _INFINITIES.values() else word


def _restored(setting: Any) -> Any:
    if _is_list(setting):
        return [_restored(word) for word in setting]
    return _INFINITIES.get(setting, setting)
