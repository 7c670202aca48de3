"""Test vectors: scripts of calls in the words of the C interface, and what the reference answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plant2c.control.program import Loop
from plant2c.control.twin import ControlTwin
from plant2c.data.record import Integers, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.emit.parts import Subject
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import Clamp, Port, Read, encode
from plant2c.fixed.proof import Range
from plant2c.learning.program import FloatEncoding, FloatPort, Learning
from plant2c.learning.twin import Twin
from plant2c.progress import track

_REFERENCE_OPERATIONS = 1_000_000  # for each set of vectors: under a second in the interpreter


@dataclass(frozen=True)
class Answers:
    """One row for each scored sample."""

    y: Integers
    status: Integers
    saved: bytes = b""
    """A learner's state at the end."""


@dataclass(frozen=True)
class Vectors:
    title: str
    u: Integers
    y_measured: Integers
    schedule: Schedule

    def __len__(self) -> int:
        return len(self.u)

    @classmethod
    def of(cls, program: Subject, record: Record, schedule: Schedule, title: str = "") -> Self:
        return cls(title, encode(program.inputs, record.u), encode(program.outputs, record.y), schedule)

    def first(self, rows: int) -> Self:
        schedule = Schedule(self.schedule.actions[:rows], self.schedule.scored[:rows])
        return replace(self, u=self.u[:rows], y_measured=self.y_measured[:rows], schedule=schedule)

    def answers(self, program: Subject) -> Answers:
        """From the interpreter, for every row."""
        if isinstance(program, Learning):
            return self._twin_answers(program)
        if isinstance(program, Loop):
            return self._controller_answers(program)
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

    def _controller_answers(self, loop: Loop) -> Answers:
        twin, inputs, replies = ControlTwin(loop), len(loop.plant.inputs), []
        for row, action in enumerate(track(self.schedule.actions.tolist(), f"Twin for {self.title}")):
            given, y = self.u[row].tolist(), self.y_measured[row].tolist()
            if action & (Action.REST | Action.RESET):
                twin.init(given[:inputs], y)
            replies.append(twin.step(y, given[inputs:], given[:inputs]))
        return Answers(*map(np.array, zip(*replies, strict=True)))  # type: ignore[arg-type]

    def _twin_answers(self, program: Learning) -> Answers:
        twin, encoding, statuses = Twin(program), FloatEncoding(), []
        u, y_measured = (words.astype(np.int32).view(np.float32) for words in (self.u, self.y_measured))
        y = np.empty(y_measured.shape)
        for row, action in enumerate(
            map(Action, track(self.schedule.actions.tolist(), f"Twin for {self.title}"))
        ):
            if Action.RESET in action:
                twin.init()
            elif Action.REST in action:
                twin.init_at(u[row], y_measured[row])
            y[row], status = twin.advance(
                u[row], y_measured[row] if Action.OBSERVE in action else None, Action.LEARN in action
            )
            statuses.append(status)
        return Answers(encoding.encode(y), np.array(statuses), twin.save())


def standard_vectors(program: Subject, excerpt: Record) -> list[Vectors]:
    """The same every time."""
    if isinstance(program, Loop):
        excerpt = with_setpoints(excerpt)
    fewest = min(max(500_000 // program.size, 20), 500)
    rows = min(max(_REFERENCE_OPERATIONS // program.size, fewest), 8000) + program.memory
    rng = np.random.default_rng(0)
    return [
        played(program, excerpt, "stored data in free run").first(rows),
        played(program, excerpt, "observed stored data", observing=True).first(rows // 2 + program.memory),
        random_walks(program, rows, rng),
        extreme_words(program, rows, rng),
    ]


def with_setpoints(record: Record) -> Record:
    """For a controller. The set points are the outputs of a while later."""
    return replace(record, u=np.hstack([record.u, np.roll(record.y, -10, axis=0)]))


def played(program: Subject, record: Record, title: str, observing: bool = False) -> Vectors:
    """A record in free run, or observed throughout; a learner then learns."""
    actions = Schedule.of(record, program.memory, 1 if observing else None).actions
    actions |= np.uint8(Action.LEARN * (observing and isinstance(program, Learning)))
    return Vectors.of(program, record, Schedule(actions, np.ones(len(record), dtype=bool)), title)


def random_walks(program: Subject, rows: int, rng: np.random.Generator) -> Vectors:
    """Slow and fast walks that bounce a little beyond each signal's limits."""

    def walk(port: Port | FloatPort) -> Integers:
        span = port.limits.widened(1.1)
        pace = np.repeat(10 ** rng.uniform(-4, -1, rows // 200 + 1), 200)[:rows]
        position = 0.5 + np.cumsum(pace * rng.uniform(-1, 1, rows))
        return port.encoding.encode(span.low + span.width * np.abs((position + 1) % 2 - 1))

    columns = [*map(walk, program.inputs), *map(walk, program.outputs)]
    return _with_random_calls(program, "random walks", columns, max(50, 2 * program.memory), rng)


def extreme_words(program: Subject, rows: int, rng: np.random.Generator) -> Vectors:
    """The word's ends, both sides of every limit, and any other words, held for a few samples or many."""
    if isinstance(program, Learning):
        columns = [_extreme_floats(port, rows, rng) for port in (*program.inputs, *program.outputs)]
        return _with_random_calls(program, "extreme words", columns, 10 + 4 * program.memory, rng)
    word = Range.of_word(program.signal_bits)
    edges: dict[Read, list[int]] = {}
    nodes = (program.plant if isinstance(program, Loop) else program).nodes
    for op in nodes:
        if isinstance(op, Clamp) and isinstance(read := nodes[op.value], Read):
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


def _extreme_floats(port: FloatPort, rows: int, rng: np.random.Generator) -> Integers:
    """Mostly anywhere within the limits, so that there is something to learn between the wild values."""
    ends = port.encoding.encode(
        np.array([end for span in (port.limits, port.familiar) for end in (span.low, span.high)])
    )
    wild = port.encoding.encode(np.array([np.nan, np.inf, -np.inf, 3e38, -1e20, 1e-42, -0.0]))
    special = np.concatenate([ends - 1, ends, ends + 1, wild]).clip(-(2**31), 2**31 - 1)
    usual = port.encoding.encode(rng.uniform(port.limits.low, port.limits.high, rows))
    return np.where(rng.random(rows) < 0.05, rng.choice(special, rows), usual)


def _with_random_calls(
    program: Subject, title: str, columns: Sequence[Integers], spell: int, rng: np.random.Generator
) -> Vectors:
    """Spells of free run and of observation, some of which begin with `init` or `init_at`."""
    words, rows = np.column_stack(columns), len(columns[0])
    spells = rows // spell + 1
    third = Action.OBSERVE | Action.LEARN if isinstance(program, Learning) else Action.STEP
    actions = np.repeat(np.resize([third, Action.OBSERVE, third, Action.STEP], spells), spell)
    actions[::spell] |= rng.choice([0, 0, 0, 0, Action.REST, Action.RESET], spells)
    actions[0] = Action.RESET
    schedule = Schedule(actions[:rows].astype(np.uint8), np.ones(rows, dtype=bool))
    return Vectors(title, words[:, : len(program.inputs)], words[:, len(program.inputs) :], schedule)
