"""A model that goes on learning, in float32. Its reference is the twin of runtime_c/p2c_learn.h."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.schedule import Action
from plant2c.emit.learner_source import learner_files
from plant2c.emit.vectors import Answers, Vectors
from plant2c.learning.program import FloatEncoding, Learning
from plant2c.learning.twin import Twin
from plant2c.parts.base import OBSERVED
from plant2c.parts.floating import FloatModelPart
from plant2c.progress import track
from plant2c.targets.cores import Core

_SAVED_FRAME_BYTES = 16  # what runtime_c/p2c_store.h puts around the state
_PROFILED_ROWS = 100  # enough for the learner to start adapting


class LearningModel(FloatModelPart[Learning]):
    KIND = "learner"
    DOCUMENT = Learning
    LEARNS = True
    TYPICAL = OBSERVED

    program: Learning

    @property
    def calls(self) -> Sequence[str]:
        return ("learn", *super().calls)

    def call_for(self, action: Action) -> str:
        return "learn" if Action.LEARN in action else super().call_for(action)

    @property
    def saved_size(self) -> int:
        return self.program.state_type.itemsize + _SAVED_FRAME_BYTES

    @property
    def profiled_rows(self) -> int:
        return _PROFILED_ROWS

    def sources(self, core: Core, description: Sequence[str] = ()) -> dict[str, str]:
        return learner_files(self.program, self.name, description)

    def answers(self, vectors: Vectors) -> Answers:
        twin = Twin(self.program)
        u = vectors.u.astype(np.int32).view(np.float32)
        y_measured = vectors.y_measured.astype(np.int32).view(np.float32)
        y = np.empty(y_measured.shape)
        statuses = []
        actions = [Action(action) for action in vectors.schedule.actions.tolist()]
        for row, action in enumerate(track(actions, f"Twin for {vectors.title}")):
            if Action.RESET in action:
                twin.init()
            elif Action.REST in action:
                twin.init_at(u[row], y_measured[row])
            measured = y_measured[row] if Action.OBSERVE in action else None
            y[row], status = twin.advance(u[row], measured, Action.LEARN in action)
            statuses.append(status)
        return Answers(FloatEncoding().encode(y), np.array(statuses), twin.save())
