"""Checking an export's ONNX files with onnx's checker and onnxruntime."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.emit.onnx_files import exported_graph
from plant2c.emit.vectors import Answers
from plant2c.errors import CheckError
from plant2c.graph.simulate import Simulator
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel
from plant2c.verification.check import Reference
from plant2c.verification.results import TargetResult, first_mismatch

_ROWS = 500  # onnxruntime is called once for each
_OBSERVED_ROWS = 16
_FREE_ROWS = 4  # after those; float32 cannot hold a slow plant through a long free run
_ROUNDING_MARGIN = 4  # one random trial only estimates what rounding the signals does
_ARITHMETIC_SHARE = 1e-5  # of an output's range: about a hundred float32 roundings
_LONGEST_MESSAGE = 300
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(int16)": np.int16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": bool,
}


@contextmanager
def _as_check() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no other base
        raise CheckError(f"it is not a valid model: {str(error).strip()[:_LONGEST_MESSAGE]}") from error


class Session:
    def __init__(self, model: bytes) -> None:
        import onnx
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        with _as_check():
            onnx.checker.check_model(model, full_check=True)
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            self._types = {given.name: _TYPES[given.type] for given in self._session.get_inputs()}
            self._initial = json.loads(self._session.get_modelmeta().custom_metadata_map["initial_state"])

    def play(self, u: NDArray[Any], y_measured: NDArray[Any], observes: NDArray[Any]) -> NDArray[Any]:
        """From the initial state."""
        state = [self._initial]
        outputs = []
        with _as_check():
            for row in (slice(k, k + 1) for k in range(len(u))):
                given = {
                    "u": u[row],
                    "state": state,
                    "y_measured": y_measured[row],
                    "use_measured": observes[row],
                }
                y, state = self._session.run(
                    ["y", "next_state"],
                    {name: np.asarray(given[name], kind) for name, kind in self._types.items()},
                )
                outputs.append(y.reshape(y_measured.shape[1]))
        return np.array(outputs)


def check_onnx(
    part: AnyModel,
    reference: Reference,
    fitted: Fitted,
    tolerance: Sequence[float],
    floating: bytes | None = None,
    integer: bytes | None = None,
) -> tuple[TargetResult, ...]:
    results = []
    for target, model in (("float ONNX", floating), ("integer ONNX", integer)):
        if model is not None:
            result = TargetResult(
                target, False, f"onnxruntime {version('onnxruntime')}", 0, None, exact=model is integer
            )
            try:
                found = (
                    _integer(Session(model), part, reference, fitted.record())
                    if result.exact
                    else _float(Session(model), part, fitted, tolerance)
                )
            except CheckError as error:
                found = {"fault": str(error)}
            results.append(msgspec.structs.replace(result, **found))
    return tuple(results)


def _from_init(actions: NDArray[np.uint8]) -> Schedule:
    """ONNX has no `init_at`."""
    plain = actions & np.uint8(Action.OBSERVE)
    plain[0] |= np.uint8(Action.RESET)
    return Schedule(plain, np.ones(len(plain), dtype=bool))


def _integer(session: Session, part: AnyModel, reference: Reference, excerpt: Record) -> dict[str, Any]:
    matched = 0
    for whole in part.standard_vectors(excerpt):
        vectors = whole.first(part.memory + _ROWS)
        vectors = replace(vectors, schedule=_from_init(vectors.schedule.actions))
        expected = reference.answers(vectors)
        y = session.play(vectors.u, vectors.y_measured, vectors.schedule.actions & Action.OBSERVE)
        if mismatch := first_mismatch(part, vectors, Answers(y, expected.status), expected):
            fault = str(mismatch).replace("the C gives", "the file gives")
            return {"matched": matched + mismatch.sample, "fault": fault, "mismatch": mismatch}
        matched += len(vectors)
    return {"matched": matched}


def _float(session: Session, part: AnyModel, fitted: Fitted, tolerance: Sequence[float]) -> dict[str, Any]:
    record = fitted.record().part((0, part.memory + _ROWS))
    observes = np.arange(len(record)) % (_OBSERVED_ROWS + _FREE_ROWS) < _OBSERVED_ROWS
    schedule = _from_init(observes.astype(np.uint8))
    simulator = Simulator(exported_graph(fitted, part))
    expected = simulator.run(record, schedule).y
    errors = rmse(session.play(record.u, record.y, observes), expected)

    # The signals' own rounding to float32 is no fault of the file's.
    rng = np.random.default_rng(0)
    rounded = replace(record, u=_jittered(record.u, rng), y=_jittered(record.y, rng))
    rounding = rmse(simulator.run(rounded, schedule).y, expected)
    for signal, error, allowed in zip(
        fitted.outputs, errors, _ROUNDING_MARGIN * rounding + tolerance, strict=True
    ):
        limit = allowed + 2 * signal.float32_step + _ARITHMETIC_SHARE * signal.training.width
        if not error <= limit:
            raise CheckError(
                f"{signal.name!r} differs from the float model by {error:.3g}, and {limit:.3g} is allowed"
            )
    return {"matched": len(record)}


def _jittered(values: Floats, rng: np.random.Generator) -> Floats:
    """Moved by as much as rounding to float32 could move them."""
    return values + rng.uniform(-0.5, 0.5, values.shape) * np.spacing(values.astype(np.float32))
