"""A network's slopes in C, for integers and float32 alike: a pass back through its layers for each output."""

from collections.abc import Callable, Sequence
from typing import Any

from plant2c.graph.layers import Layer, lengths


class BackwardPass:
    def __init__(
        self,
        layers: Sequence[Layer[Any]],
        operands: int,
        claim: Callable[[str], str],
        shifts: Sequence[int] = (),
    ) -> None:
        """`claim` gives out names in the function. Only integers have `shifts`."""
        self._layers = layers
        self._operands = operands
        self._sizes = lengths(layers, operands)
        self._claim = claim
        self._shifts = shifts
        self._shapes = [claim(f"back{number}") for number in range(1, len(layers) + 1)]
        self._gates = [claim(f"passes{number}") for number in range(1, len(layers))]

    def noting(self, index: int, activations: str) -> list[str]:
        """The lines that follow a hidden layer's ReLU, and come before its pooling."""
        gate = self._gates[index]
        return [
            *self._shape(index),
            f"bool {gate}[{self._sums(index)}];",
            f"p2c_note_passing(&{self._shapes[index]}, {activations}, {gate});",
        ]

    def lines(self, weights: Sequence[str], results: str, number_type: str) -> list[str]:
        """They put the slopes after the outputs in the array `results`. `weights` names each layer's."""
        last = len(self._layers) - 1
        outputs = self._sums(last)
        by_sums = self._claim("by_sums")
        by_inputs = self._claim("by_inputs")
        output = self._claim("output")
        most_inputs = max(self._inputs(index) for index in range(1, last + 1))
        inside = [
            f"{number_type} {by_sums}[{max(map(self._sums, range(last + 1)))}];",
            f"{number_type} {by_inputs}[{most_inputs}];",
            f"p2c_clear_slopes({by_sums}, {outputs}u);",
            f"{by_sums}[{output}] = {'1.0f' if number_type == 'float' else '1'};",
        ]
        for index in range(last, 0, -1):
            gate = self._gates[index - 1]
            inside += [
                f"p2c_pull_back(&{self._shapes[index]}, {weights[index]}, {by_sums}, {by_inputs});",
                f"p2c_pass_back(&{self._shapes[index - 1]}, {gate}, {by_inputs}, {by_sums});",
            ]
        row = f"&{results}[{outputs}u + ({output} * {self._operands}u)]"
        inside.append(f"p2c_pull_back(&{self._shapes[0]}, {weights[0]}, {by_sums}, {row});")
        return [
            "",
            "/* After the outputs come their slopes by the network's inputs, from the last layer back. */",
            *self._shape(last),
            f"for (size_t {output} = 0u; {output} < {outputs}u; {output}++) {{",
            *(f"    {line}" for line in inside),
            "}",
        ]

    def _sums(self, index: int) -> int:
        return self._sizes[index].summed * len(self._layers[index].biases)

    def _inputs(self, index: int) -> int:
        return self._sizes[index].given * self._layers[index].width

    def _shape(self, index: int) -> list[str]:
        layer = self._layers[index]
        sizes = {
            "positions": self._sizes[index].summed,
            "width": layer.width,
            "taps": layer.taps,
            "sums": len(layer.biases),
        }
        details = {
            "inputs": self._inputs(index),
            "lead": layer.padding[0] * layer.width,
            "parts": layer.parts,
            "pooled": layer.pooled,
        }
        if self._shifts:
            details["shift"] = self._shifts[index]
        rows = (" ".join(f".{field} = {value}u," for field, value in row.items()) for row in (sizes, details))
        return [f"const p2c_backward_t {self._shapes[index]} = {{", *(f"    {row}" for row in rows), "};"]
