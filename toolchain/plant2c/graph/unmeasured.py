"""Keeping outputs that the device will not measure from ever setting a model's state."""

from dataclasses import replace

from plant2c.graph import ops
from plant2c.graph.ops import DelayLine, Graph, Node


def without_unmeasured_feedback(graph: Graph) -> Graph:
    """Such an output always advances on its prediction, and rests at its training mean."""
    means = {
        node: graph.outputs[graph.channel_of(op)].mean
        for node, op in enumerate(graph.nodes)
        if isinstance(op, ops.Feedback) and graph.outputs[graph.channel_of(op)].unmeasured
    }
    if not means:
        return graph

    nodes = list(graph.nodes)
    for node in means:
        (output,) = ops.operands_of(nodes[node])
        limits = graph.limits_of(output)
        assert limits
        nodes[node] = ops.Clamp(f"{graph.symbol_of(output)}_fed", output, limits)

    # What fills the lines at rest is computed again, from the means.
    at_rest: dict[Node, Node] = {}
    for node in ops.needed_for(graph.nodes, [line.rest for line in graph.lines]):
        op = graph.nodes[node]
        if node in means:
            op = ops.constant(means[node])
        elif isinstance(op, ops.Feedback | ops.Output) or at_rest.keys().isdisjoint(ops.operands_of(op)):
            continue
        at_rest[node] = len(nodes)
        nodes.append(ops.remapped(op, lambda operand: at_rest.get(operand, operand)))
    lines = (DelayLine(line.source, line.depth, at_rest.get(line.rest, line.rest)) for line in graph.lines)
    return replace(graph, nodes=tuple(nodes), lines=tuple(lines))
