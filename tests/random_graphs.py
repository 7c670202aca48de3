"""Random real graphs, with every operation and signals of every size."""

import numpy as np
from plant2c.data.record import Record, numbered
from plant2c.data.signals import Signal, Span
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.lower import lower
from plant2c.graph import ops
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
    inputs = [_signal(name, rng) for name in numbered("u", rng.integers(0, 4))]
    outputs = [_signal(name, rng) for name in numbered("y", rng.integers(1, 3))]
    build = ops.GraphBuilder(inputs, outputs)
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
