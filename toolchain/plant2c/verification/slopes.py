"""Checking an export's Jacobians and rollouts: the C bit for bit, and their accuracy against float64."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats, Integers, Record
from plant2c.emit.text import render
from plant2c.errors import CheckError
from plant2c.fixed import interpreter as integers
from plant2c.fixed.program import Program, decode, encode
from plant2c.floating import interpreter as floats
from plant2c.floating.program import FloatProgram, Network
from plant2c.graph.layers import products
from plant2c.graph.linear import state_sizes
from plant2c.graph.ops import Graph
from plant2c.graph.simulate import Simulator
from plant2c.jacobians.lower import state_encodings
from plant2c.jacobians.program import SLOPE_FRACTION_BITS, Jacobians
from plant2c.jacobians.reference import Slopes, float_slopes, in_own_unit, integer_slopes
from plant2c.targets.compilers import Compiler, compilers_for
from plant2c.targets.cores import HOST, Core
from plant2c.targets.host import Host
from plant2c.verification.compiled import scratch_folder
from plant2c.verification.results import TargetResult

MOVES = 3
HORIZON = 12

_USUAL_POINTS = 5  # along the stored data
_PAST_LIMITS = 1.02  # times the limits, for a move that is clamped
_SECONDS = 600

# In one pass through the networks. With more, whole rollouts take an emulated core without an FPU minutes.
_MOST_EMULATED_PRODUCTS = 10_000

# Of the largest slope, with every signal counted by its range. Rounding leaves far less: this is to catch a
# model whose worst case leaves the integers no digits.
_ALLOWED_ERROR = 0.01
_LEAST_SLOPE = 1e-3  # where the model is flatter, errors count against this


@dataclass(frozen=True)
class Point:
    """Samples to observe and a plan of moves, with what the C must give then."""

    observed: Integers
    """Rows of the inputs and the outputs, in the words of the C interface."""
    moves: Integers
    float_moves: NDArray[np.float32]
    in_floats: Slopes
    in_words: Slopes | None = None
    status: int = 0
    brief: "Point | None" = None
    """For a large network: this point over one sample, which is then all that an emulated core checks."""

    @property
    def request(self) -> bytes:
        return np.append(self.observed, self.moves).astype("<i4").tobytes() + self.float_moves.tobytes()

    def replies(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """In the harness's order, each with the function that gives it."""
        yield from _by_function(self.in_floats, "float_state", "float_jacobians", "float_rollout")
        if self.in_words:
            yield from _by_function(self.in_words, "state_vector", "jacobians", "rollout")
            yield "rollout (its status)", np.array([self.status], np.int32)


def _by_function(
    slopes: Slopes, state: str, jacobians: str, rollout: str
) -> Iterator[tuple[str, NDArray[Any]]]:
    yield state, slopes.state
    states = len(slopes.state)
    blocks = [block for rows in np.vsplit(slopes.jacobian, [states]) for block in np.hsplit(rows, [states])]
    for letter, block in zip("abcd", blocks, strict=True):
        yield f"{jacobians} ({letter})", block
    yield f"{rollout} (y)", slopes.y
    yield f"{rollout} (slopes)", slopes.rollout


def standard_points(jacobians: Jacobians, model: Program | FloatProgram, record: Record) -> list[Point]:
    """Along the record. The last has moves that are at a limit, missing, and beyond a limit."""
    observed = model.memory + 1
    points = []
    for number, first in enumerate(np.linspace(0, len(record), _USUAL_POINTS + 2, dtype=int)[1:]):
        rows = np.arange(first, first + observed + MOVES) % len(record)
        words = np.hstack([encode(model.inputs, record.u[rows]), encode(model.outputs, record.y[rows])])
        moves = record.u[rows[observed:]]
        if number == _USUAL_POINTS:
            limits = [port.limits for port in model.inputs]
            moves = np.array([[span.high, np.nan, span.widened(_PAST_LIMITS).low] for span in limits]).T
        point = _point(jacobians, model, words[:observed], moves, HORIZON)
        if number == 0 and _network_products(jacobians) > _MOST_EMULATED_PRODUCTS:
            point = replace(point, brief=_point(jacobians, model, words[:observed], moves[:1], horizon=1))
        points.append(point)
    return points


def _network_products(jacobians: Jacobians) -> int:
    networks = [op for op in jacobians.floats.step.nodes if isinstance(op, Network) and op.with_slopes]
    return sum(products(op.layers, len(op.operands)) for op in networks)


def _point(
    jacobians: Jacobians, model: Program | FloatProgram, observed: Integers, plan: Floats, horizon: int
) -> Point:
    inputs = len(model.inputs)
    moves = encode(model.inputs, plan)
    float_moves = np.ascontiguousarray(plan, np.float32)
    if isinstance(model, FloatProgram):
        running = floats.Interpreter(model)
        _observe(running, observed.astype(np.int32).view(np.float32), inputs)
        frames = [
            (line.centre, line.scale) for line in jacobians.floats.step.lines for _ in range(line.depth)
        ]
        x = [in_own_unit(kept, *frame) for kept, frame in zip(running.state, frames, strict=False)]
        found = float_slopes(jacobians.floats, np.array(x, np.float32), float_moves, horizon)
        return Point(observed, moves, float_moves, found)

    assert jacobians.integers
    start = integers.Interpreter(model)
    _observe(start, observed.tolist(), inputs)
    in_words, status = integer_slopes(jacobians.integers, model, start, moves.tolist(), horizon)
    x = [
        in_own_unit(word, e.offset, e.scale)
        for word, e in zip(in_words.state, state_encodings(model), strict=True)
    ]
    found = float_slopes(jacobians.floats, np.array(x, np.float32), float_moves, horizon)
    return Point(observed, moves, float_moves, found, in_words, status)


