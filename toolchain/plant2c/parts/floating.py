"""What the models whose signals are floats in their own units have in common."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from plant2c.data.schedule import Action
from plant2c.emit.vectors import Answers, Vectors, extreme_floats
from plant2c.learning.program import FloatEncoding, FloatPort
from plant2c.learning.rules import Singles
from plant2c.parts.base import Configuration, ModelPart
from plant2c.progress import track

Advance = Callable[[Singles, Singles | None, Action], tuple[ArrayLike, int]]
"""From a row's inputs, its measurements if it observes, and its action, to the outputs and the status."""


class FloatReference(Protocol):
    def init(self) -> None: ...

    def init_at(self, u: Singles, y: Singles, /) -> None: ...


def float_answers(vectors: Vectors, reference: FloatReference, advance: Advance) -> Answers:
    """Play every row to a reference that computes in float32."""
    u = vectors.u.astype(np.int32).view(np.float32)
    y_measured = vectors.y_measured.astype(np.int32).view(np.float32)
    y = np.empty(y_measured.shape)
    statuses = []
    actions = [Action(action) for action in vectors.schedule.actions.tolist()]
    for row, action in enumerate(track(actions, f"Reference for {vectors.title}")):
        if Action.RESET in action:
            reference.init()
        elif Action.REST in action:
            reference.init_at(u[row], y_measured[row])
        measured = y_measured[row] if Action.OBSERVE in action else None
        y[row], status = advance(u[row], measured, action)
        statuses.append(status)
    return Answers(FloatEncoding().encode(y), np.array(statuses))


class FloatModelPart(ModelPart[Configuration]):
    """Its ports are `FloatPort`s, and a word of its vectors holds the bits of a float."""

    NUMBERS = "float32"

    @property
    def signal_type(self) -> str:
        return "float"

    def shown(self, word: int) -> float:
        return float(FloatEncoding().decode(word))

    def port_facts(self, letter: str, channel: int, port: FloatPort) -> dict[str, float]:
        prefix = f"{self.name}_{letter}{channel}".upper()
        encoded = f"{self.name}_encode_{letter}({channel}u, 1.5)"
        return {
            f"{prefix}_MIN": port.limits.low,
            f"{prefix}_MAX": port.limits.high,
            f"{self.name}_decode_{letter}({channel}u, {encoded})": 1.5,
            f"{self.name}_encode_{letter}_int({channel}u, -100000)": -100000,
            f"{self.name.upper()}_MISSING != {self.name.upper()}_MISSING": 1,  # true of NaN alone
        }

    def extreme_words(self, rows: int, rng: np.random.Generator) -> Vectors:
        return extreme_floats(self.program, rows, rng, self.LEARNS)
