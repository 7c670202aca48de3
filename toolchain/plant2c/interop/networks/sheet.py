"""A scratch graph on which a network is computed once, with unknowns for its inputs and its state."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.errors import InputError
from plant2c.fit.lags import Factor
from plant2c.graph import ops
from plant2c.graph.expressions import Step, Value
from plant2c.graph.ops import Node
from plant2c.models.imported import network
from plant2c.models.imported.network import Cell, Network
from plant2c.models.unfitted import UNLIMITED

Tensor: TypeAlias = Value | NDArray[Any]
"""An array is known at once: weights, shapes and indices."""

MAX_ELEMENTS = 1 << 20
"""Of one tensor."""

# Much of what is traced may turn out not to be needed, so these are well above the limits of a step.
_MOST_NODES = 400_000
_MOST_PRODUCTS = 20_000_000


class TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__(
            f"the network is too large: one step may have {network.MAX_PRODUCTS:,} products with weights, "
            f"and {network.MAX_OPERATIONS:,} other operations"
        )


class Sheet:
    def __init__(self) -> None:
        self.step = Step((), ())
        self.cells: list[Cell] = []
        self.recalls: dict[Node, network.Recall] = {}
        self.stores: dict[Node, int] = {}
        """The cell of each."""
        self.successors: dict[Node, Node] = {}
        """For an unknown that the file takes as its state, what the file computes to take its place."""
        self.last_states: set[Node] = set()
        """What recurrent layers end with."""
        self._matrices: dict[tuple[tuple[int, ...], bytes], tuple[tuple[Node, ...], ...]] = {}
        self._products = 0
        self._layers = 0

    def value(self, tensor: Tensor) -> Value:
        if isinstance(tensor, Value):
            return tensor
        self.require_room(tensor.size)
        return Value.of(self.step, np.asarray(tensor, dtype=float))

    def of_nodes(self, nodes: Any) -> Value:
        return Value.from_array(self.step, np.asarray(nodes, np.intp))

    def require_room(self, nodes: int = 0) -> None:
        if len(self.step.nodes) + nodes > _MOST_NODES or self._products > _MOST_PRODUCTS:
            raise TooLargeError

    def unknowns(self, *shape: int) -> Value:
        self.require_room(math.prod(shape))
        nodes = [self.step.add(ops.Parameter("unknown", 0.0)) for _ in range(math.prod(shape))]
        return Value(self.step, nodes, shape)

    def dense(self, matrix: Floats, vectors: Value) -> Value:
        """The matrix times each vector along the last axis. Each is a product that can be pruned alone."""
        step = self.step
        if matrix.ndim != 2 or vectors.shape[-1:] != matrix.shape[1:] or not matrix.size:
            raise ValueError(f"weights of the shape {matrix.shape} do not match {vectors.shape}")
        if matrix.size > network.MAX_PRODUCTS:
            raise TooLargeError
        matrix = np.asarray(matrix, dtype=float)
        key = matrix.shape, matrix.tobytes()
        if key not in self._matrices:
            self._matrices[key] = tuple(tuple(map(step.constant, row)) for row in matrix.tolist())
        results = []
        for vector in vectors.array.reshape(-1, matrix.shape[1]).tolist():
            self._products += matrix.size
            self.require_room(len(matrix))
            known = [ops.constant_of(step.nodes[node]) for node in vector]
            if None in known:
                product = step.add(ops.MatrixProduct(self._matrices[key], (tuple(vector),)))
                results += [step.add(ops.Element(product, row)) for row in range(len(matrix))]
            else:
                results += map(step.constant, matrix @ np.array(known))
        return Value(step, results, (*vectors.shape[:-1], len(matrix)))

    def first_values(self, state: Value) -> list[float]:
        """Of a recurrent layer: constants, or 0 where the file takes the state as an input."""
        sources = [self.step.nodes[node] for node in state.nodes]
        firsts = [0.0 if isinstance(op, ops.Parameter) else ops.constant_of(op) for op in sources]
        if None in firsts:
            raise ValueError("its first state is computed from the signals, so it needs a --window")
        return [_finite(first) for first in firsts if first is not None]

    def new_cells(self, letter: str, firsts: Sequence[float], limits: Span | None) -> range:
        self._layers += 1
        start = len(self.cells)
        for place, first in enumerate(firsts, start=1):
            fits = limits is not None and limits.low <= first <= limits.high
            self.cells.append(Cell(f"{letter}{self._layers}_{place}", first, limits if fits else None))
        return range(start, len(self.cells))

    def recall(self, cells: Sequence[int], lag: int, unknowns: Value | None = None) -> Value:
        """What the cells were `lag` steps ago. Unknowns that are given come to stand for that."""
        if unknowns is None:
            unknowns = self.unknowns(len(cells))
        for node, cell in zip(unknowns.nodes, cells, strict=True):
            self.recalls[node] = network.Recall(cell, lag)
        return unknowns

    def store(self, cells: Sequence[int], value: Value) -> Value:
        nodes = []
        for node, cell in zip(value.nodes, cells, strict=True):
            nodes.append(self.step.add(ops.Clamp(self.cells[cell].name, node, UNLIMITED)))
            self.stores[nodes[-1]] = cell
        return Value(self.step, nodes, value.shape)

    def operands(self, node: Node) -> tuple[Node, ...]:
        """Without a matrix's weights."""
        op = self.step.nodes[node]
        return op.columns[0] if isinstance(op, ops.MatrixProduct) else ops.operands_of(op)

    def needed_for(self, wanted: Sequence[Node]) -> set[Node]:
        needed = set(wanted)
        pending = list(needed)
        while pending:
            fresh = set(self.operands(pending.pop())) - needed
            needed |= fresh
            pending += fresh
        return needed

    def as_form(
        self, reads: Mapping[Node, Factor], results: Sequence[Node], layers: Sequence[str]
    ) -> Network:
        """The step that computes these results, and the state."""
        needed = sorted(self.needed_for([*results, *self.stores]))
        if len(needed) > network.MAX_OPERATIONS:
            raise TooLargeError
        places = {node: place for place, node in enumerate(needed)}
        matrices: dict[tuple[tuple[Node, ...], ...], int] = {}
        operations = tuple(self._operation(node, places, reads, matrices) for node in needed)
        weights = tuple(tuple(tuple(map(self._number, row)) for row in rows) for rows in matrices)
        form = Network(
            operations, weights, tuple(self.cells), tuple(places[node] for node in results), tuple(layers)
        )
        if form.products > network.MAX_PRODUCTS:
            raise TooLargeError
        return form

    def _number(self, node: Node) -> float:
        number = ops.constant_of(self.step.nodes[node])
        assert number is not None
        return _finite(number)

    def _operation(
        self,
        node: Node,
        places: Mapping[Node, int],
        reads: Mapping[Node, Factor],
        matrices: dict[tuple[tuple[Node, ...], ...], int],
    ) -> network.Operation:
        operands: Any = tuple(places[operand] for operand in self.operands(node))
        match op := self.step.nodes[node]:
            case ops.Parameter() if node in reads:
                return network.Read(reads[node])
            case ops.Parameter() if node in self.recalls:
                return self.recalls[node]
            case ops.Polynomial():  # expressions write only sums
                weights = [0.0] * len(operands)
                offset = 0.0
                for term, coefficient in zip(op.terms, op.coefficients, strict=True):
                    if term:
                        weights[term[0]] += _finite(coefficient)
                        offset -= coefficient * op.origins[term[0]]
                    else:
                        offset += coefficient
                return network.Sum(operands, tuple(weights), _finite(offset))
            case ops.Dot():
                return network.Product(operands)
            case ops.Divide():
                return network.Quotient(operands)
            case ops.Apply():
                return network.Apply(operands, op.function.name)
            case ops.Select():
                return network.Select(operands)
            case ops.MatrixProduct():
                return network.Dense(operands, matrices.setdefault(op.rows, len(matrices)))
            case ops.Element():
                return network.Row(places[op.network], op.index)
            case ops.Clamp():
                return network.Store(operands, self.stores[node])
        raise InputError("an input is used as a state, and in another way too: say which it is with --state")


def _finite(number: float) -> float:
    if not abs(number) <= UNLIMITED.high:
        raise InputError(f"the network has a weight of {number:g}: its training may have diverged")
    return float(number)
