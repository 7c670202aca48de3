"""The options that several commands share."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click
from click.core import ParameterSource

from plant2c.cli.settings import options_of
from plant2c.data.reading import ReadingOptions
from plant2c.data.table import plain
from plant2c.data.units import SECONDS_IN
from plant2c.models.families import FAMILIES
from plant2c.targets.cores import CORES, DEFAULT_CORE
from plant2c.workflow.auto import Auto
from plant2c.workflow.destination import DEAD_ZONE, ExportOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """A list of numbers."""

    def __init__(self, kind: type[int] | type[float], separators: str = ",") -> None:
        self._separators = f"[{separators}]"
        self._kind = kind
        self.name = "N[,N...]" if kind is int else "V[,V...]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [self._kind(word) for word in re.split(self._separators, value)]
        except ValueError:
            kind = "whole numbers" if self._kind is int else "numbers"
            self.fail(f"{value!r} is not a list of {kind} separated by commas", param, ctx)


class Seconds(click.ParamType):  # type: ignore[type-arg]
    """A number of seconds, or a number and a unit."""

    name = "SECONDS"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number, unit = re.split(r"(?=[^\W\d]*$)", str(value).strip(), maxsplit=1)
        try:
            return float(f"{float(number) * SECONDS_IN[plain(unit) or 's']:.12g}")
        except (ValueError, KeyError):
            self.fail(f"{value!r} is not a time such as 0.01 or 10ms", param, ctx)


class Amount(click.ParamType):  # type: ignore[type-arg]
    """A whole number. Of bytes, it may be in K, which is 1,024."""

    name = "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d{1,12})\s*(k|kb|kib)?", str(value).strip().lower())
        if not match or (match[2] and "instructions" in str(param and param.name)):
            self.fail(f"{value!r} is not a whole number", param, ctx)
        return int(match[1]) * (1024 if match[2] else 1)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _joined(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def _if_any(
    _context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    return values or None


def columns(required: bool) -> Decorator:
    return _together(
        click.option(
            "-u",
            "u",
            metavar="COLS",
            multiple=True,
            callback=_joined,
            help="Inputs: names or positions from 1.",
        ),
        click.option(
            "-y",
            "y",
            metavar="COLS",
            multiple=True,
            callback=_joined,
            required=required,
            help="Outputs, likewise.",
        ),
    )


budget = _together(
    click.option("--max-flash", type=Amount(), help="Bytes of flash on the target."),
    click.option("--max-ram", type=Amount(), help="Bytes for a state and the stack."),
    click.option("--max-instructions", type=Amount(), help="The most in a call."),
)

fitting = _together(
    click.option(
        "--hold-missing",
        is_flag=True,
        help="A missing output keeps its last value, instead of splitting the log.",
    ),
    click.option(
        "--model", "kind", type=click.Choice([Auto.KIND, *FAMILIES]), default=Auto.KIND, show_default=True
    ),
    budget,
    *options_of([Auto, *FAMILIES.values()], Numbers(int)),
)

exporting = _together(
    click.option(
        "--target", type=click.Choice(list(CORES)), help=f"The core to suit.  [default: {DEFAULT_CORE}]"
    ),
    click.option("--bits", type=click.Choice(["auto", "16", "32"]), default="auto", show_default=True),
    click.option("--name", help="What C names begin with.  [default: model]"),
    click.option(
        "--tolerance",
        type=Numbers(float),
        help="RMS distance of the C from the float model, in output units.",
    ),
    click.option(
        "--u-range", type=Numbers(float, ",:"), metavar="LOW:HIGH[,...]", help="Pin the inputs' ranges."
    ),
    click.option(
        "--y-range", type=Numbers(float, ",:"), metavar="LOW:HIGH[,...]", help="Pin the outputs' ranges."
    ),
    click.option(
        "--no-data", "data", flag_value=False, default=True, help="Keep the log's data out of the folder."
    ),
    click.option(
        "--new-interface", is_flag=True, help="Let an existing export's type, scales and offsets change."
    ),
    click.option("--accept-poor-fit", is_flag=True, help="Write C for a model that the verdict rejects."),
    click.option("--reset-options", is_flag=True, help="Forget the options that the folder was made with."),
    click.option("--onnx", is_flag=True, help="Also write the float and the integer model as ONNX."),
    click.option("--fmu", is_flag=True, help="Also wrap the C as an FMI co-simulation unit."),
    click.option("--jacobians", is_flag=True, help="Also write C for Jacobians and rollouts."),
    click.option(
        "--estimator", is_flag=True, help="Also write a Kalman estimator, with a band and an alarm."
    ),
    click.option("--learn", is_flag=True, help="Export float32 C that goes on learning."),
    click.option("--memory", type=int, metavar="N", help="The samples that a learner remembers."),
    click.option(
        "--dead-zone",
        type=float,
        metavar="V",
        default=DEAD_ZONE,
        show_default=True,
        help="Adapt only above this many times the training error.",
    ),
    click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The export folder."),
)

# Apart from `exporting`, since for `mpc` this name means the solver's arithmetic.
float32 = click.option("--float32", is_flag=True, help="Export float32 C, for a core with an FPU.")

check = click.option("--check", is_flag=True, help="Write nothing, and fail if the folder is out of date.")

controlling = _together(
    click.option(
        "--u-min", type=Numbers(float), help="The lowest value of each input. A new folder needs it."
    ),
    click.option("--u-max", type=Numbers(float), help="The highest, likewise."),
    click.option("--rate", type=Numbers(float), help="The largest change per sample."),
    click.option(
        "--u-safe",
        type=Numbers(float),
        help="The move after a lasting sensor fault.  [default: off; an integrating plant needs one]",
    ),
    click.option("--y-min", type=Numbers(float), help="Soft limits on the outputs; -inf for none."),
    click.option("--y-max", type=Numbers(float), help="Likewise."),
    click.option(
        "--disturbance",
        metavar="COLS",
        multiple=True,
        callback=_joined,
        help="Inputs that are measured, and not moved.",
    ),
    click.option(
        "--horizon", type=int, metavar="N", help="Samples to look ahead.  [default: from the model]"
    ),
    click.option("--y-weight", type=Numbers(float), help="On each output's squared error.  [default: 1]"),
    click.option(
        "--move-weight", type=Numbers(float), help="On each input's squared change.  [default: 0.1]"
    ),
    click.option("--iterations", type=int, metavar="N", help="Of ADMM, for each sample.  [default: 20]"),
    click.option("--float32", is_flag=True, help="Solve in floating point."),
)

init = click.option(
    "--init", type=int, metavar="N", help="Measured outputs that set the state, and are not scored."
)
compiler = click.option(
    "--cc",
    metavar="COMMAND",
    multiple=True,
    help="Your gcc or clang, with any flags, for the cores it builds for.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


reading = _together(
    click.option(
        "--time",
        metavar="COL",
        help="The time column, with its unit as in 'stamp [us]'; or none.  [default: found by its name]",
    ),
    click.option(
        "--sample-time", type=Seconds(), help="Resample to this. For a log without times, state it."
    ),
    click.option("--decimal", metavar="MARK", help="The decimal mark, where 1,839 could be either."),
    click.option("--encoding", metavar="NAME", help="Of a text that is not Unicode or Windows-1252."),
    click.option(
        "--missing",
        metavar="VALUE",
        multiple=True,
        callback=_if_any,
        help="A number or word that stands for no reading. none believes every number.",
    ),
    click.option(
        "--unwrap",
        metavar="COL[:PERIOD]",
        multiple=True,
        callback=_if_any,
        help="An angle or a counter, to be made continuous.",
    ),
    click.option("--bridge", type=Seconds(), help="The longest pause to interpolate over. 0 bridges none."),
)

READING = tuple(ReadingOptions.__annotations__)
EXPORTING = tuple(field.name for field in fields(ExportOptions))


def take(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these from a command's arguments. What is left at the end are the model's settings."""
    return {name: given.pop(name) for name in names}


def stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def typed(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are on the command line. A default must not replace an option that a folder keeps."""
    source_of = click.get_current_context().get_parameter_source
    return {name: value for name, value in settings.items() if source_of(name) == ParameterSource.COMMANDLINE}
