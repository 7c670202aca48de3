"""Synthetic input signals."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span


def random_steps(spans: Sequence[Span], rows: int, longest_hold: int, rng: np.random.Generator) -> Floats:
    """One column per span: levels drawn evenly from it, each held for 1 to `longest_hold` samples."""
    steps = np.empty((rows, len(spans)))
    for column, span in zip(steps.T, spans, strict=True):
        changes = np.cumsum(rng.integers(1, longest_hold, size=rows, endpoint=True))
        levels = rng.uniform(span.low, span.high, size=rows)
        column[:] = levels[np.searchsorted(changes, np.arange(rows), side="right")]
    return steps
