"""Playing rows to a board over the link, and to the same firmware built for this computer."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plant2c.data.record import Integers
from plant2c.emit.parts import Part
from plant2c.emit.text import render
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import LinkError
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library
from plant2c.targets.link import CONTROLLER, MODEL, Link

_CYCLES_BYTES = 8
_QUICK_SECONDS = 0.1  # a batch grows while it takes less, so that a slow board never seems silent


class Board:
    """One part of the export on it."""

    def __init__(self, link: Link, part: Part) -> None:
        self._link, self._part, self._batch = link, part, 1
        self._reply = np.dtype([("status", "<u2"), ("words", part.word, (part.replies,))])
        self.cycles = self.most_cycles = 0
        """In all, and in one call."""

    def run(self, vectors: Vectors) -> Answers:
        return self.play(vectors.schedule.actions, np.hstack([vectors.u, vectors.y_measured]))

    def play(self, actions: np.ndarray, words: Integers) -> Answers:
        link, rows, replies = self._link, self._part.packed(actions, words), []
        most = min(link.room // rows.itemsize, (link.room - _CYCLES_BYTES) // self._reply.itemsize)
        while len(rows):
            batch, rows, started = rows[: self._batch], rows[self._batch :], time.monotonic()
            answer = link.ask(CONTROLLER if self._part.controls else MODEL, batch.tobytes())
            if len(answer) != _CYCLES_BYTES + len(batch) * self._reply.itemsize:
                raise LinkError("the board answered with the wrong number of samples")
            total, longest = np.frombuffer(answer, "<u4", 2).tolist()
            self.cycles, self.most_cycles = self.cycles + total, max(self.most_cycles, longest)
            replies.append(answer[_CYCLES_BYTES:])
            if time.monotonic() < started + _QUICK_SECONDS:
                self._batch = min(2 * len(batch), most)
        table = np.frombuffer(b"".join(replies), self._reply)
        return Answers(table["words"].astype(np.int64), table["status"].astype(np.int64))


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
        self._answer, self._room = b"", np.empty(1 << 18, np.uint8)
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
        data, self._answer = self._answer[:size], self._answer[size:]
        return data

    def close(self) -> None:
        pass
