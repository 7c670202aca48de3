"""A frozen model in float32. Its reference is the interpreter of the float32 graph."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.schedule import Action
from plant2c.emit.floats.source import float_files
from plant2c.emit.onnx_files import exported_graph, float_onnx, onnx_names
from plant2c.emit.vectors import Answers, Vectors
from plant2c.floating.interpreter import Interpreter
from plant2c.floating.program import FloatProgram
from plant2c.jacobians.lower import jacobians_of
from plant2c.jacobians.program import Jacobians
from plant2c.learning.program import FloatEncoding
from plant2c.models.fitted import Fitted
from plant2c.parts.floating import FloatModelPart
from plant2c.progress import track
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
            y[row], status = reference.step(u[row], y_measured[row] if Action.OBSERVE in action else None)
            statuses.append(status)
        return Answers(FloatEncoding().encode(y), np.array(statuses))
