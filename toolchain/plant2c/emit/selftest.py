"""The files of test/: vectors, and a self-test that plays them on any board."""

import numpy as np

from plant2c.data.record import Record
from plant2c.emit.parts import AnyProgram
from plant2c.emit.text import render
from plant2c.emit.vectors import extreme_words, played, random_walks
from plant2c.learning.program import Learning

_WORDS = 384  # in each set of vectors, so that the test fits a small chip


def selftest_files(program: AnyProgram, name: str, excerpt: Record, synthetic: bool) -> dict[str, str]:
    rows = max(_WORDS // (len(program.inputs) + 2 * len(program.outputs) + 1), 24)
    rng = np.random.default_rng(0)
    suite = [
        played(program, excerpt, "synthetic data" if synthetic else "data from the log").first(
            program.memory + rows
        ),
        random_walks(program, rows // 2, rng),
        extreme_words(program, rows // 2, rng),
    ]
    sets = {}
    for vectors in suite:
        answers = vectors.answers(program)
        columns = (vectors.schedule.actions, vectors.u, vectors.y_measured, answers.y, answers.status)
        sets[vectors.title] = list(zip(*(column.tolist() for column in columns), strict=True))
    context = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "sets": sets,
        "learns": isinstance(program, Learning),
        "word": f"int{program.signal_bits}_t",
    }
    endings = ("_vectors.h", "_selftest.h", "_selftest.c", "_selftest_main.c")
    return {f"test/{name}{ending}": render(f"test/NAME{ending}", **context) for ending in endings}
