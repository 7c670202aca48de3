"""What a training record covered, and how much of another log lies outside that."""

from itertools import combinations
from typing import Annotated

import msgspec
import numpy as np

from plant2c.data.record import Floats, Integers, Mask, Record
from plant2c.data.signals import Span

_BINS = 8
"""Along each signal's range, so that the cells of a pair of signals are the bits of eight bytes."""

_MOST_PAIRED = 16
"""Signals, with the outputs first."""

_MARGIN = 0.02
"""Of a range. Noise alone takes a log this far past another of the same experiment."""

_RATE_SAMPLES = 4
"""A rate is a change over so many samples, which noise affects less than a change over one."""
_RATE_MARGIN = 1.1

_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
_Grid = Annotated[tuple[_Byte, ...], msgspec.Meta(min_length=_BINS, max_length=_BINS)]


class Outside(msgspec.Struct, frozen=True):
    """Shares of a log's samples, from 0 to 1."""

    range: float
    """Some signal is beyond its training range."""
    rate: float
    """Some signal changes faster than it ever did in training."""
    combination: float
    """All are within range, but two of them have values that training never had together."""
    total: float


class Coverage(msgspec.Struct, frozen=True):
    """Of the outputs, and then the inputs."""

    ranges: tuple[Span, ...]
    rates: tuple[float, ...]
    pairs: tuple[_Grid, ...]
    """For each pair of signals, the cells of a grid over their ranges that a sample was in or beside."""

    @classmethod
    def of(cls, record: Record) -> "Coverage":
        values = np.hstack([record.y, record.u])
        ranges = tuple(Span(float(column.min()), float(column.max())) for column in values.T)
        pairs = []
        for first, second in combinations(_bins(values, ranges), 2):
            visited = np.zeros((_BINS + 2, _BINS + 2), dtype=bool)
            visited[first + 1, second + 1] = True
            near = visited[1:-1, 1:-1] | visited[:-2, 1:-1] | visited[2:, 1:-1]
            near |= visited[1:-1, :-2] | visited[1:-1, 2:]
            pairs.append(tuple(np.packbits(near).tolist()))
        return cls(ranges, tuple(_rates(record).max(axis=0).tolist()), tuple(pairs))

    def check(self, signals: int) -> None:
        paired = min(signals, _MOST_PAIRED)
        if (len(self.ranges), len(self.rates), len(self.pairs)) != (
            signals,
            signals,
            paired * (paired - 1) // 2,
        ):
            raise ValueError("its coverage does not match its signals")

    def outside(self, record: Record) -> Outside:
        values = np.hstack([record.y, record.u])
        ends = [span.widened(1 + 2 * _MARGIN) for span in self.ranges]
        is_beyond = (values < [span.low for span in ends]) | (values > [span.high for span in ends])
        is_out_of_range = np.asarray(is_beyond.any(axis=1))
        is_too_fast = np.asarray((_rates(record) > _RATE_MARGIN * np.array(self.rates)).any(axis=1))
        is_new = np.zeros(len(record), dtype=bool)
        for (first, second), grid in zip(
            combinations(_bins(values, self.ranges), 2), self.pairs, strict=True
        ):
            near = np.unpackbits(np.array(grid, dtype=np.uint8)).reshape(_BINS, _BINS)
            is_new |= near[first, second] == 0
        return Outside(
            range=_share(is_out_of_range),
            rate=_share(is_too_fast),
            combination=_share(is_new & ~is_out_of_range),
            total=_share(is_out_of_range | is_too_fast | is_new),
        )


def _bins(values: Floats, ranges: tuple[Span, ...]) -> list[Integers]:
    return [
        np.clip(_BINS * (column - span.low) / span.width, 0, _BINS - 1).astype(np.int64)
        for column, span in zip(values.T[:_MOST_PAIRED], ranges, strict=False)
    ]


def _rates(record: Record) -> Floats:
    values = np.hstack([record.y, record.u])
    return np.abs(values - record.lagged(values, np.arange(len(record)), _RATE_SAMPLES))


def _share(is_outside: Mask) -> float:
    return int(np.count_nonzero(is_outside)) / len(is_outside)
