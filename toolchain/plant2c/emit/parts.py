"""What a script of calls can be played to: an export's model, or its controller."""

from dataclasses import dataclass

import numpy as np

from plant2c.control.program import Loop
from plant2c.data.record import Integers
from plant2c.fixed.program import Program
from plant2c.learning.program import Learning

AnyProgram = Program | Learning
Subject = Program | Learning | Loop


@dataclass(frozen=True)
class Part:
    """A subject as the C around it sees it.

    A row has its inputs and measured outputs, and is answered by `replies` words.
    """

    name: str
    subject: Subject

    @property
    def learns(self) -> bool:
        return isinstance(self.subject, Learning)

    @property
    def controls(self) -> bool:
        return isinstance(self.subject, Loop)

    @property
    def title(self) -> str:
        return "controller" if self.controls else "model"

    @property
    def header(self) -> str:
        return f"{self.name}{'_mpc' * self.controls}.h"

    @property
    def state(self) -> str:
        return f"{self.name}_{'mpc' if self.controls else 'state'}_t"

    @property
    def functions(self) -> list[str]:
        """The one that a cost is counted for comes first."""
        calls = (
            ["mpc_step", "mpc_init"]
            if self.controls
            else [*["learn"] * self.learns, "step", "observe", "init", "init_at"]
        )
        return [f"{self.name}_{call}" for call in calls]

    @property
    def inputs(self) -> int:
        return len(self.subject.inputs)

    @property
    def outputs(self) -> int:
        return len(self.subject.outputs)

    @property
    def replies(self) -> int:
        return len(self.subject.plant.inputs) if isinstance(self.subject, Loop) else self.outputs

    @property
    def word(self) -> str:
        return f"<i{self.subject.signal_bits // 8}"

    def packed(self, actions: np.ndarray, words: Integers) -> np.ndarray:
        """Rows as a board takes them."""
        rows = np.empty(len(actions), [("action", "u1"), ("words", self.word, (self.inputs + self.outputs,))])
        rows["action"], rows["words"] = actions, words
        return rows
