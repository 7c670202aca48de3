"""The files of test/: vectors, and a self-test that plays them on any board."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plant2c.data.record import Record
from plant2c.emit.text import render
from plant2c.emit.vectors import Vectors
from plant2c.parts.base import AnyPart

_ENDINGS = ("_vectors.h", "_selftest.h", "_selftest.c", "_selftest_main.c")


@dataclass(frozen=True)
class _Section:
    part: AnyPart
    sets: dict[str, list[tuple[Any, ...]]]
    """By title. A row holds the action, the inputs, the measurements, the replies and the status."""
    before: int
    """How many rows the earlier parts have."""


def vectors_file(name: str) -> str:
    return f"test/{name}_vectors.h"


def selftest_files(parts: Sequence[AnyPart], excerpt: Record, synthetic: bool) -> dict[str, str]:
    name = parts[0].name
    title = "synthetic data" if synthetic else "data from the log"
    sections = []
    before = 0
    for part in parts:
        suite = part.selftest_vectors(excerpt, title)
        sections.append(_Section(part, {each.title: _answered(part, each) for each in suite}, before))
        before += sum(map(len, suite))
    context = {"name": name, "NAME": name.upper(), "sections": sections, "bits": parts[0].signal_bits}
    return {f"test/{name}{ending}": render(f"test/NAME{ending}", **context) for ending in _ENDINGS}


def _answered(part: AnyPart, vectors: Vectors) -> list[tuple[Any, ...]]:
    answers = part.answers(vectors)
    columns = (vectors.schedule.actions, vectors.u, vectors.y_measured, answers.y, answers.status)
    return list(zip(*(column.tolist() for column in columns), strict=True))
