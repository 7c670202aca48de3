"""A float32 graph as the files of src/."""

from collections import Counter
from collections.abc import Sequence

from plant2c.emit.floats.arithmetic import Constants
from plant2c.emit.floats.step import Access, Body
from plant2c.emit.source import MEANINGS, model_context
from plant2c.emit.state import History, advance, public_states, suits_a_ring
from plant2c.emit.text import Identifiers, Statement, check_name, render, runtime_files
from plant2c.floating.program import Feedback, FloatProgram, Network, Past

# What templates/float/NAME.c.jinja names itself, after the export's name.
_OWN_NAMES = ("u_mean", "y_mean", "gates", "believes", "advance", "step", "observe", "init", "init_at")


def histories_of(program: FloatProgram) -> list[History]:
    names = Identifiers()
    taps = Counter(op.line for op in program.nodes if isinstance(op, Past))
    return [
        History(names.claim(line.name), line.depth, suits_a_ring(line.depth, taps[index]))
        for index, line in enumerate(program.lines)
    ]


def headers_for(program: FloatProgram) -> list[str]:
    """Of the runtime, for the program's arithmetic. Each may need those before it."""
    headers = ["float", "float_model"]
    networks = [op for op in program.nodes if isinstance(op, Network)]
    if networks:
        headers.append("float_network")
    if any(op.with_slopes for op in networks):
        headers.append("network_slopes")
    return headers


def float_files(program: FloatProgram, name: str, description: Sequence[str] = ()) -> dict[str, str]:
    """By path within an export."""
    check_name(name)
    histories = histories_of(program)
    constants = Constants(name, _OWN_NAMES)

    def past(op: Past) -> str:
        return histories[op.line].word(op.lag)

    sources = [line.source for line in program.lines]
    step = Body(program, constants, Access("step", "s->u_held", past), [*program.results, *sources])
    rest = Body(program, constants, Access("rest", "s->u_held", past), [line.rest for line in program.lines])
    # The stores come last, so that the caller's arrays may overlap.
    stores = advance(histories, [step.texts[node] for node in sources])
    outputs = [
        Statement(f"y[{channel}] = {step.texts[node]};") for channel, node in enumerate(program.results)
    ]
    headers = headers_for(program)
    context = model_context(program, name, description) | {
        "flags": MEANINGS,
        "headers": headers,
        "histories": histories,
        "states": public_states(
            histories, [(line.public_name, line.centre, line.scale) for line in program.lines]
        ),
        "has_ring": any(history.is_ring for history in histories),
        "arrays": constants.arrays.values(),
        "step": [*step.paragraphs, *filter(None, [stores]), outputs],
        "rests_on_outputs": any(isinstance(program.nodes[node], Feedback) for node in rest.texts),
        "rest": rest.paragraphs,
        "fills": [
            (history, rest.texts[line.rest]) for history, line in zip(histories, program.lines, strict=True)
        ],
    }
    files = {f"src/{name}{end}": render(f"float/NAME{end}", **context) for end in (".h", ".c")}
    files[f"src/{name}_units.h"] = render("learner/NAME_units.h", **context)
    return files | runtime_files(*headers, "screen")
