"""Measuring an export's Jacobians and rollouts against the float model. This is not bit for bit."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.emit.slopes_source import state_views
from plant2c.emit.text import render
from plant2c.errors import CheckError
from plant2c.fixed.program import Program, decode, encode
from plant2c.graph.linear import Linearisation, state_sizes
from plant2c.graph.ops import Graph
from plant2c.graph.simulate import Simulator
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.host import Host
from plant2c.verification.results import TargetResult

MOVES, HORIZON = 3, 12

_POINTS = 5
_ALLOWED = (
    0.05  # of the largest slope; a difference across a table's knot is not the derivative on either side
)


@dataclass(frozen=True)
class Slopes:
    """What the C gave at one point, in engineering units."""

    state: Floats
    moves: Floats
    jacobian: Floats
    """[[a, b], [c, d]]"""
    y: Floats
    rollout: Floats


def sampled(
    program: Program, name: str, sources: Sequence[Path], record: Record
) -> Iterator[tuple[Slopes, Slopes]]:
    """In integers and in float32, at points along the record."""
    views, m, p = state_views(program), len(program.inputs), len(program.outputs)
    n, words = len(views), np.hstack([encode(program.inputs, record.u), encode(program.outputs, record.y)])
    shapes = (n, n), (n, m), (p, n), (p, m), (HORIZON, p), (HORIZON, p, MOVES, m), (n,)
    cuts = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    x_scales, x_offsets = np.array([(view.scale, view.offset) for view in views]).reshape(-1, 2).T
    u_scales, y_scales = (
        np.array([port.encoding.scale for port in ports]) for ports in (program.inputs, program.outputs)
    )

    def parts(values: np.ndarray) -> list[Floats]:
        return [
            part.reshape(shape).astype(float)
            for part, shape in zip(np.split(values, cuts[:-1]), shapes, strict=True)
        ]

    with tempfile.TemporaryDirectory(prefix="plant2c-", ignore_cleanup_errors=True) as scratch:
        harness, sizes = (
            Path(scratch, "p2c_harness.c"),
            {"states": n, "inputs": m, "outputs": p, "priming": program.memory},
        )
        harness.write_text(
            render("slopes/harness.c", name=name, moves=MOVES, horizon=HORIZON, **sizes), encoding="utf-8"
        )
        host = Host(
            bundled_compiler(), [*sources, harness], [f"-I{sources[0].absolute().parent}"], Path(scratch)
        )
        for first in np.linspace(0, len(words), _POINTS + 2)[1:-1].astype(int):
            rows = words.take(np.arange(first, first + program.memory + MOVES), axis=0, mode="wrap")
            reply = host.call("p2c_run", rows.astype(np.int32).tobytes(), 8 * cuts[-1], 120)
            moves = decode(program.inputs, rows[-MOVES:, :m])
            a, b, c, d, y, rollout, x = parts(np.frombuffer(reply, np.int32, cuts[-1]))
            jacobian = (
                np.block([[a, b], [c, d]])
                * np.r_[x_scales, y_scales][:, None]
                / np.r_[x_scales, u_scales]
                / 2**20
            )
            rollout *= y_scales[:, None, None] / u_scales / 2**20
            whole = Slopes(
                x_offsets + x * x_scales,
                moves,
                jacobian,
                decode(program.outputs, y.astype(np.int64)),
                rollout,
            )
            a, b, c, d, y, rollout, x = parts(np.frombuffer(reply, np.float32, offset=4 * cuts[-1]))
            yield whole, Slopes(x, moves, np.block([[a, b], [c, d]]), y, rollout)


def check_slopes(
    program: Program, graph: Graph, name: str, sources: Sequence[Path], record: Record
) -> TargetResult:
    where = "host", False, bundled_compiler().description
    try:
        errors = np.median(
            [
                [_error(Simulator(graph), found) for found in pair]
                for pair in sampled(program, name, sources, record)
            ],
            axis=0,
        )
        for kind, error in zip(("integer", "float32"), errors, strict=True):
            if not error <= _ALLOWED:
                raise CheckError(
                    f"the {kind} slopes differ from the float model's by {error:.1%}, "
                    f"and {_ALLOWED:.0%} is allowed"
                )
    except CheckError as error:
        return TargetResult(*where, 0, str(error), exact=False, part="slopes")
    return TargetResult(*where, _POINTS, None, exact=False, part="slopes")


def _error(simulator: Simulator, found: Slopes) -> float:
    graph, state = simulator.graph, found.state
    u_sizes, y_sizes = (
        np.array([signal.limits.width for signal in side]) for side in (graph.inputs, graph.outputs)
    )
    carried, rollout, jacobians = np.zeros((len(state), MOVES * len(u_sizes))), [], []
    for sample in range(HORIZON):
        move = min(sample, MOVES - 1)
        linear, chosen = (
            Linearisation.at(simulator, state, found.moves[move]),
            np.kron(np.eye(MOVES)[move], np.eye(len(u_sizes))),
        )
        jacobians.append(np.block([[linear.a, linear.b], [linear.c, linear.d]]))
        rollout.append(linear.c @ carried + linear.d @ chosen)
        carried, state = linear.a @ carried + linear.b @ chosen, simulator.step(state, found.moves[move])[1]
    per_range = np.r_[state_sizes(graph), u_sizes] / np.r_[state_sizes(graph), y_sizes][:, None]
    pairs = (
        (found.jacobian, jacobians[0], per_range),
        (found.rollout, np.reshape(rollout, found.rollout.shape), u_sizes / y_sizes[:, None, None]),
    )
    return max(
        np.abs((ours - exact) * unit).max() / (np.abs(exact * unit).max() + 1e-3)
        for ours, exact, unit in pairs
    )
