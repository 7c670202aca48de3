"""Comparing the imported step with onnxruntime on the original network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from plant2c.data.record import Floats
from plant2c.data.schedule import Action, Schedule
from plant2c.errors import CheckError, InputError
from plant2c.fit.lags import Factor
from plant2c.graph.simulate import Arrays, Simulator
from plant2c.interop.networks.file import first_line
from plant2c.interop.networks.layout import Layout
from plant2c.models.fitted import Fitted

_RUNS = 32
_OPEN_LENGTH = 512  # samples, where the file takes any number
_CHAINED_LENGTH = 64  # samples, where the file's state is handed from call to call

# onnxruntime computes in float32, with approximations of tanh and exp.
_SHARE_OF_DEVIATION = 1e-3
_SHARE_OF_SIZE = 1e-5


class _Original:
    def __init__(self, model: onnx.ModelProto, layout: Layout, features: Sequence[Factor]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        content = model.SerializeToString()
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._types = {
            each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            for each in model.graph.input
        }
        self._layout = layout
        self._features = features
        self._next_states = layout.next_states()
        self._window = max(port.length or _OPEN_LENGTH for port in layout.ports)
        self._stride = self._window if layout.streams else 1
        self._calls = max(_CHAINED_LENGTH // self._stride, 2) if self._next_states else 1

    @property
    def rows(self) -> int:
        """Of one run."""
        if self._layout.streams or self._next_states:
            return self._calls * self._stride
        return self._window + max(feature.lag for feature in self._features)

    def last_outputs(self, u: Floats, y: Floats) -> Floats:
        """`u` and `y` end with a run, and begin with a row for all the time before it."""
        layout = self._layout
        feeds: dict[str, Any] = {name: np.zeros(state.shape) for name, state in layout.states.items()}
        names = [output.name for output in self._session.get_outputs()]
        for calls_left in reversed(range(self._calls)):
            feeds |= self._signals(u, y, len(u) - 1 - calls_left * self._stride)
            typed = {name: np.asarray(values, self._types[name]) for name, values in feeds.items()}
            outputs = dict(zip(names, self._session.run(names, typed), strict=True))
            for state, elements in (self._next_states or {}).items():
                feeds[state] = np.reshape(
                    [outputs[name][index] for name, index in elements], feeds[state].shape
                )
        return np.array([outputs[name][index] for name, index in layout.results], dtype=float)

    def _signals(self, u: Floats, y: Floats, now: int) -> dict[str, Floats]:
        rows = np.arange(len(u))
        columns = np.column_stack(
            [(u if f.kind == "u" else y)[np.maximum(rows - f.lag, 0), f.channel] for f in self._features]
        )
        tensors = {}
        first = 0
        for port in self._layout.ports:
            lags, channels = port.layout(_OPEN_LENGTH)
            tensors[port.name] = columns[np.maximum(now - lags, 0), first + channels]
            first += port.channels
        return tensors


def difference(model: onnx.ModelProto, layout: Layout, features: Sequence[Factor], fitted: Fitted) -> float:
    """The largest, in deviations of an output. Raises CheckError if it is more than rounding explains."""
    simulator = Simulator(fitted.graph())
    u_means, y_means = simulator.graph.means
    stored = fitted.record().u.astype(np.float32).astype(float)
    ours = []
    theirs = []
    try:
        original = _Original(model, layout, features)
        actions = np.zeros(original.rows, np.uint8)
        actions[0] = Action.RESET
        schedule = Schedule(actions, np.ones(original.rows, dtype=bool))
        for start in np.linspace(0, len(stored), _RUNS, endpoint=False).astype(int):
            u = stored.take(start + np.arange(original.rows), axis=0, mode="wrap")
            y = simulator.run(Arrays(u, np.zeros((len(u), len(y_means)))), schedule, clamps=False).y
            ours.append(y[-1])
            theirs.append(original.last_outputs(np.vstack([u_means, u]), np.vstack([y_means, y])))
    except Exception as error:  # onnxruntime's errors share no other base
        raise InputError(
            f"onnxruntime cannot run it, so it cannot be checked: {first_line(error)}"
        ) from error

    errors = np.abs(np.array(ours) - theirs).max(axis=0)
    deviations = np.maximum(np.std(ours, axis=0), [signal.deviation for signal in fitted.outputs])
    allowed = _SHARE_OF_DEVIATION * deviations + _SHARE_OF_SIZE * np.abs(ours).max(axis=0)
    for signal, error_size, most in zip(fitted.outputs, errors, allowed, strict=True):
        if not error_size <= most:
            advice = (
                ". If it was trained on windows, give their length with --window" if layout.streams else ""
            )
            raise CheckError(
                f"as imported, {signal.name!r} differs from onnxruntime's by {error_size:.3g}, "
                f"so nothing was written{advice}"
            )
    return float((errors / deviations).max())
