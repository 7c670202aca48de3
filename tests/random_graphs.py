"""Random real graphs, with signals of every size. Between them, the two kinds have every operation."""

import numpy as np
from plant2c.data.record import Record, numbered
from plant2c.data.signals import Signal, Span
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.lower import lower
from plant2c.graph import ops
from plant2c.graph.builder import GraphBuilder
from plant2c.graph.expressions import Step
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.layers import Layer


def _signal(name, rng):
    size = 10.0 ** rng.integers(-6, 7)
    return Signal.describe(name, size * (rng.choice([0, 0, 1, -3, 300]) + rng.uniform(-1, 1, 8)))


def random_layers(operands, result, rng):
    width = int(rng.choice([1, 2]))
    length, layers = operands // width, []

    def numbers(mean, size, count):
        return tuple(rng.normal(mean, size, count).tolist())

    for _ in range(rng.integers(1, 3)):
        padding, sums, pooled = (
            tuple(rng.integers(0, 3, 2).tolist()),
            2 * int(rng.integers(1, 4)),
            int(rng.integers(3)),
        )
        kernel, is_complex = (
            min(int(rng.integers(1, 5)), length + sum(padding)),
            width > 1 and rng.random() < 0.7,
        )
        weights = numbers(0, (kernel * width) ** -0.5, sums * kernel * width // (1 + is_complex))
        layers.append(Layer(kernel, padding, is_complex, pooled, weights, numbers(0, 0.1, sums)))
        length, width = -(-(length + sum(padding) - kernel + 1) // (2 if pooled else 1)), sums
    weights = numbers(0, result.training.width / length / width, 2 * length * width)
    return (*layers, Layer(length, (0, 0), False, 0, weights, (result.mean,) * 2))


def random_graph(rng):
    """As the families make them: polynomials, tables, blends and networks."""
    inputs = [_signal(name, rng) for name in numbered("u", rng.integers(0, 4))]
    outputs = [_signal(name, rng) for name in numbered("y", rng.integers(1, 3))]
    build = GraphBuilder(inputs, outputs)
    present = [build.add(ops.Input(channel)) for channel in range(len(inputs))]
    state = _signal("x", rng)
    lines = (
        {("u", i): s for i, s in enumerate(inputs)}
        | {("y", i): s for i, s in enumerate(outputs)}
        | {"x": state}
    )
    pool = list(zip(present, inputs, strict=True))
    for _ in range(rng.integers(0, 9)):
        key = list(lines)[rng.integers(len(lines))]
        pool.append((build.past(key, int(rng.choice([1, 1, 2, 3, 4, 19, 40]))), lines[key]))

    def polynomial(target, pool):
        chosen = list(dict(pool).items())
        terms = {(): target.mean}
        for _ in range(rng.choice([1, 3, 8, 20, 200]) if chosen else 0):
            term = tuple(sorted(rng.integers(len(chosen), size=rng.choice([1, 1, 2, 3, 4])).tolist()))
            size = target.training.width / np.prod([chosen[i][1].training.width for i in term])
            terms[term] = size * rng.normal() * rng.choice([1e-7, 0.01, 0.3, 1])
            if len(term) == 1 and 0.1 < size < 10 and rng.random() < 0.5:
                terms[term] = rng.choice([1, -1, 2, 0.5, 1.9, -0.93, 3])
        origins = tuple(float(rng.choice([signal.centre, signal.mean])) for _, signal in chosen)
        nodes = tuple(node for node, _ in chosen)
        return build.add(
            ops.Polynomial(nodes, origins, tuple(terms), tuple(map(float, terms.values())), trainable=True)
        )

    if rng.random() < 0.3:
        inner = _signal("inner", rng)
        pool.append((polynomial(inner, pool[:2]), inner))
    for number in range(rng.choice([0, 0, 1, 3]) if pool else 0):
        operands = [pool[-1], *(pool[i] for i in rng.integers(len(pool), size=rng.choice([0, 1, 2, 4])))]
        axes = tuple(signal.training.widened(rng.choice([0.5, 1, 3])) for _, signal in operands)
        result = _signal("table", rng)
        shape = rng.integers(2, 4 if len(axes) > 3 else 8, len(axes))
        cells = rng.uniform(result.training.low, result.training.high, shape)
        pool.append(
            (
                build.add(
                    ops.Table(f"table{number}", tuple(node for node, _ in operands), axes, cells, True)
                ),
                result,
            )
        )
    if pool and rng.random() < 0.25:
        premises, result = (
            [pool[i] for i in rng.integers(len(pool), size=rng.integers(1, 4))],
            _signal("blend", rng),
        )
        rules = range(rng.integers(1, 6))
        centres = tuple(
            tuple(rng.uniform(s.training.low, s.training.high) for _, s in premises) for _ in rules
        )
        widths = tuple(tuple(s.training.width * rng.uniform(0.2, 2) for _, s in premises) for _ in rules)
        values = tuple(polynomial(result, pool[:2]) for _ in rules)
        pool.append(
            (build.add(ops.Blend(tuple(node for node, _ in premises), centres, widths, values)), result)
        )
    if pool and rng.random() < 0.2:
        chosen, result = (
            [pool[i] for i in rng.integers(len(pool), size=rng.choice([2, 6, 10]))],
            _signal("net", rng),
        )
        standard = [
            ops.Polynomial((node,), (s.mean,), ((0,),), (1 / s.training.width,)) for node, s in chosen
        ]
        network = build.add(
            ops.Network(tuple(map(build.add, standard)), random_layers(len(chosen), result, rng))
        )
        pool.append((build.add(ops.Element(network, int(rng.integers(2)))), result))
    fed = []
    for channel, signal in enumerate(outputs):
        fed.append(
            (build.add(ops.Feedback(build.add(ops.Output(channel, polynomial(signal, pool))))), signal)
        )
        build.feed(("y", channel), fed[-1][0])
    for channel, node in enumerate(present):
        build.feed(("u", channel), node)
    if build.is_read("x"):
        limits = Span(state.limits.low, state.limits.high)
        at_rest = build.add(ops.Clamp("x", polynomial(state, fed[: rng.integers(0, 2)]), limits))
        build.feed("x", build.add(ops.Clamp("x", polynomial(state, pool + fed), limits)), rest=at_rest)
    return build.finish(memory=40)


class _Equations:
    """Makes random expressions of the values in its pool, which are all of about the size of 1."""

    def __init__(self, step, rng):
        self.step = step
        self.rng = rng
        self.pool = []

    def add_signal(self, value, signal):
        self.pool.append((value - signal.mean) / signal.training.width)

    def drawn(self, *shape):
        return self.step.stack(self.pool)[self.rng.integers(len(self.pool), size=shape)]

    def grow(self):
        makers = [
            self.product,
            self.quotient,
            self.function,
            self.function,
            self.select,
            self.matrix,
            self.table,
        ]
        self.pool.append(makers[self.rng.integers(len(makers))](*self.drawn(3)))

    def product(self, a, b, c):
        return 0.5 * a * b - self.step.parameter("gain", self.rng.normal(0, 0.5)) * c

    def quotient(self, a, b, c):
        choices = [
            lambda: a / (b * b + 0.5),
            lambda: -1 / (1 + abs(b)),
            lambda: (0.2 * a / b).clip(-1, 1),
            lambda: (b > 0.25).select(0.3 * a / b, c),
            lambda: (b < -0.25).select(0.3 / b, c),
            lambda: (abs(b - c) > 0.3).select(0.3 * a / (b - c), 0),
            lambda: 0.3 * a / b.clamp("divisor", Span(0.2, 3)),
        ]
        return self.rng.choice(choices)()

    def function(self, a, b, c):
        name = str(self.rng.choice(list(FUNCTIONS)))
        gain = self.rng.choice([0.1, 1, -1, 10])
        value = (gain * a.clip(-2, 2) + self.rng.choice([0, 0.37, 3])).apply(name)
        if name in ("exp", "floor") and gain == 10:
            return (self.rng.choice([1, 3]) * b.clip(-2, 0.5)).apply(name) / 4
        return 0.3 * value.clip(-5, 5) if name in ("exp", "log", "reciprocal") else 0.3 * value

    def select(self, a, b, c):
        choices = [
            lambda: (a < b + 0.1).select(c, a * b),
            lambda: (a >= 0.1).select(1, -0.5),
            lambda: (a * b <= 0).select(c, (c + 0.2).apply("sqrt")),
            lambda: a.minimum(b),
            lambda: (a + c).maximum(0),
            lambda: (a + c).clamp("guard", Span(-0.7, 0.8)),
        ]
        return self.rng.choice(choices)()

    def matrix(self, a, b, c):
        rows = int(self.rng.choice([1, 4, 9]))
        columns = int(self.rng.choice([3, 7, 26]))
        weights = self.rng.normal(0, columns**-0.5, (rows, columns))
        choices = [
            lambda: weights @ self.drawn(columns),
            lambda: self.drawn(2, columns) @ weights.T,
            lambda: weights @ self.step.stack([0.5, *self.drawn(columns - 1)]),
            lambda: self.drawn(2, 2) @ self.drawn(2, 2) / 4,
        ]
        results = self.rng.choice(choices)().reshape(-1)
        if self.rng.random() < 0.6:
            arguments = self.rng.choice([1, 4]) * results + self.rng.normal(0, 0.3, len(results))
            results = arguments.apply(str(self.rng.choice(["tanh", "tanh", "atan", "sin", "abs"])))
        return self.rng.normal(0, 0.5 * len(results) ** -0.5, len(results)) @ results

    def table(self, a, b, c):
        cells = self.rng.uniform(-1, 1, (3, 4))
        return self.step.value(ops.Table("curve", (a.node, b.node), (Span(-1.1, 0.9),) * 2, cells))

    def like(self, signal):
        """A mix of the newest expressions, in the signal's units."""
        mixed = self.rng.normal(0, 0.3, 3) @ self.step.stack([self.pool[-1], *self.drawn(2)])
        return signal.mean + signal.training.width * mixed


def random_equations(rng):
    """As a physical model or an imported network is written: with states, functions, selects and matrices."""
    inputs = [_signal(name, rng) for name in numbered("u", rng.integers(1, 3))]
    outputs = [_signal(name, rng) for name in numbered("y", rng.integers(1, 3))]
    step = Step(inputs, outputs)
    equations = _Equations(step, rng)
    for channel, signal in enumerate(inputs):
        equations.add_signal(step.input(channel), signal)
        raw = step.value(ops.RawInput(channel))
        if rng.random() < 0.1:
            equations.pool.append((raw < signal.mean).select(0.5, equations.pool[-1]))
    inner = [_signal(name, rng) for name in numbered("x", rng.integers(0, 3))]
    states = []
    for signal in inner:
        if rng.random() < 0.5:
            equations.grow()
        first = signal.training.low if rng.random() < 0.5 else equations.like(signal)
        states.append(step.state(signal.name, signal.limits, first))
    for state, signal in zip(states, inner, strict=True):
        equations.add_signal(state.value, signal)
    equations.add_signal(step.fed_back(0, lag=int(rng.choice([1, 3]))), outputs[0])
    for _ in range(rng.choice([1, 3, 6])):
        equations.grow()
    for channel, signal in enumerate(outputs):
        step.output(channel, equations.like(signal))
    for state, signal in zip(states, inner, strict=True):
        equations.grow()
        state.advance(state.value + rng.choice([0.01, 0.5]) * (equations.like(signal) - state.value))
    return step.finish(memory=3)


def any_graph(rng):
    return random_graph(rng) if rng.random() < 0.5 else random_equations(rng)


def random_record(graph, rows, rng):
    u, y = (
        np.array([rng.uniform(s.training.low, s.training.high, rows) for s in side])
        .reshape(len(side), rows)
        .T.copy()
        for side in (graph.inputs, graph.outputs)
    )
    return Record(u, y, np.array([0]), numbered("u", u.shape[1]), numbered("y", y.shape[1]))


def lowered(graph, arithmetic, bits=None):
    sides = (
        [Encoding.of(signal, bits or arithmetic.operand_bits) for signal in side]
        for side in (graph.inputs, graph.outputs)
    )
    return lower(graph, arithmetic, *sides)
