"""A frozen model in integers. Its reference is the interpreter of the integer graph."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.schedule import Action
from plant2c.emit.counts import telling_values
from plant2c.emit.onnx_files import exported_graph, onnx_models, onnx_names
from plant2c.emit.source import source_files
from plant2c.emit.text import int32_literal
from plant2c.emit.vectors import Answers, Vectors, extreme_integers
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import Port, Program
from plant2c.fixed.proof import prove
from plant2c.jacobians.lower import jacobians_of
from plant2c.jacobians.program import Jacobians
from plant2c.models.fitted import Fitted
from plant2c.parts.base import ModelPart
from plant2c.progress import track
from plant2c.targets.cores import Core

# In counts of a word: ties, both signs, and far beyond any word.
_ENCODED_COUNTS = (-1.75, -1.5, -0.25, 0.5, 2.25, -(2.0**40), 2.0**40)


class IntegerModel(ModelPart[Program]):
    KIND = "model"
    DOCUMENT = Program
    NUMBERS = "integer"
    PROVED = "no overflow, for any input words"

    program: Program

    @property
    def scaled_ports(self) -> Sequence[Port]:
        return (*self.program.inputs, *self.program.outputs)

    def prove(self) -> None:
        prove(self.program)

    def sources(self, core: Core, description: Sequence[str] = ()) -> dict[str, str]:
        return source_files(self.program, self.name, core, description)

    def onnx_files(self, fitted: Fitted) -> dict[str, bytes]:
        for signal in (*fitted.inputs, *fitted.outputs):
            signal.require_float32(f"{self.name}.onnx")
        return dict(zip(onnx_names(self.name), onnx_models(fitted, self.program, self.name), strict=True))

    def jacobians(self, fitted: Fitted) -> Jacobians:
        return jacobians_of(exported_graph(fitted, self.program), self.program)

    def port_facts(self, letter: str, channel: int, port: Port) -> dict[str, float]:
        prefix = f"{self.name}_{letter}{channel}".upper()
        encoding = port.encoding
        facts = {
            f"{prefix}_OFFSET": encoding.offset,
            f"{prefix}_SCALE": encoding.scale,
            f"{prefix}_FRACTION_BITS": -encoding.exponent,
            f"{prefix}_MIN": port.low,
            f"{prefix}_MAX": port.high,
            f"{self.name}_decode_{letter}({channel}u, {port.high})": float(encoding.decode(port.high)),
        }
        for counts in (port.low, port.high, *_ENCODED_COUNTS):
            value = encoding.offset + counts * encoding.scale
            facts[f"{self.name}_encode_{letter}({channel}u, {value!r})"] = int(encoding.encode(value))
        for whole in telling_values(encoding):
            call = f"{self.name}_encode_{letter}_int({channel}u, {int32_literal(whole)})"
            facts[call] = encoding.encode_whole(whole)
        missing = missing_word(encoding.bits)
        facts[f"{self.name.upper()}_MISSING"] = missing
        facts[f"{self.name}_encode_{letter}({channel}u, (double){self.name.upper()}_NAN)"] = missing
        return facts

    def answers(self, vectors: Vectors) -> Answers:
        reference = Interpreter(self.program)
        outputs = []
        statuses = []
        # Plain integers, since flags are slow to test in a loop this tight.
        observe, rest, reset = map(int, (Action.OBSERVE, Action.REST, Action.RESET))
        for action, u, y_measured in track(vectors.rows(), f"Reference for {vectors.title}"):
            if action & reset:
                reference.init()
            elif action & rest:
                reference.init_at(u, y_measured)
            y, status = reference.step(u, y_measured if action & observe else None)
            outputs += y
            statuses.append(status)
        return Answers(np.array(outputs).reshape(vectors.y_measured.shape), np.array(statuses))

    def extreme_words(self, rows: int, rng: np.random.Generator) -> Vectors:
        return extreme_integers(self, self.program, rows, rng)
