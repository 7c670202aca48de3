"""Test vectors: scripts of calls in the words of the C interface, and what the reference answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plant2c.data.record import Integers, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import Clamp, Port, Program, Read, encode
from plant2c.fixed.proof import Range
from plant2c.progress import track


@dataclass(frozen=True)
class Answers:
    """One row for each scored sample."""

    y: Integers
    status: Integers


@dataclass(frozen=True)
class Vectors:
    title: str
    u: Integers
    y_measured: Integers
    schedule: Schedule

    def __len__(self) -> int:
        return len(self.u)

    @classmethod
    def of(cls, program: Program, record: Record, schedule: Schedule, title: str = "") -> Self:
        return cls(title, encode(program.inputs, record.u), encode(program.outputs, record.y), schedule)

    def first(self, rows: int) -> Self:
        schedule = Schedule(self.schedule.actions[:rows], self.schedule.scored[:rows])
        return replace(self, u=self.u[:rows], y_measured=self.y_measured[:rows], schedule=schedule)

    def answers(self, program: Program) -> Answers:
        """From the interpreter, for every row."""
        reference, outputs, statuses = Interpreter(program), [], []
        observe, rest, reset = map(int, (Action.OBSERVE, Action.REST, Action.RESET))
        for row, action in enumerate(track(self.schedule.actions.tolist(), f"Reference for {self.title}")):
            u, y_measured = self.u[row].tolist(), self.y_measured[row].tolist()
            if action & reset:
                reference.init()
            elif action & rest:
                reference.init_at(u, y_measured)
            y, status = reference.step(u, y_measured if action & observe else None)
            outputs += y
            statuses.append(status)
        return Answers(np.array(outputs).reshape(self.y_measured.shape), np.array(statuses))


def played(program: Program, record: Record, title: str, observing: bool = False) -> Vectors:
    """A record in free run, or observed throughout."""
    actions = Schedule.of(record, program.memory, 1 if observing else None).actions
    return Vectors.of(program, record, Schedule(actions, np.ones(len(record), dtype=bool)), title)


def random_walks(program: Program, rows: int, rng: np.random.Generator) -> Vectors:
    """Slow and fast walks that bounce a little beyond each signal's limits."""

    def walk(port: Port) -> Integers:
        margin = (port.high - port.low) / 20
        low, width = port.low - margin, port.high - port.low + 2 * margin
        pace = np.repeat(10 ** rng.uniform(-4, -1, rows // 200 + 1), 200)[:rows]
        position = (port.mean - low) / width + np.cumsum(pace * rng.uniform(-1, 1, rows))
        folded = np.abs((position + 1) % 2 - 1)
        return np.clip(np.round(low + width * folded), *Range.of_word(program.signal_bits)).astype(np.int64)

    columns = [walk(port) for port in (*program.inputs, *program.outputs)]
    return _with_random_calls(program, "random walks", columns, max(50, 2 * program.memory), rng)


def extreme_words(program: Program, rows: int, rng: np.random.Generator) -> Vectors:
    """The word's ends, both sides of every limit, and any other words, held for a few samples or many."""
    word = Range.of_word(program.signal_bits)
    edges: dict[Read, list[int]] = {}
    for op in program.nodes:
        if isinstance(op, Clamp) and isinstance(read := program.nodes[op.value], Read):
            edges[read] = [
                end for watch in (op.limits, op.familiar) if watch for end in (watch.low, watch.high)
            ]

    def column(read: Read) -> Integers:
        special = [
            *word,
            *word,
            *word,
            -1,
            0,
            *(edge + step for edge in edges.get(read, []) for step in (-1, 0, 1)),
        ]
        levels = np.where(rng.random(rows) < 0.8, rng.choice(special, rows), rng.integers(*word, rows))
        holds = rng.choice([1, 1, 1, 1, 1, 2, 3, 5, 30], rows)
        return np.clip(np.repeat(levels, holds)[:rows], *word)

    columns = [column(Read("u", channel)) for channel in range(len(program.inputs))]
    columns += [column(Read("y_measured", channel)) for channel in range(len(program.outputs))]
    return _with_random_calls(program, "extreme words", columns, 10, rng)


def _with_random_calls(
    program: Program, title: str, columns: Sequence[Integers], spell: int, rng: np.random.Generator
) -> Vectors:
    """Spells of free run and of observation, some of which begin with `init` or `init_at`."""
    words, rows = np.column_stack(columns), len(columns[0])
    spells = rows // spell + 1
    actions = np.repeat(np.resize([Action.STEP, Action.OBSERVE, Action.STEP], spells), spell)
    actions[::spell] |= rng.choice([0, 0, 0, 0, Action.REST, Action.RESET], spells)
    actions[0] = Action.RESET
    schedule = Schedule(actions[:rows].astype(np.uint8), np.ones(rows, dtype=bool))
    return Vectors(title, words[:, : len(program.inputs)], words[:, len(program.inputs) :], schedule)
