"""The Python twin of runtime_c/p2c_learn.h. It shares no code with the C, and gives the same bits."""

import struct
import zlib
from typing import Any

import numpy as np

from plant2c.errors import InputError
from plant2c.graph.ops import Status
from plant2c.learning.program import Learning
from plant2c.learning.rules import F, RuleBase, Singles, View, total

_HEADER = struct.Struct("<4sII")
_MAGIC, _VERSION = b"P2CS", 1
_UNSOUND = int(Status.INPUT_CLAMPED | Status.MEASUREMENT_CLAMPED)


class _Signals:
    """The inputs, or the outputs."""

    def __init__(self, ports: Any) -> None:
        table = [
            (
                p.origin,
                p.deviation,
                p.inverse_deviation,
                p.limits.low,
                p.limits.high,
                p.familiar.low,
                p.familiar.high,
            )
            for p in ports
        ]
        columns = np.array(table, dtype=F).reshape(-1, 7).T.copy()
        self._origin, self._deviation, self._inverse, self.low, self.high, *self._familiar = columns
        self._ends = self.standard(self.low), self.standard(self.high)

    def standard(self, values: Singles) -> Singles:
        return (np.minimum(np.maximum(values, self.low), self.high) - self._origin) * self._inverse

    def value(self, standard: Singles) -> Singles:
        return self._origin + standard * self._deviation

    def held(self, standard: Singles) -> Singles:
        return np.where(
            np.isfinite(standard), np.minimum(np.maximum(standard, self._ends[0]), self._ends[1]), F(0)
        )

    def are_within(self, values: Singles) -> Any:
        return (values >= self.low) & (values <= self.high)

    def flags(self, values: Singles, outside: int, clamped: int) -> int:
        if ((values >= self._familiar[0]) & (values <= self._familiar[1])).all():
            return 0
        return int(outside) | (0 if self.are_within(values).all() else int(clamped))


