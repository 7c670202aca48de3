"""The options that several commands share."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from plant2c.models.families import DEFAULT_KIND, FAMILIES
from plant2c.targets.cores import CORES, DEFAULT_CORE
from plant2c.workflow.export import ExportOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Numbers(click.ParamType):
    """Numbers separated by commas or colons."""

    def __init__(self, kind: type[int] | type[float]) -> None:
        self._kind, self.name = kind, "N[,N...]" if kind is int else "V[,V...]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [self._kind(word) for word in re.split("," if self._kind is int else "[,:]", value)]
        except ValueError:
            kind = "whole numbers" if self._kind is int else "numbers"
            self.fail(f"{value!r} is not a list of {kind} separated by commas", param, ctx)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _joined(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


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


fitting = _together(
    click.option(
        "--model", "kind", type=click.Choice(list(FAMILIES)), default=DEFAULT_KIND, show_default=True
    ),
    click.option("--y-lags", type=Numbers(int), help="Use y(k-1) to y(k-N)."),
    click.option("--u-lags", type=Numbers(int), help="Use N samples of the input, from u(k-D) back."),
    click.option("--delay", type=Numbers(int), help="The dead time D, in samples."),
    click.option("--degree", type=int, metavar="N", help="The highest degree of a term."),
    click.option("--terms", type=int, metavar="N", help="Terms for each output, besides the constant."),
    click.option("--equation", help="The model itself, such as 'y[k] = 0.5*y[k-1] + a*u[k]'."),
    click.option("--ahead", type=int, metavar="N", help="Fit for N-step prediction instead of free run."),
    click.option("--seed", type=int, metavar="N", help="For the random parts of the search.  [default: 0]"),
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
    click.option("--u-range", type=Numbers(float), metavar="LOW:HIGH[,...]", help="Pin the inputs' ranges."),
    click.option("--y-range", type=Numbers(float), metavar="LOW:HIGH[,...]", help="Pin the outputs' ranges."),
    click.option(
        "--no-data", "data", flag_value=False, default=True, help="Keep the log's data out of the folder."
    ),
    click.option(
        "--new-interface", is_flag=True, help="Let an existing export's type, scales and offsets change."
    ),
    click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The export folder."),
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


def take_export_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove them from a command's arguments, which leaves the model's settings."""
    return {field.name: given.pop(field.name) for field in fields(ExportOptions)}


def stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