def _observe(reference: Any, rows: Any, inputs: int) -> None:
    reference.init_at(rows[0][:inputs], rows[0][inputs:])
    for row in rows:
        reference.step(row[:inputs], row[inputs:])


def check_slopes(
    points: Sequence[Point],
    name: str,
    sources: Sequence[Path],
    cores: Sequence[Core],
    cc: str | Sequence[str] = (),
) -> list[TargetResult]:
    """On the host in place of an AVR, whose RAM would not hold the replies."""
    cores = list(dict.fromkeys(HOST if core.architecture == "avr" else core for core in cores))
    results = []
    for core, compiler in zip(cores, compilers_for(cores, cc, others=True), strict=True):
        brief = points[0].brief
        checked = [brief] if brief and core != HOST else points
        try:
            _compare(checked, name, _replies(checked, name, sources, core, compiler))
            fault = None
        except CheckError as error:
            fault = str(error)
        matched = 0 if fault else sum(len(point.in_floats.y) for point in checked)
        results.append(
            TargetResult(core.name, core != HOST, compiler.description, matched, fault, part="slopes")
        )
    return results


def _replies(
    points: Sequence[Point], name: str, sources: Sequence[Path], core: Core, compiler: Compiler
) -> bytes:
    first = points[0]
    text = render(
        "slopes/harness.c",
        name=name,
        states=len(first.in_floats.state),
        inputs=first.moves.shape[1],
        outputs=first.in_floats.y.shape[1],
        priming=len(first.observed),
        moves=len(first.moves),
        horizon=len(first.in_floats.y),
        points=len(points),
        has_integers=first.in_words is not None,
        emulated=core != HOST,
    )
    with scratch_folder() as scratch:
        harness = scratch / "p2c_harness.c"
        harness.write_text(text, encoding="utf-8")
        build = [*sources, harness], [f"-I{sources[0].absolute().parent}"], scratch
        from plant2c.targets.emulator import Emulator  # unicorn is slow to import

        machine = Host(compiler, *build) if core == HOST else Emulator(core, compiler, *build)
        size = sum(expected.nbytes for point in points for _, expected in point.replies())
        return machine.call("p2c_run", b"".join(point.request for point in points), size, _SECONDS)


def _compare(points: Sequence[Point], name: str, reply: bytes) -> None:
    offset = 0
    for number, point in enumerate(points):
        for function, table in point.replies():
            expected = table.ravel()
            found = np.frombuffer(reply, expected.dtype, expected.size, offset)
            offset += expected.nbytes
            for place in np.flatnonzero(found.view(np.int32) != expected.view(np.int32)):
                raise CheckError(
                    f"first mismatch at point {number}, in element {place} of {name}_{function}: "
                    f"the C gives {found[place]} and the reference {expected[place]}"
                )


def in_own_units(point: Point, model: Program) -> Slopes:
    """Its integer slopes."""
    words = point.in_words
    assert words
    encodings = state_encodings(model)
    x_scales = np.array([encoding.scale for encoding in encodings])
    u_scales = np.array([port.encoding.scale for port in model.inputs])
    y_scales = np.array([port.encoding.scale for port in model.outputs])
    one = 2.0**SLOPE_FRACTION_BITS
    return Slopes(
        np.array([encoding.offset for encoding in encodings]) + words.state * x_scales,
        words.jacobian / one * np.append(x_scales, y_scales)[:, None] / np.append(x_scales, u_scales),
        decode(model.outputs, words.y),
        words.rollout / one * y_scales[:, None, None] / u_scales,
    )


def require_accuracy(points: Sequence[Point], model: Program | FloatProgram, graph: Graph) -> None:
    """Raise CheckError unless the Jacobians are near the float64 model's. This is measured, not proved."""
    simulator = Simulator(graph)
    x_sizes = state_sizes(graph)
    columns = np.append(x_sizes, [signal.limits.width for signal in graph.inputs])
    rows = np.append(x_sizes, [signal.limits.width for signal in graph.outputs])
    per_range = columns / rows[:, None]

    def error(found: Slopes, u: Floats) -> float:
        exact = np.roll(simulator.step_jacobian(found.state.astype(float), u), -len(graph.outputs), axis=0)
        largest = max(np.abs(exact * per_range).max(), _LEAST_SLOPE)
        return np.abs((found.jacobian - exact) * per_range).max() / largest

    usual = points[:_USUAL_POINTS]
    errors = {"float32": [error(point.in_floats, point.float_moves[0].astype(float)) for point in usual]}
    if isinstance(model, Program):
        errors["integer"] = [error(in_own_units(p, model), decode(model.inputs, p.moves)[0]) for p in usual]
    for kind, found in errors.items():
        # The median, since rounding can put a point on the other side of a knot.
        if not (median := np.median(found)) <= _ALLOWED_ERROR:
            raise CheckError(
                f"the {kind} Jacobian differs from the float model's by {median:.1%}, "
                f"and {_ALLOWED_ERROR:.0%} is allowed, so nothing was written. "
                "Try other ranges, or leave out --jacobians"
            )
