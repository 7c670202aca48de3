"""Choosing the values that signals' words count from."""

from collections import Counter, defaultdict

import msgspec

from plant2c.data.signals import Signal
from plant2c.graph.ops import Feedback, Graph, Input, Past, Polynomial

_MOST_LOSS = 3  # a new centre may make a count this many times coarser


def recentred(graph: Graph) -> tuple[tuple[Signal, ...], tuple[Signal, ...]]:
    """The inputs and the outputs, centred where the model's products measure them from, if that costs little.

    About any other centre a product of n factors becomes up to 2**n terms.
    """
    origins: dict[tuple[str, int], Counter[float]] = defaultdict(Counter)
    for op in (op for op in graph.nodes if isinstance(op, Polynomial)):
        for position in (position for term in op.terms if len(term) > 1 for position in term):
            source = graph.nodes[op.operands[position]]
            if isinstance(source, Past):
                source = graph.nodes[graph.lines[source.line].source]
            if isinstance(source, Input):
                origins["u", source.channel][op.origins[position]] += 1
            elif isinstance(source, Feedback):
                origins["y", graph.channel_of(source)][op.origins[position]] += 1

    def moved(signal: Signal, uses: Counter[float]) -> Signal:
        for origin, _ in uses.most_common(1):
            if signal.limits.reach_from(origin) <= _MOST_LOSS * signal.limits.reach_from(signal.centre):
                return msgspec.structs.replace(signal, centre=origin)
        return signal

    return (
        tuple(moved(signal, origins["u", channel]) for channel, signal in enumerate(graph.inputs)),
        tuple(moved(signal, origins["y", channel]) for channel, signal in enumerate(graph.outputs)),
    )
