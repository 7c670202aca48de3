"""Collecting the nodes and the delay lines of a real graph. `expressions.Step` writes equations with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from plant2c.data.signals import Signal
from plant2c.graph.ops import DelayLine, Graph, Node, Op, Past, Polynomial, constant


@dataclass
class GraphBuilder:
    """Collects nodes. A delay line is known by any key, may be read before it is fed, and sizes itself."""

    inputs: Sequence[Signal]
    outputs: Sequence[Signal]
    nodes: list[Op] = field(default_factory=list)
    _shared: dict[Op, Node] = field(default_factory=dict)
    _depths: dict[object, int] = field(default_factory=dict)
    _feeds: dict[object, tuple[Node, Node]] = field(default_factory=dict)

    def add(self, op: Op) -> Node:
        """The op's node. Equal ops share one, unless each has parameters of its own."""
        fresh = len(self.nodes)
        node = fresh if isinstance(op, Polynomial) and op.trainable else self._shared.setdefault(op, fresh)
        if node == fresh:
            self.nodes.append(op)
        return node

    def constant(self, value: float) -> Node:
        return self.add(constant(float(value)))

    def past(self, line: object, lag: int) -> Node:
        self._depths[line] = max(lag, self._depths.get(line, 0))
        return self.add(Past(list(self._depths).index(line), lag))

    def is_read(self, line: object) -> bool:
        return line in self._depths

    def feed(self, line: object, source: Node, rest: Node | None = None) -> None:
        self._feeds[line] = source, source if rest is None else rest

    def source(self, line: object) -> Node:
        return self._feeds[line][0]

    def finish(self, memory: int, extras: Sequence[Node] = ()) -> Graph:
        lines = [
            DelayLine(self._feeds[line][0], depth, self._feeds[line][1])
            for line, depth in self._depths.items()
        ]
        signals = tuple(self.inputs), tuple(self.outputs)
        return Graph(*signals, tuple(self.nodes), tuple(lines), memory, tuple(extras))
