"""A real graph as the arrays that machine.c runs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import assert_never

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.graph.layers import lengths
from plant2c.graph.ops import (
    Blend,
    Clamp,
    Element,
    Feedback,
    Graph,
    Input,
    Network,
    Node,
    Output,
    Past,
    Polynomial,
    Status,
    Table,
)

_END, _INPUT, _POLYNOMIAL, _OUTPUT, _FEEDBACK, _CLAMP, _TABLE, _BLEND, _NEURON, _LARGER = range(10)
_NONE = -1


class Bytecode:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants: list[Floats] = []
        self._stored = 0
        self._parameter_places: list[int] = []
        self._store([signal.mean for signal in (*graph.inputs, *graph.outputs)])
        self.scratch_size = 1

        # Nodes come first among the registers. A Past node is just a register of its delay line.
        *firsts, self.registers = accumulate((line.depth for line in graph.lines), initial=len(graph.nodes))
        self._register = [
            firsts[op.line] + op.lag - 1 if isinstance(op, Past) else node
            for node, op in enumerate(graph.nodes)
        ]
        self.state = slice(len(graph.nodes), self.registers)
        """The registers of the delay lines, each with its newest value first."""
        operations = [word for node in range(len(graph.nodes)) for word in self._encode(node)]

        # Inputs, and the lines that they feed, do not depend on the parameters.
        has_tangent = [not isinstance(op, Input | Past) for op in graph.nodes]
        lines = []
        for first, line in zip(firsts, graph.lines, strict=True):
            has_tangent += [has_tangent[line.source]] * line.depth
            lines += [first, line.depth, line.source, self._register[line.rest]]
        has_tangent += [True] * (self.registers - len(has_tangent))
        tangent_of = np.where(has_tangent, np.cumsum(has_tangent) - 1, _NONE)

        self.tangents = sum(has_tangent)
        self.constants = np.concatenate(self._constants)
        self.parameter_places = np.array(self._parameter_places, dtype=np.intp)
        header = [len(graph.inputs), len(graph.outputs), len(graph.lines), self.registers, self.tangents]
        header += [len(self.parameter_places)]
        self.code = np.array(
            [*header, *tangent_of, *graph.results, *lines, *operations, _END], dtype=np.int32
        )

    def _encode(self, node: Node) -> list[int]:
        graph = self._graph

        def limit(code: int, source: Node, channel: int, limits: Span, flag: Status) -> list[int]:
            return [code, node, self._register[source], channel, self._store([limits.low, limits.high]), flag]

        match op := graph.nodes[node]:
            case Past():
                return []
            case Element(network, index):
                self._register[node] = self._register[network] + index
                return []
            case Network():
                return self._encode_network(node, op)
            case Input(channel):
                return limit(_INPUT, node, channel, graph.inputs[channel].limits, Status.INPUT_CLAMPED)
            case Output(channel, value):
                return limit(_OUTPUT, value, channel, graph.outputs[channel].limits, Status.OUTPUT_SATURATED)
            case Feedback(output):
                channel = graph.channel_of(op)
                return limit(
                    _FEEDBACK, output, channel, graph.outputs[channel].limits, Status.MEASUREMENT_CLAMPED
                )
            case Clamp(_, value, limits):
                return limit(_CLAMP, value, 0, limits, Status.STATE_SATURATED)
            case Polynomial():
                return self._encode_polynomial(node, op)
            case Table(_, operands, axes, cells, trainable):
                ends = self._store([end for axis in axes for end in (axis.low, axis.high)])
                header = [_TABLE, node, len(operands), ends, *self._store_weights(cells.ravel(), trainable)]
                return [*header, *(self._register[operand] for operand in operands), *cells.shape]
            case Blend(premises, centres, widths, values):
                places = (
                    self._store(np.array(centres, float).ravel()),
                    self._store(1 / np.array(widths, float).ravel()),
                )
                return [
                    _BLEND,
                    node,
                    len(premises),
                    len(values),
                    *places,
                    *(self._register[n] for n in (*premises, *values)),
                ]
            case _:
                assert_never(op)

    def _encode_polynomial(self, node: Node, op: Polynomial) -> list[int]:
        place: dict[tuple[int, ...], int] = {(): 0} | {
            (index,): 1 + index for index in range(len(op.operands))
        }
        factors: list[int] = []
        for term in op.terms:
            for degree in range(2, len(term) + 1):
                if term[:degree] not in place:
                    factors += [place[term[: degree - 1]], 1 + term[degree - 1]]
                    place[term[:degree]] = len(place)
        self.scratch_size = max(self.scratch_size, 2 * len(place))

        header = [_POLYNOMIAL, node, len(op.operands), len(factors) // 2, len(op.terms)]
        header += [self._store(op.origins), *self._store_weights(op.coefficients, op.trainable)]
        operands = [self._register[operand] for operand in op.operands]
        return [*header, *operands, *factors, *map(place.__getitem__, op.terms)]

    def _encode_network(self, node: Node, op: Network) -> list[int]:
        """Every activation has a register. Those of the padding are never written, and so stay zero."""

        def claim(count: int) -> int:
            self.registers += count
            return self.registers - count

        def chosen(target: int, early: int, late: int, group: int) -> list[int]:
            return [_LARGER, target, early, late, group]

        sizes, code = lengths(op.layers, len(op.operands)), []
        firsts = [
            claim((n.given + sum(layer.padding)) * layer.width)
            for layer, n in zip(op.layers, sizes, strict=True)
        ]
        targets = [
            first + layer.padding[0] * layer.width for first, layer in zip(firsts, op.layers, strict=True)
        ]
        self._register[node] = claim(len(op.layers[-1].biases))
        for target, operand in enumerate(op.operands, start=targets[0]):
            code += chosen(target, self._register[operand], self._register[operand], 1)
        for layer, n, first, kept in zip(
            op.layers, sizes, firsts, [*targets[1:], self._register[node]], strict=True
        ):
            sums, weights, biases = (
                len(layer.biases),
                self._store(layer.matrix.ravel()),
                self._store(layer.biases),
            )
            made = claim(2 * n.kept * sums) if layer.pooled else kept
            for position, row in np.ndindex(n.summed, sums):
                code += [_NEURON, made + position * sums + row, first + position * layer.width, layer.taps]
                code += [weights + row * layer.taps, biases + row, kept != self._register[node]]
            for place in range(0, n.kept * sums, layer.pooled) if layer.pooled else ():
                early = made + place + place // sums * sums
                code += chosen(kept + place, early, early + sums, layer.pooled)
        return code

    def _store(self, values: Sequence[float] | Floats) -> int:
        """Where among the constants they now are."""
        self._constants.append(np.asarray(values, dtype=float))
        self._stored += len(values)
        return self._stored - len(values)

    def _store_weights(self, values: Sequence[float] | Floats, trainable: bool) -> tuple[int, int]:
        """Their place among the constants, and among the parameters."""
        place, first_parameter = self._store(values), len(self._parameter_places)
        if trainable:
            self._parameter_places += range(place, place + len(values))
        return place, first_parameter if trainable else _NONE
