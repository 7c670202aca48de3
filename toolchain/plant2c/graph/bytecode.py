"""A real graph as the program that machine.c runs."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from plant2c.graph import ops
from plant2c.graph.assembler import BLOCK, FIRST_STATE, FREE_RUNNING, Assembler
from plant2c.graph.derivatives import differentiable
from plant2c.graph.ops import Graph
from plant2c.graph.rewriting import Rewrite
from plant2c.graph.sensitivities import Row, sensitivities

_HEADER_WORDS = 15
_ZERO_ROW = 0


class Bytecode:
    def __init__(self, graph: Graph, with_sensitivities: bool) -> None:
        rows: list[Row] = []
        if with_sensitivities:
            graph, rows = sensitivities(graph)
        elif any(isinstance(op, ops.Network) for op in graph.nodes):
            graph = Rewrite(graph, differentiable).graph()
        self._graph = graph
        self._assembler = assembler = Assembler(graph)
        self.parameter_count = assembler.parameter_count
        self.extra_count = len(graph.extras)
        self.row_blocks = self.parameter_count // BLOCK + 1 if with_sensitivities else 0
        """A row has a spare number at its end, for a residual."""
        self.blocks = self.row_blocks
        """The size of all the rows of sensitivities. The first row is zeros."""

        step_code, rest_code, step_rows, rest_rows = self._sections(rows)
        results = [assembler.register[node] for node in (*graph.results, *graph.extras)]
        lines = self._lines()
        self.line_blocks = self.blocks
        parts = [results, lines, step_code, rest_code, self._rows(step_rows), self._rows(rest_rows)]
        header = [
            len(graph.inputs),
            len(graph.outputs),
            len(graph.extras),
            len(graph.lines),
            graph.state_size,
            self.parameter_count,
            self.row_blocks,
            self.line_blocks,
            assembler.store([signal.mean for signal in (*graph.inputs, *graph.outputs)]),
            *accumulate(map(len, parts[:-1]), initial=_HEADER_WORDS),
        ]
        self.program = np.array(list(chain(header, *parts)), np.int32)
        self.registers = np.array(assembler.values, float)
        self.state = slice(FIRST_STATE, FIRST_STATE + graph.state_size)
        self.parameter_registers = np.array(assembler.parameter_registers, np.intp)
        self.parameter_columns = np.array(assembler.parameter_columns, np.intp)

    def _sections(self, rows: Sequence[Row]) -> tuple[list[int], list[int], list[Row], list[Row]]:
        """What only the first values of the states need is kept out of the step."""
        graph = self._graph
        everything = range(len(graph.nodes))
        if all(line.rest == line.source for line in graph.lines):
            return self._assembler.section(everything), self._assembler.section(()), list(rows), []
        flagged = ops.Input | ops.Output | ops.Feedback | ops.Clamp
        wanted = [node for node in everything if isinstance(graph.nodes[node], flagged)]
        in_step = set(ops.needed_for(graph.nodes, [*wanted, *graph.extras]))
        step_rows = [row for row in rows if row.node in in_step]
        weights = [node for row in step_rows for node in row.reads]
        step_code = self._assembler.section(ops.needed_for(graph.nodes, [*in_step, *weights]))
        rest_rows = [row for row in rows if row.node not in in_step]
        return step_code, self._assembler.section(everything), step_rows, rest_rows

    def _claim_rows(self, count: int) -> int:
        first = self.blocks
        self.blocks += count * self.row_blocks
        return first

    def _lines(self) -> list[int]:
        graph = self._graph
        register = self._assembler.register
        words = []
        for line, offset in zip(graph.lines, graph.line_offsets, strict=True):
            is_input = isinstance(graph.nodes[line.source], ops.Input)
            ring = _ZERO_ROW if is_input else self._claim_rows(line.depth + 1)
            words += [FIRST_STATE + offset, line.depth, register[line.source], register[line.rest], ring]
        return words

    def _rows(self, rows: Sequence[Row]) -> list[int]:
        register = self._assembler.register
        column = self._assembler.first_column
        words = [len(rows)]
        for row in rows:
            words += [
                register[row.node],
                self._claim_rows(1),
                len(row.rows),
                len(row.parameters),
                len(row.cells),
            ]
            # A measurement does not depend on the parameters.
            is_feedback = isinstance(self._graph.nodes[row.node], ops.Feedback)
            for source, weight in row.rows:
                words += [register[source], FREE_RUNNING if is_feedback else register[weight]]
            for parameter, weight in row.parameters:
                words += [column[parameter], register[weight]]
            for table, index, offset, weight in row.cells:
                words += [column[table] + offset, register[index], register[weight]]
        return words
