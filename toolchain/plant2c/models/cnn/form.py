"""A network on the regressors, beside a linear path: the fitted form of CNN models."""

import textwrap
from collections.abc import Sequence

import msgspec

from plant2c.data.signals import Signal
from plant2c.fit.form import Form
from plant2c.fit.lags import Factor
from plant2c.graph import ops
from plant2c.graph.layers import Layer, lengths
from plant2c.models.polynomial import Equations, LaggedStep, Term, equation_text, monomial_text


class Convolutions(msgspec.Struct, Form, frozen=True, tag="convolutions", tag_field="form"):
    regressors: tuple[Term, ...]
    """The sequence that the network reads. Each is one factor, standardised."""
    layers: tuple[Layer[float], ...]
    linear: Equations

    @property
    def factors(self) -> set[Factor]:
        return {*self.linear.factors, *(factor for term in self.regressors for factor in term.factors)}

    @property
    def memory(self) -> int:
        return max(factor.memory for factor in self.factors)

    @property
    def size(self) -> int:
        return sum(len(layer.weights) + len(layer.biases) for layer in self.layers)

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless this can be a model of a plant of this size."""
        self.linear.check(inputs, outputs)
        Equations((self.regressors,) * outputs).check(inputs, outputs)
        lengths(self.layers, len(self.regressors))
        if len(self.layers[-1].biases) != outputs or {len(term.factors) for term in self.regressors} != {1}:
            raise ValueError("its network does not match its signals")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        step = LaggedStep(inputs, outputs)
        sequence = tuple(step.polynomial([term]).node for term in self.regressors)
        network = step.add(ops.Network(sequence, self.layers))
        for channel, row in enumerate(self.linear.terms):
            step.output(channel, step.polynomial(row) + step.value(ops.Element(network, channel)))
        return step.completed(self.memory)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        lines = [
            equation_text(c, row, inputs, outputs, [f"network[{c}]"])
            for c, row in enumerate(self.linear.terms)
        ]
        names = (
            monomial_text((msgspec.structs.replace(term.factors[0], origin=0),), inputs, outputs)
            for term in self.regressors
        )
        lines += [f"The network has {self.size:,} parameters, and reads these, standardised:"]
        lines += textwrap.wrap(
            " ".join(names), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
        for number, layer in enumerate(self.layers[:-1], start=1):
            pooling = ", pooled by magnitude" if layer.pooled else ""
            lines.append(
                f"Layer {number} has {len(layer.biases)} real channels from "
                f"filters of length {layer.kernel}{pooling}"
            )
        return "\n".join(lines)
