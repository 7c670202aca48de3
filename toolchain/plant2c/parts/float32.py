"""A frozen model in float32. Its reference is the interpreter of the float32 graph."""

from collections.abc import Sequence

from plant2c.emit.floats.source import float_files
from plant2c.emit.onnx_files import exported_graph, float_onnx, onnx_names
from plant2c.emit.vectors import Answers, Vectors
from plant2c.floating.interpreter import Interpreter
from plant2c.floating.program import FloatProgram
from plant2c.jacobians.lower import jacobians_of
from plant2c.jacobians.program import Jacobians
from plant2c.models.fitted import Fitted
from plant2c.parts.floating import FloatModelPart, float_answers
from plant2c.targets.cores import Core


class Float32Model(FloatModelPart[FloatProgram]):
    KIND = "float32 model"
    DOCUMENT = FloatProgram

    program: FloatProgram

    def sources(self, core: Core, description: Sequence[str] = ()) -> dict[str, str]:
        return float_files(self.program, self.name, description)

    def onnx_files(self, fitted: Fitted) -> dict[str, bytes]:
        float_name, _ = onnx_names(self.name)
        return {float_name: float_onnx(fitted, self.program, self.name)}

    def jacobians(self, fitted: Fitted) -> Jacobians:
        return jacobians_of(exported_graph(fitted, self.program))

    def answers(self, vectors: Vectors) -> Answers:
        reference = Interpreter(self.program)
        return float_answers(vectors, reference, lambda u, measured, _: reference.step(u, measured))
