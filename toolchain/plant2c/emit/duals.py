"""The real graph's free-run step as C on the dual numbers of runtime_c/p2c_dual.h."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import assert_never

from plant2c.emit.text import listed, single_literal
from plant2c.graph import ops
from plant2c.graph.layers import lengths


class DualStep:
    """It works on the array v: the state, the inputs, and room for the outputs."""

    def __init__(self, graph: ops.Graph, name: str) -> None:
        self._graph, self._name, self._values = graph, name, dict[ops.Node, str]()
        self.arrays: dict[str, tuple[str, list[str]]] = {}
        self.lines: list[str] = []
        *self._firsts, self._states = accumulate((line.depth for line in graph.lines), initial=0)
        entering, results = (
            [self._value(line.source) for line in graph.lines],
            list(map(self._value, graph.results)),
        )
        for line, first, value in zip(graph.lines, self._firsts, entering, strict=True):
            if line.depth > 1:
                self.lines += [
                    f"for (size_t i = {first + line.depth - 1}u; i > {first}u; i--) {{",
                    "    v[i] = v[i - 1u];",
                    "}",
                ]
            self.lines.append(f"v[{first}] = {value};")
        self.lines += [
            f"v[{self._states + len(graph.inputs) + channel}] = {value};"
            for channel, value in enumerate(results)
        ]

    def _value(self, node: ops.Node) -> str:
        """An expression, after any statements that it needs."""
        if node not in self._values:
            self._values[node] = self._defined(node, self._graph.nodes[node])
        return self._values[node]

    def _defined(self, node: ops.Node, op: ops.Op) -> str:
        match op:
            case ops.Past(line, lag):
                return f"v[{self._firsts[line] + lag - 1}]"
            case ops.Feedback(output):
                return self._value(output)
            case ops.Element(network, index):
                return f"{self._value(network)}[{index}]"
            case ops.Network():
                return self._network(node, op)
            case ops.Input() | ops.Output() | ops.Clamp():
                value, limits = (
                    f"v[{self._states + op.channel}]" if isinstance(op, ops.Input) else self._value(op.value),
                    self._graph.limits_of(node),
                )
                assert limits
                call = f"p2c_clamp({value}, {single_literal(limits.low)}, {single_literal(limits.high)})"
            case ops.Polynomial():
                call = self._polynomial(node, op)
            case ops.Table(_, operands, axes, cells):
                gains = [(knots - 1) / axis.width for axis, knots in zip(axes, cells.shape, strict=True)]
                positions = self._measured(f"positions{node}", operands, [axis.low for axis in axes], gains)
                call = (
                    f"p2c_interpolate({positions}, {self._places('knots', node, cells.shape)}, "
                    f"{len(axes)}u, {self._floats('cells', node, cells.ravel())})"
                )
            case ops.Blend(premises, centres, widths, values):
                given, local = (
                    self._gathered(f"{title}{node}", list(map(self._value, nodes)))
                    for title, nodes in (("premises", premises), ("values", values))
                )
                rules = self._floats(
                    "rules",
                    node,
                    [
                        x
                        for row in zip(centres, widths, strict=True)
                        for c, w in zip(*row, strict=True)
                        for x in (c, 1 / w)
                    ],
                )
                self.lines.append(f"p2c_dual_t distances{node}[{len(values)}];")
                call = (
                    f"p2c_blend({given}, {len(premises)}u, {rules}, {local}, distances{node}, {len(values)}u)"
                )
            case _:
                assert_never(op)
        self.lines += [f"const p2c_dual_t node{node} = {call};", ""]
        return f"node{node}"

    def _polynomial(self, node: ops.Node, op: ops.Polynomial) -> str:
        count, degree = len(op.operands), max(map(len, op.terms), default=0)
        if not degree:
            return f"p2c_dual({single_literal(sum(op.coefficients))}, 0.0f)"
        sizes = self._graph.sizes_of(op.operands)
        factors = self._measured(f"factors{node}", op.operands, op.origins, [1 / size for size in sizes])
        places = self._places(
            "places", node, [place for term in op.terms for place in term + (count,) * (degree - len(term))]
        )
        weights = self._floats(
            "weights",
            node,
            [
                c * math.prod(sizes[i] for i in term)
                for term, c in zip(op.terms, op.coefficients, strict=True)
            ],
        )
        return f"p2c_polynomial({factors}, {count}u, {places}, {degree}u, {weights}, {len(op.terms)}u)"

    def _network(self, node: ops.Node, op: ops.Network) -> str:
        given = self._gathered(f"layer{node}_0", list(map(self._value, op.operands)))
        for number, (layer, n) in enumerate(
            zip(op.layers, lengths(op.layers, len(op.operands)), strict=True), start=1
        ):
            made, sums = f"layer{node}_{number}", len(layer.biases)
            shape = (
                n.given * layer.width,
                layer.padding[0] * layer.width,
                layer.width,
                layer.taps,
                n.summed,
                sums,
            )
            fields = ", ".join(
                f"{int(x)}u" for x in (*shape, layer.is_complex, number < len(op.layers), layer.pooled)
            )
            weights, biases = (
                self._floats(f"weights{number}_", node, layer.weights),
                self._floats(f"biases{number}_", node, layer.biases),
            )
            self.lines += [
                f"const p2c_layer_t {made}_shape = {{{fields}}};",
                f"p2c_dual_t {made}[{(n.kept + bool(layer.pooled)) * sums}];",
            ]
            self.lines += [f"p2c_layer({made}_shape, {weights}, {biases}, {given}, {made});", ""]
            given = made
        return given

    def _measured(
        self, name: str, nodes: Sequence[ops.Node], origins: Sequence[float], gains: Sequence[float]
    ) -> str:
        parts = zip(list(map(self._value, nodes)), origins, gains, strict=True)
        return self._gathered(
            name,
            [
                f"p2c_from({value}, {single_literal(origin)}, {single_literal(gain)})"
                for value, origin, gain in parts
            ],
        )

    def _gathered(self, name: str, values: Sequence[str]) -> str:
        self.lines += listed(f"const p2c_dual_t {name}", values)
        return name

    def _floats(self, title: str, node: ops.Node, values: Iterable[float]) -> str:
        self.arrays[name := f"{self._name}_{title}{node}"] = "float", list(map(single_literal, values))
        return name

    def _places(self, title: str, node: ops.Node, values: Iterable[int]) -> str:
        self.arrays[name := f"{self._name}_{title}{node}"] = "uint16_t", [f"{value}u" for value in values]
        return name
