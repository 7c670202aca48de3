"""Synthetic input signals."""

import math
from collections.abc import Sequence

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.errors import InputError

_CREST_WORK = 200_000  # samples, over all the draws of phases that are tried


def random_steps(spans: Sequence[Span], rows: int, longest_hold: int, rng: np.random.Generator) -> Floats:
    """One column per span: levels drawn evenly from it, each held for 1 to `longest_hold` samples."""
    steps = np.empty((rows, len(spans)))
    for column, span in zip(steps.T, spans, strict=True):
        changes = np.cumsum(rng.integers(1, longest_hold, size=rows, endpoint=True))
        levels = rng.uniform(span.low, span.high, size=rows)
        column[:] = levels[np.searchsorted(changes, np.arange(rows), side="right")]
    return steps


def aprbs(rows: int, holds: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Steps within -1..1, held for random times.

    Each run of levels covers the range evenly, ends included.
    """
    lengths = rng.integers(*holds, size=rows // holds[0] + 1, endpoint=True)
    count = int(np.searchsorted(np.cumsum(lengths), rows)) + 1
    return np.repeat(rng.permutation(np.linspace(-1, 1, count)), lengths[:count])[:rows]


def multisine(rows: int, band: Span, channel: int, channels: int, rng: np.random.Generator) -> Floats:
    """One period within -1..1.

    Channels take turns with the frequencies, so their effects can be told apart.
    """
    lines = np.arange(
        max(math.ceil(band.low * rows - 1e-9), 1), min(int(band.high * rows + 1e-9), (rows - 1) // 2) + 1
    )
    if len(lines) < channels:
        raise InputError(
            f"{rows:,} samples resolve too few frequencies in this band: use more samples, or a wider band"
        )
    lines = lines[channel::channels]

    def with_random_phases() -> Floats:
        spectrum = np.zeros(rows // 2 + 1, dtype=complex)
        spectrum[lines] = np.exp(2j * np.pi * rng.random(len(lines)))
        return np.fft.irfft(spectrum, rows)

    # The draw with the lowest peak puts the most power within the limits.
    signal = min(
        (with_random_phases() for _ in range(max(_CREST_WORK // rows, 1))),
        key=lambda draw: np.abs(draw).max(),
    )
    signal = np.roll(signal, -int(np.abs(signal).argmin()))
    return signal / np.abs(signal).max()


def chirp(rows: int, band: Span, channel: int, channels: int, slew: float) -> Floats:
    """A logarithmic sweep within -1..1 that shrinks where it would change by more than `slew` a sample.

    Each channel starts at another part of the sweep.
    """
    progress = (np.arange(rows) / rows + channel / channels) % 1
    frequency = band.low * (band.high / band.low) ** progress
    amplitude = np.minimum(1, slew / (2 * np.sin(np.pi * frequency)))
    return amplitude * np.sin(2 * np.pi * (np.cumsum(frequency) - frequency))
