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
from plant2c.data.record import Record
from plant2c.data.schedule import Action, Schedule
from plant2c.emit.onnx_files import exported_graph
from plant2c.emit.vectors import Answers
from plant2c.errors import CheckError
from plant2c.graph.simulate import Simulator
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel
from plant2c.verification.check import Reference
from plant2c.verification.results import TargetResult, first_mismatch

_ROWS = 500
_FREE_SPELL = 4  # samples; float32 cannot hold a slow plant through a long free run
_TYPES = {"float": np.float32, "int16": np.int16, "int32": np.int32, "int64": np.int64, "bool": bool}


@contextmanager
def _as_check() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no other base
        raise CheckError(f"it is not a valid model: {str(error).strip()[:300]}") from error


class Session:
    def __init__(self, model: bytes) -> None:
        import onnx
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        with _as_check():
            onnx.checker.check_model(model, full_check=True)
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            self._types = {given.name: _TYPES[given.type[7:-1]] for given in self._session.get_inputs()}
            self._initial = json.loads(self._session.get_modelmeta().custom_metadata_map["initial_state"])

    def play(self, u: NDArray[Any], y_measured: NDArray[Any], observes: NDArray[Any]) -> NDArray[Any]:
        """From the initial state."""
        state, outputs = [self._initial], []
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
    schedule = _from_init((np.arange(len(record)) % (5 * _FREE_SPELL) < 4 * _FREE_SPELL).astype(np.uint8))
    simulator, rng = Simulator(exported_graph(fitted, part)), np.random.default_rng(0)
    expected = simulator.run(record, schedule).y
    # The signals' own rounding to float32 is no fault of the file's.
    u, y = (
        x + rng.uniform(-0.5, 0.5, x.shape) * np.spacing(x.astype(np.float32)) for x in (record.u, record.y)
    )
    rounding = rmse(simulator.run(replace(record, u=u, y=y), schedule).y, expected)
    errors = rmse(session.play(record.u, record.y, schedule.actions & 1), expected)
    for signal, error, allowed in zip(fitted.outputs, errors, 4 * rounding + tolerance, strict=True):
        if not error <= (limit := allowed + 2 * signal.float32_step + 1e-5 * signal.training.width):
            raise CheckError(
                f"{signal.name!r} differs from the float model by {error:.3g}, and {limit:.3g} is allowed"
            )
    return {"matched": len(record)}
