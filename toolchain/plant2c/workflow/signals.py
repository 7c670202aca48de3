"""The ranges and encodings of an export's signals: automatic, pinned, or kept from the last export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from plant2c.data.record import Record
from plant2c.data.sampling import in_words, same_rate
from plant2c.data.signals import MIN_SPAN, GivenRanges, Signal, Span, describe, roundest
from plant2c.errors import CheckError, InputError
from plant2c.fixed.centres import recentred
from plant2c.fixed.encoding import Encoding, SignalBits
from plant2c.fixed.program import Port
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel

NEW_INTERFACE = "If the firmware can change with it, add --new-interface"

_ROUNDING = 1e-6  # of a range: a smaller change is not worth a note


@dataclass(frozen=True)
class Interface:
    fitted: Fitted
    """The model, with the limits that the export will have."""
    pinned: tuple[bool, ...]
    """For each input, and then each output."""
    kept: AnyModel | None

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        u_range: GivenRanges,
        y_range: GivenRanges,
        kept: AnyModel | None,
        reach: Sequence[Span] = (),
    ) -> "Interface":
        """`reach` is how far a controller can drive each output."""
        spans = [*_spans("u", u_range, fitted.inputs), *_spans("y", y_range, fitted.outputs)]
        signals = [*fitted.inputs, *fitted.outputs]
        needs = [signal.training for signal in signals]
        needs[len(needs) - len(reach) :] = reach
        if kept:
            _require_same_signals(fitted, kept)
            _require_same_rate(fitted.origin.sample_time, kept.sample_time)
        ports: Sequence[Port | None] = [None] * len(signals)
        if kept and kept.scaled_ports:
            ports = kept.scaled_ports
        limited = tuple(map(_limited, signals, needs, spans, ports))
        split = len(fitted.inputs)
        fitted = msgspec.structs.replace(fitted, inputs=limited[:split], outputs=limited[split:])
        return cls(fitted, tuple(span is not None for span in spans), kept)

    def centrings(self) -> list["Interface"]:
        """With the centres that take the fewest products, and then with those that keep the most digits."""
        inputs, outputs = recentred(self.fitted.graph())
        moved = replace(self, fitted=msgspec.structs.replace(self.fitted, inputs=inputs, outputs=outputs))
        return [self] if moved == self else [moved, self]

    def encodings(self, bits: SignalBits) -> tuple[list[Encoding], list[Encoding]]:
        if self.kept and self.kept.scaled_ports:
            encodings = [port.encoding for port in self.kept.scaled_ports]
        else:
            signals = (*self.fitted.inputs, *self.fitted.outputs)
            encodings = [
                _encoding(signal, pinned, bits) for signal, pinned in zip(signals, self.pinned, strict=True)
            ]
        split = len(self.fitted.inputs)
        return encodings[:split], encodings[split:]

    def changed_ranges(self, model: AnyModel) -> list[str]:
        if not self.kept:
            return []
        notes = []
        pairs = zip((*self.kept.inputs, *self.kept.outputs), (*model.inputs, *model.outputs), strict=True)
        for old, new in pairs:
            moved = max(abs(old.limits.low - new.limits.low), abs(old.limits.high - new.limits.high))
            if moved > _ROUNDING * old.limits.width:
                notes.append(f"The range of {new.name!r} is now {new.limits}; it was {old.limits}.")
        return notes


def _encoding(signal: Signal, pinned: bool, bits: SignalBits) -> Encoding:
    if pinned:
        # A pinned range decides the encoding alone, so that it stays the same whatever the training data.
        signal = msgspec.structs.replace(signal, centre=roundest(signal.limits.widened(0.5), signal.whole))
    return Encoding.of(signal, bits)


def check_ranges(record: Record, u_range: GivenRanges, y_range: GivenRanges) -> None:
    """Refuse ranges that no model of this record could have."""
    sides = describe(record, constant_inputs=True)  # the fit refuses those, unless it is told their effect
    for letter, ranges, signals in zip("uy", (u_range, y_range), sides, strict=True):
        for signal, span in zip(signals, _spans(letter, ranges, signals), strict=True):
            _limited(signal, signal.training, span, None)


def _spans(letter: str, ranges: Any, signals: Sequence[Signal]) -> list[Span | None]:
    if ranges is None:
        return [None] * len(signals)
    ends = np.asarray(ranges, dtype=float).ravel()
    if len(ends) not in (2, 2 * len(signals)) or not signals:
        raise InputError(
            f"the {letter} range needs LOW:HIGH, "
            f"once or for each of the model's {len(signals)} {letter} channels"
        )
    if (np.abs(ends) > 1 / MIN_SPAN).any():
        raise InputError(f"the {letter} range goes beyond {1 / MIN_SPAN:g}")
    return [Span(low, high) for low, high in np.resize(ends, (len(signals), 2)).tolist()]


def _require_same_signals(fitted: Fitted, kept: AnyModel) -> None:
    for side, signals, ports in (
        ("inputs", fitted.inputs, kept.inputs),
        ("outputs", fitted.outputs, kept.outputs),
    ):
        new, old = (
            [f"{s.name} [{s.unit}]" if s.unit else s.name for s in group] for group in (signals, ports)
        )
        if new != old:
            raise CheckError(f"this export would change the {side} from {old} to {new}. {NEW_INTERFACE}")


def _require_same_rate(new: float | None, old: float | None) -> None:
    if new and old and not same_rate(new, old):
        raise CheckError(
            f"this export would change the sample time from {in_words(old)} to {in_words(new)}. "
            f"{NEW_INTERFACE}"
        )


def _limited(signal: Signal, needed: Span, pinned: Span | None, kept: Port | None) -> Signal:
    if pinned and not pinned.covers(signal.training):
        raise InputError(
            f"{signal.name!r} would saturate on the training data: its range of {pinned} must cover "
            f"{signal.training}, which is what was measured or predicted there"
        )
    if pinned and not pinned.covers(needed):
        raise InputError(
            f"within the controller's limits the model takes {signal.name!r} from about "
            f"{needed.widened(1.001)}: its range of {pinned} must cover that, even if the plant stays nearer"
        )
    limits = pinned or signal.reaching(needed).limits
    if kept:
        reach = kept.encoding.reach
        if not reach.covers(pinned or needed):
            raise CheckError(
                f"this export would change the scale or offset of {signal.name!r}: "
                "the folder's words reach from "
                f"{reach}, and the model needs {pinned or needed}. {NEW_INTERFACE}"
            )
        limits = Span(max(limits.low, reach.low), min(limits.high, reach.high))
    return msgspec.structs.replace(signal, limits=limits)
