"""What the models whose signals are floats in their own units have in common."""

import numpy as np

from plant2c.emit.vectors import Vectors, extreme_floats
from plant2c.learning.program import FloatEncoding, FloatPort
from plant2c.parts.base import Configuration, ModelPart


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
