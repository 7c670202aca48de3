"""Loop and If, where the signals have no say in what runs. Keras 3 writes recurrent layers as loops."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from plant2c.graph.expressions import Value
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.sheet import Tensor
from plant2c.models.imported.network import MAX_WINDOW

GraphRunner = Callable[[onnx.GraphProto, Sequence[Tensor]], list[Tensor]]
"""From a node's inner graph and its inputs to its outputs."""

_FIRST_CARRIED = 2  # among a loop's inputs, after its count and its condition


def branch(call: Call, run: GraphRunner) -> list[Tensor]:
    return run(call.attribute("then_branch" if call.constant(0).item() else "else_branch"), [])


def _is_true(condition: Tensor) -> bool:
    if isinstance(condition, Value):
        raise ValueError("its end must not depend on the signals")
    return bool(condition.item())


def loop(call: Call, run: GraphRunner, streams: bool) -> list[Tensor]:
    """With `streams`, each turn is a sample, and what the turns hand on is a state that lasts."""
    sheet = call.sheet
    body = call.attribute("body")
    count = call.constant(0).item() if call.has(0) else np.inf
    condition: Tensor = call.constant(1) if call.has(1) else np.array(True)
    carried = [tensor for tensor in call.operands[_FIRST_CARRIED:] if tensor is not None]

    cells = {}
    if streams:
        after_a_turn = run(body, [np.array(0), condition, *carried])[1:]
        for place, (before, after) in enumerate(zip(carried, after_a_turn, strict=False)):
            if isinstance(after, Value) and after.nodes != sheet.value(before).nodes:
                cells[place] = sheet.new_cells("x", sheet.first_values(sheet.value(before)), None)

    found: list[dict[int, Value]] = []  # the states as each turn finds them
    scanned: list[list[Tensor]] = []
    while len(scanned) < count and _is_true(condition):
        if len(scanned) == MAX_WINDOW:
            raise ValueError(f"it takes more than {MAX_WINDOW} turns")
        found.append({place: sheet.unknowns(*carried[place].shape) for place in cells})
        inputs = [found[-1].get(place, tensor) for place, tensor in enumerate(carried)]
        condition, *results = run(body, [np.array(len(scanned)), condition, *inputs])
        scanned.append(results[len(carried) :])
        carried = results[: len(carried)]

    for place in cells:
        for lag, states in enumerate(reversed(found), start=1):
            sheet.recall(cells[place], lag, states[place])
        sheet.store(cells[place], sheet.value(carried[place]))
    sheet.last_states.update(*(tensor.nodes for tensor in carried if isinstance(tensor, Value)))
    stacks = [[sheet.value(tensor).array for tensor in turns] for turns in zip(*scanned, strict=True)]
    return [*carried, *map(sheet.of_nodes, stacks)]
