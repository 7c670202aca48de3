"""The commands. Each parses, calls the library and prints."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from plant2c.cli import options, show
from plant2c.data.logs import read_logs
from plant2c.errors import Plant2cError
from plant2c.models.families import fitted_of, make_model
from plant2c.models.fitted import Fitted
from plant2c.progress import show_progress
from plant2c.targets.cores import CORES
from plant2c.verification.check import verify
from plant2c.workflow.build import build
from plant2c.workflow.evaluate import evaluate
from plant2c.workflow.export import export


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may be in any script
        try:
            with show_progress():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Plant2cError, OSError, MemoryError) as error:
            click.echo(f"error: {str(error) or 'out of memory'}", err=True)
            ctx.exit(error.exit_status if isinstance(error, Plant2cError) else 2)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="plant2c")
def main() -> None:
    """From a log of a plant to verified fixed-point C.

    The exit status is 0 when all is well, 1 when a check failed, and 2 for bad input.
    """


@main.command("build")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=True)
@click.option("--test", "tests", metavar="LOG", multiple=True, help="A log to score on. It decides nothing.")
@options.init
@options.fitting
@options.compiler
@options.exporting
def build_command(
    logs: tuple[str, ...],
    u: str | None,
    y: str,
    tests: tuple[str, ...],
    init: int | None,
    kind: str,
    cc: tuple[str, ...],
    folder: str,
    **settings: Any,
) -> None:
    """Fit a model, export it as C, and verify that C."""
    exporting = options.take_export_options(settings)
    model = make_model(kind, **options.stated(settings))
    result = build(model, read_logs(logs, u, y), folder, test=tests or None, init=init, cc=cc, **exporting)
    show.build(result, tested=bool(tests))
    sys.exit(0 if result.verification.passed else 1)


@main.command("fit")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=True)
@options.fitting
@click.option("-o", "--output", metavar="MODEL.json", required=True, help="The model file.")
def fit_command(
    logs: tuple[str, ...], u: str | None, y: str, kind: str, output: str, **settings: Any
) -> None:
    """Fit a model. Whatever is not given is chosen by the error on held-out training data."""
    Fitted.check_replaceable(Path(output))
    model = make_model(kind, **options.stated(settings)).fit_record(read_logs(logs, u, y))
    model.save(output)
    show.fit(model.fitted_, output)


@main.command("eval")
@click.argument("model")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=False)
@click.option("--ahead", type=int, metavar="N", help="Score N-step prediction instead of free run.")
@options.init
@options.as_json
def eval_command(
    model: str,
    logs: tuple[str, ...],
    u: str | None,
    y: str | None,
    ahead: int | None,
    init: int | None,
    as_json: bool,
) -> None:
    """Score a model on a log. The columns are the model's own, unless -u and -y name others."""
    fitted = fitted_of(model)
    result = evaluate(fitted, fitted.matching(logs, u, y), ahead=ahead, init=init)
    (show.json if as_json else show.evaluation)(result)


@main.command("export")
@click.argument("model")
@options.exporting
def export_command(model: str, folder: str, **exporting: Any) -> None:
    """Write a model as fixed-point C, proved free of overflow."""
    show.export(export(model, folder, **exporting))


@main.command("verify")
@click.argument("folder", metavar="DIR")
@click.option(
    "--target",
    "targets",
    type=click.Choice([*CORES, "all"]),
    multiple=True,
    help="[default: host and the export's]",
)
@options.compiler
@click.option("--log", "logs", metavar="LOG", multiple=True, help="Play this log as well.")
@options.as_json
def verify_command(
    folder: str, targets: tuple[str, ...], cc: tuple[str, ...], logs: tuple[str, ...], as_json: bool
) -> None:
    """Compile an export's C as it stands, and compare it bit for bit with the Python reference."""
    result = verify(folder, targets=targets, cc=cc, log=logs or None)
    (show.json if as_json else show.verification)(result)
    sys.exit(0 if result.passed else 1)