class Twin:
    """Has the calls of the C interface."""

    def __init__(self, program: Learning) -> None:
        self.program, self.state = program, np.zeros((), program.state_type)
        self._rules = RuleBase(program, self.state)
        self._inputs, self._outputs = _Signals(program.inputs), _Signals(program.outputs)
        inputs, outputs = len(program.inputs), len(program.outputs)
        self._u, self._y, self._own = (
            slice(inputs),
            slice(inputs, inputs + outputs),
            slice(inputs + outputs, inputs + 2 * outputs),
        )
        self._measured, self._simulated = self.state["measured"], self.state["simulated"]
        self._calm = np.array(program.calm, dtype=F)
        self.init()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its arrays are views of one state, which a plain copy would part."""
        return Twin, (self.program,), self.save()

    def __setstate__(self, block: bytes) -> None:
        self.restore(block)

    def init(self) -> None:
        self.init_at(*([port.rest for port in side] for side in (self.program.inputs, self.program.outputs)))

    def init_at(self, u: Any, y: Any) -> None:
        program, state = self.program, self.state
        state[...] = np.zeros((), state.dtype)
        state["rules"] = len(program.rules)
        for slot, rule in zip(state["rule"], program.rules, strict=False):
            slot["centre"][: program.premises], slot["inverse_width"][: program.premises] = (
                rule.centre,
                rule.inverse_width,
            )
            slot["count"], slot["parameters"], slot["covariance"] = (
                rule.count,
                rule.parameters,
                rule.covariance,
            )
        for name in ("half_width", "mean_square", "simulated_square"):
            state[name] = getattr(program, name)
        self.rest(u, y)

    def rest(self, u: Any, y: Any) -> None:
        """Fill the history, and keep what was learnt."""
        sides = (self._inputs, np.array(u, dtype=F)), (self._outputs, np.array(y, dtype=F))
        inputs, outputs = (
            np.where(np.isfinite(values), side.standard(values), F(0)) for side, values in sides
        )
        self._measured[:] = self._simulated[:] = np.tile(
            np.concatenate([inputs, outputs, outputs]), self.program.memory + 1
        )
        self.state["unsettled"] = self.program.memory

    def advance(self, u: Any, y_measured: Any = None, learn: bool = False) -> tuple[Singles, int]:
        """y(k) and the status: of `step`, of `observe`, or of `learn`."""
        with np.errstate(all="ignore"):
            return self._advance(
                np.asarray(u, dtype=F), None if y_measured is None else np.asarray(y_measured, dtype=F), learn
            )

    def _advance(self, u: Singles, y: Singles | None, learn: bool) -> tuple[Singles, int]:
        state, outputs, measured, simulated = self.state, self._outputs, self._measured, self._simulated
        status = self._inputs.flags(u, Status.INPUT_OUTSIDE_TRAINING, Status.INPUT_CLAMPED)
        measured[self._u] = simulated[self._u] = np.where(
            np.isfinite(u), self._inputs.standard(u), measured[self._u]
        )
        view = self._rules.evaluate(measured)

        fed = own = outputs.held(view.y)
        predicted = np.minimum(np.maximum(outputs.value(own), outputs.low), outputs.high)
        status |= outputs.flags(predicted, Status.OUTPUT_OUTSIDE_TRAINING, 0)
        status |= 0 if (own == view.y).all() else int(Status.OUTPUT_SATURATED)
        reach = view.doubt + state["half_width"]
        reach = np.where(np.isfinite(reach), reach, F(0))
        state["interval"] = outputs.value(own - reach), outputs.value(own + reach)
        if y is not None:
            status |= outputs.flags(y, Status.OUTPUT_OUTSIDE_TRAINING, Status.MEASUREMENT_CLAMPED)
            is_sound = outputs.are_within(y)
            fed = np.where(is_sound if learn else np.isfinite(y), outputs.standard(y), own)
            for channel in np.flatnonzero(is_sound):
                self._widen_or_narrow(channel, fed[channel], own[channel], view.doubt[channel])
        measured[self._y] = simulated[self._y] = fed
        measured[self._own] = simulated[self._own] = own

        if y is None or status & _UNSOUND:
            status |= int(Status.SAMPLE_REJECTED) if learn else 0
            state["unsettled"] = self.program.memory
        elif state["unsettled"]:
            state["unsettled"] -= 1
        elif learn:
            status |= self._learn(view, fed)
        for history in (measured, simulated)[: 1 + self.program.tuning.instruments]:
            history[self._own.stop :] = history[: len(history) - self._own.stop]
        return predicted, status

    def _widen_or_narrow(self, channel: Any, y: Any, centre: Any, doubt: Any) -> None:
        settings, state, tested = self.program.tuning.interval, self.state, y
        half, filtered, pole = state["half_width"][channel], state["filtered"][channel], F(settings.filter)
        for section in range(4 if pole else 0):
            tested = filtered[section] = pole * filtered[section] + (F(1) - pole) * tested
        is_miss = abs(tested - centre) > doubt + half
        if settings.window:
            recent = state["recent"][channel]
            recent[:] = [y - centre, *recent[:-1]]
            summed = total(np.append(recent[:1], recent[:0:-1]))
            rise = F(settings.proportional) * abs(y - centre) + F(settings.integral) * abs(summed)
            half = half + rise if is_miss else F(settings.shrink) * half
        else:
            half *= F(1) + F(0.1) * (F(is_miss) - F(settings.miss_rate))
        state["half_width"][channel] = min(max(half, F(1e-6)), F(1e6))

    def _track(self, name: str, errors: Singles) -> Singles:
        mean_square = self.state[name]
        square, most = errors * errors, F(25) * mean_square + F(1e-12)
        is_cut = (square > most) & self.program.tuning.guarded
        mean_square += (np.where(is_cut, most, square) - mean_square) * F(0.00390625)
        return np.where(is_cut, errors * (most / square), errors)

    def _learn(self, view: View, y: Singles) -> int:
        state, tuning, status = self.state, self.program.tuning, 0
        if tuning.evolution and state["adapting"]:
            view, status = self._rules.evolve(view)
        basis, errors = view, self._track("mean_square", y - view.y)
        if tuning.instruments:
            basis = self._rules.evaluate(self._simulated)
            held = self._outputs.held(basis.y)
            pull = F(0.002) * self._track("simulated_square", y - held)
            self._simulated[self._y] = self._simulated[self._own] = np.where(held == basis.y, held + pull, y)
        if (state["simulated_square" if tuning.instruments else "mean_square"] >= self._calm).any():
            state["adapting"] = self.program.patience
        if state["adapting"] and np.isfinite(errors).all():
            self._rules.update(basis, view, errors)
            if tuning.anchor:
                self._rules.anchor(basis)
            state["adapting"] -= 1
        return int(status)

    def save(self) -> bytes:
        block = _HEADER.pack(_MAGIC, _VERSION, self.program.fingerprint) + self.state.tobytes()
        return block + zlib.crc32(block).to_bytes(4, "little")

    def restore(self, block: bytes) -> None:
        """Bytes after the block, such as the rest of a flash page, are ignored."""
        end = _HEADER.size + self.state.nbytes
        magic, version, fingerprint = _HEADER.unpack(block[: _HEADER.size].ljust(_HEADER.size))
        if (magic, version) != (_MAGIC, _VERSION):
            raise InputError(
                "this is not a learner's saved state, or not of a version that this plant2c reads"
            )
        if fingerprint != self.program.fingerprint:
            raise InputError("this state was saved by another learner, or by another export of this one")
        if len(block) < end + 4 or zlib.crc32(block[:end]) != int.from_bytes(block[end : end + 4], "little"):
            raise InputError("the saved state is damaged: its checksum is wrong")
        state = np.frombuffer(block, self.state.dtype, 1, _HEADER.size)[0]
        if not 1 <= state["rules"] <= self.program.capacity:
            raise InputError("the saved state is damaged: it has an impossible number of rules")
        self.state[...] = state
