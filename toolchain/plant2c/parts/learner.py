"""A model that goes on learning, in float32. Its reference is the twin of runtime_c/p2c_learn.h."""

from collections.abc import Sequence

from plant2c.data.schedule import Action
from plant2c.emit.learner_source import learner_files
from plant2c.emit.vectors import Answers, Vectors
from plant2c.learning.program import Learning
from plant2c.learning.twin import Twin
from plant2c.parts.base import OBSERVED
from plant2c.parts.floating import FloatModelPart, float_answers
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
        answers = float_answers(
            vectors, twin, lambda u, measured, action: twin.advance(u, measured, Action.LEARN in action)
        )
        return Answers(answers.y, answers.status, twin.save())
