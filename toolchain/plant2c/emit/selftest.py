"""The files of test/: vectors, and a self-test that plays them on any board."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plant2c.control.program import Loop
from plant2c.data.record import Record
from plant2c.emit.parts import Subject
from plant2c.emit.text import render
from plant2c.emit.vectors import Vectors, extreme_words, played, random_walks, with_setpoints
from plant2c.learning.program import Learning

_WORDS = 384  # in each set of vectors, so that the test fits a small chip


def selftest_files(subject: Subject, name: str, excerpt: Record, synthetic: bool) -> dict[str, str]:
    program = subject.plant if isinstance(subject, Loop) else subject
    rows = max(_WORDS // (len(program.inputs) + 2 * len(program.outputs) + 1), 24)
    rng, title = np.random.default_rng(0), "synthetic data" if synthetic else "data from the log"
    suite = [
        played(program, excerpt, title).first(program.memory + rows),
        random_walks(program, rows // 2, rng),
        extreme_words(program, rows // 2, rng),
    ]
    context = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "sets": _answered(program, suite),
        "control_sets": {},
        "learns": isinstance(program, Learning),
        "word": f"int{program.signal_bits}_t",
    }
    if isinstance(subject, Loop):
        suite = [played(subject, with_setpoints(excerpt), title).first(12), extreme_words(subject, 6, rng)]
        context["control_sets"] = _answered(subject, suite)
    endings = ("_vectors.h", "_selftest.h", "_selftest.c", "_selftest_main.c")
    return {f"test/{name}{ending}": render(f"test/NAME{ending}", **context) for ending in endings}


def _answered(subject: Subject, suite: Sequence[Vectors]) -> dict[str, list[tuple[Any, ...]]]:
    sets = {}
    for vectors in suite:
        answers = vectors.answers(subject)
        columns = (vectors.schedule.actions, vectors.u, vectors.y_measured, answers.y, answers.status)
        sets[vectors.title] = list(zip(*(column.tolist() for column in columns), strict=True))
    return sets
