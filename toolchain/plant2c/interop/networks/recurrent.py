"""GRU, LSTM and plain recurrent layers: unrolled over a window, or as one step on a state that lasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.graph import ops
from plant2c.graph.expressions import Value
from plant2c.interop.networks.activations import ACTIVATIONS
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.sheet import Tensor

# Places among a layer's inputs.
_BIASES = 3
_LENGTHS = 4
INITIAL_STATES = (5, 6)
_PEEPHOLES = 7

_HIDDEN_LIMITS = Span(-1.01, 1.01)  # with the usual activations it is within 1, but for rounding

_Function = Callable[[Value], Value]


@dataclass(frozen=True)
class _Direction:
    """One direction of a layer. The rows of its matrices and biases are the gates', in ONNX's order."""

    call: Call
    w: Floats
    r: Floats
    w_bias: Floats
    r_bias: Floats
    peepholes: Floats
    activations: Sequence[_Function]

    @property
    def size(self) -> int:
        return self.r.shape[1]

    def gates(self, rows: slice, x: Value, h: Value) -> Value:
        """As one product, so that the C has one loop, with the activation inside it."""
        sheet = self.call.sheet
        both = sheet.of_nodes([*x.nodes, *h.nodes])
        return sheet.dense(np.hstack([self.w[rows], self.r[rows]]), both) + (self.w_bias + self.r_bias)[rows]


def _rnn(layer: _Direction, x: Value, h: Value) -> list[Value]:
    return [layer.activations[0](layer.gates(slice(None), x, h))]


def _gru(layer: _Direction, x: Value, h: Value) -> list[Value]:
    gate, activation = layer.activations
    sheet = layer.call.sheet
    update, reset = gate(layer.gates(slice(2 * layer.size), x, h)).reshape(2, -1)
    rows = slice(2 * layer.size, None)
    if layer.call.attribute("linear_before_reset"):
        recurrent = sheet.dense(layer.r[rows], h) + layer.r_bias[rows]
        candidate = activation(sheet.dense(layer.w[rows], x) + layer.w_bias[rows] + reset * recurrent)
    else:
        candidate = activation(layer.gates(rows, x, reset * h))
    return [h + (1 - update) * (candidate - h)]


def _lstm(layer: _Direction, x: Value, h: Value, c: Value) -> list[Value]:
    gate, activation, shown = layer.activations
    if layer.call.attribute("input_forget"):
        raise ValueError("its input and forget gates are coupled")
    to_input, to_output, to_forget, to_cell = layer.gates(slice(None), x, h).reshape(4, -1)
    input_peephole, output_peephole, forget_peephole = layer.peepholes.reshape(3, -1)
    c = gate(to_forget + forget_peephole * c) * c + gate(to_input + input_peephole * c) * activation(to_cell)
    return [gate(to_output + output_peephole * c) * shown(c), c]


@dataclass(frozen=True)
class _Kind:
    advance: Callable[..., list[Value]]
    states: str
    """A letter for each."""
    activations: tuple[str, ...]


RECURRENT = {
    "RNN": _Kind(_rnn, "h", ("Tanh",)),
    "GRU": _Kind(_gru, "h", ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_lstm, "hc", ("Sigmoid", "Tanh", "Tanh")),
}


def sequence_of(call: Call) -> Value:
    """Its input by batch, time and channel."""
    return (
        call.value() if call.attribute("layout") else call.sheet.of_nodes(call.value().array.swapaxes(0, 1))
    )


def _activations(call: Call, names: Sequence[str]) -> list[_Function]:
    """The lists of alphas and betas have entries only for the activations that take them."""
    given = {name: iter(call.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")}
    by_lower_case = {name.lower(): activation for name, activation in ACTIVATIONS.items()}

    def function_for(name: str) -> _Function:
        if name.lower() not in by_lower_case:
            raise ValueError(f"its activation {name!r} is not supported")
        activation = by_lower_case[name.lower()]
        settings = [next(given.get(key, iter(())), default) for key, default in activation.settings.items()]
        return lambda x: activation.function(x, *settings)

    return list(map(function_for, names))


def _clipped(limit: float | None, function: _Function) -> _Function:
    return (lambda x: function(x.clip(-limit, limit))) if limit else function


def _directions(call: Call, kind: _Kind) -> list[_Direction]:
    w = call.constant(1)
    r = call.constant(2)
    count = len(w)
    biases = call.constant(_BIASES) if call.has(_BIASES) else np.zeros((count, 2 * w.shape[1]))
    peepholes = call.constant(_PEEPHOLES) if call.has(_PEEPHOLES) else np.zeros((count, 3 * r.shape[2]))
    functions = iter(_activations(call, call.attribute("activations", kind.activations * count)))
    directions = []
    for number in range(count):
        activations = list(islice(functions, len(kind.activations)))
        # The clip is on the gates' sums. An LSTM's third activation reads the cell as it is.
        activations[:2] = [_clipped(call.attribute("clip"), function) for function in activations[:2]]
        w_bias, r_bias = biases[number].reshape(2, -1)
        directions.append(
            _Direction(call, w[number], r[number], w_bias, r_bias, peepholes[number], activations)
        )
    return directions


def recurrent_layer(call: Call, streams: bool) -> list[Tensor]:
    """Its outputs: the hidden state at every time, and each last state."""
    sheet = call.sheet
    kind = RECURRENT[call.node.op_type]
    sequences = sequence_of(call)
    batch, length, _ = sequences.shape
    if (sequences.array != sequences.array[0]).any():
        raise ValueError("it runs over several sequences at once")
    if call.has(_LENGTHS) and (call.constant(_LENGTHS) != length).any():
        raise ValueError("its sequences are padded")
    is_batch_first = call.attribute("layout")
    names = call.attribute("activations", kind.activations)
    is_bounded = {name.lower() for name in names} <= {"sigmoid", "tanh"}

    histories = []
    lasts = []
    for number, layer in enumerate(_directions(call, kind)):
        initials = []
        for place in INITIAL_STATES[: len(kind.states)]:
            if call.has(place):
                initials.append(call.value(place)[:, number] if is_batch_first else call.value(place)[number])
            else:
                initials.append(sheet.value(np.zeros((batch, layer.size))))
        if streams:
            history, last = _one_step(kind, layer, sequences[0], initials, is_bounded)
        elif number or call.attribute("direction") == "reverse":
            history, last = _unrolled(kind, layer, sequences[0, ::-1], initials, is_bounded)
            history.reverse()
        else:
            history, last = _unrolled(kind, layer, sequences[0], initials, is_bounded)
        histories.append([h.nodes for h in history])
        lasts.append([state.nodes for state in last])
        sheet.last_states.update(*lasts[-1])

    outputs = [np.swapaxes(histories, 0, 1), *np.swapaxes(lasts, 0, 1)]
    return [sheet.of_nodes(np.stack([each] * batch, axis=0 if is_batch_first else -2)) for each in outputs]


def _unrolled(
    kind: _Kind, layer: _Direction, sequence: Value, initials: Sequence[Value], is_bounded: bool
) -> tuple[list[Value], list[Value]]:
    states = [initial[0] for initial in initials]
    firsts = [ops.constant_of(layer.call.sheet.step.nodes[node]) for node in states[0].nodes]
    stays_within_1 = is_bounded and all(first is not None and abs(first) <= 1 for first in firsts)
    history = []
    for x in sequence:
        states = kind.advance(layer, x, *states)
        if stays_within_1:  # the proof would let its range grow at every step
            states[0] = states[0].clip(-1, 1)
        history.append(states[0])
    return history, states


def _one_step(
    kind: _Kind, layer: _Direction, sequence: Value, initials: Sequence[Value], is_bounded: bool
) -> tuple[list[Value], list[Value]]:
    """Only the newest sample is computed. The hidden states before it are what earlier steps stored."""
    sheet = layer.call.sheet
    cells = []
    states = []
    for letter, initial in zip(kind.states, initials, strict=True):
        firsts = sheet.first_values(initial[0])
        is_within_1 = is_bounded and letter == "h" and max(map(abs, firsts)) <= 1
        cells.append(sheet.new_cells(letter, firsts, _HIDDEN_LIMITS if is_within_1 else None))
        states.append(sheet.recall(cells[-1], 1))

    advanced = list(map(sheet.store, cells, kind.advance(layer, sequence[-1], *states)))
    for initial, state in zip(initials, advanced, strict=True):
        for row in initial:
            sheet.successors.update(zip(row.nodes, state.nodes, strict=True))
    earlier = [sheet.recall(cells[0], lag) for lag in range(len(sequence) - 1, 0, -1)]
    return [*earlier, advanced[0]], advanced
