"""Playing rows to a board over the link, and to the same firmware built for this computer."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plant2c.data.record import Integers
from plant2c.emit.text import render
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import LinkError
from plant2c.parts.base import AnyPart
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library
from plant2c.targets.link import Link

_CYCLES_BYTES = 8  # an answer begins with the cycles in all, and in its longest call
_ANSWER_BYTES = 1 << 18  # well over the largest frame, once it is encoded
_QUICK_SECONDS = 0.1  # a batch grows while it takes less, so that a slow board never seems silent


class Board:
    """One part of the export on it."""

    def __init__(self, link: Link, part: AnyPart) -> None:
        self._link = link
        self._part = part
        self._batch = 1
        self._reply = part.reply_type()
        self.cycles = 0
        self.most_cycles = 0
        """In one call."""

    def run(self, vectors: Vectors) -> Answers:
        return self.play(vectors.schedule.actions, vectors.words)

    def play(self, actions: np.ndarray, words: Integers) -> Answers:
        rows = self._part.packed(actions, words)
        room = self._link.room
        largest_batch = min(room // rows.itemsize, (room - _CYCLES_BYTES) // self._reply.itemsize)
        replies = []
        while len(rows):
            batch, rows = np.split(rows, [self._batch])
            started = time.monotonic()
            replies.append(self._ask(batch))
            if time.monotonic() < started + _QUICK_SECONDS:
                self._batch = min(2 * len(batch), largest_batch)
        return Answers.unpacked(np.frombuffer(b"".join(replies), self._reply))

    def _ask(self, batch: np.ndarray) -> bytes:
        answer = self._link.ask(self._part.FRAME, batch.tobytes())
        if len(answer) != _CYCLES_BYTES + len(batch) * self._reply.itemsize:
            raise LinkError("the board answered with the wrong number of samples")
        total, longest = np.frombuffer(answer[:_CYCLES_BYTES], "<u4").tolist()
        self.cycles += total
        self.most_cycles = max(self.most_cycles, longest)
        return answer[_CYCLES_BYTES:]


class HostPort:
    """A port to the firmware, compiled for this computer and run in this process."""

    def __init__(self, name: str, sources: Sequence[Path]) -> None:
        with tempfile.TemporaryDirectory(prefix="plant2c-") as scratch:
            glue = Path(scratch, "p2c_host_link.c")
            glue.write_text(render("host_link.c", name=name), encoding="utf-8")
            declarations = "void p2c_reset(void); int64_t p2c_exchange(void *, int64_t, void *);"
            self._library = Library(
                bundled_compiler(), [*sources, glue], declarations, [f"-I{sources[0].absolute().parent}"]
            )
        self._answer = b""
        self._room = np.empty(_ANSWER_BYTES, np.uint8)
        self.reset()

    def reset(self) -> None:
        self._library.call("p2c_reset")

    @property
    def in_waiting(self) -> int:
        return len(self._answer)

    def write(self, data: bytes) -> None:
        count = self._library.call("p2c_exchange", np.frombuffer(data, np.uint8), len(data), self._room)
        self._answer += self._room[:count].tobytes()

    def read(self, size: int) -> bytes:
        data = self._answer[:size]
        self._answer = self._answer[size:]
        return data

    def close(self) -> None:
        pass
