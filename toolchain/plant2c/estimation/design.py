"""From a model's graph and a record to the design of its estimator. It needs no settings."""

from dataclasses import replace

import numpy as np

from plant2c.data.record import MAX_CHANNELS, Floats, Record
from plant2c.errors import InputError
from plant2c.estimation.calibration import Calibration, calibrate
from plant2c.estimation.gains import scheduled
from plant2c.estimation.survey import Survey
from plant2c.estimation.tuning import Tuning, tune
from plant2c.graph.ops import Graph
from plant2c.graph.rewriting import frozen
from plant2c.transforms.estimator import FLAGS, GROUPS
from plant2c.transforms.plant import Plant

MOST_STATES = 32
MOST_OUTPUTS = (MAX_CHANNELS - len(FLAGS)) // len(GROUPS)
FEWEST_ROWS = 40

_LEAST_ERROR = 1e-3  # of an output's deviation: a few counts of a 16-bit word
_UNKNOWN_ERROR = 1e-2  # for a model that was never compared with a log


def refusal(graph: Graph, record: Record) -> str | None:
    """Why the model can have no estimator."""
    outputs = len(graph.outputs)
    if outputs > MOST_OUTPUTS or len(graph.inputs) + 2 * outputs > MAX_CHANNELS:
        return (
            f"an estimator takes up to {MOST_OUTPUTS} outputs, and {MAX_CHANNELS} signals with each output "
            "counted twice"
        )
    if (states := len(Plant(graph).slots)) > MOST_STATES:
        return f"an estimator corrects up to {MOST_STATES} states, and this model has {states}"
    if record.lengths.max() < FEWEST_ROWS:
        return (
            f"an estimator is tuned on an unbroken stretch of at least {FEWEST_ROWS} rows, "
            f"and the longest has {record.lengths.max()}"
        )
    return None


def usable_errors(graph: Graph, errors: Floats) -> Floats:
    """A model with no error would make an estimator that believes no real sensor."""
    deviations = np.array([signal.deviation for signal in graph.outputs])
    return np.where(errors > 0, np.maximum(errors, _LEAST_ERROR * deviations), _UNKNOWN_ERROR * deviations)


def with_noise(record: Record, errors: Floats) -> Record:
    """For a synthetic record, which has no residuals to tune from."""
    return replace(record, y=record.y + np.random.default_rng(0).normal(0, errors, record.y.shape))


def tuned(graph: Graph, record: Record, errors: Floats) -> Tuning:
    """`errors` are the model's in free run, on held-out data."""
    graph = frozen(graph)
    if reason := refusal(graph, record):
        raise InputError(reason)
    sensors = tuple(channel for channel, signal in enumerate(graph.outputs) if not signal.unmeasured)
    return tune(Survey.of(graph, record, errors), record, sensors, errors)


def designed(graph: Graph, record: Record, errors: Floats, extended: bool) -> Calibration:
    """An extended Kalman filter, or else one with scheduled gains."""
    tuning = tuned(graph, record, errors)
    return calibrate(tuning.design if extended else scheduled(tuning, record), tuning, record, errors)
