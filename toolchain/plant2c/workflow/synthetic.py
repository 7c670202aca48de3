"""Signals from a model itself, to stand in for measurements."""

from dataclasses import replace

import msgspec
import numpy as np

from plant2c.data.excitation import random_steps
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.graph.simulate import Simulator
from plant2c.models.fitted import Excerpt, Fitted

_ROWS = 2048  # enough for the test vectors and the report's plots
_HOLD = 50  # samples at each level, in which most models come near to rest


def own_response(fitted: Fitted, record: Record) -> Floats:
    """The model's free run over the record's inputs. No measured output is read."""
    return Simulator(fitted.graph()).run(record, Schedule.of(record, 0)).y


def without_data(fitted: Fitted) -> Fitted:
    """The model with its own answer to random steps in place of the excerpt."""
    rows = _ROWS + fitted.form.memory
    u = random_steps([signal.training for signal in fitted.inputs], rows, _HOLD, np.random.default_rng(0))
    excerpt = fitted.record()
    no_y = np.zeros((rows, len(fitted.outputs)))
    record = Record(u, no_y, np.array([0]), excerpt.input_names, excerpt.output_names)
    record = replace(record, y=own_response(fitted, record))
    return msgspec.structs.replace(fitted, excerpt=Excerpt.of(record, synthetic=True))
