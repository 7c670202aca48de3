"""The commands. Each parses, calls the library and prints."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from plant2c.cli import options, show
from plant2c.cli.options import Numbers
from plant2c.data.logs import read_like, read_logs
from plant2c.errors import Plant2cError
from plant2c.interop.importing import import_model
from plant2c.models.evaluate import evaluate
from plant2c.models.families import fitted_of
from plant2c.models.fitted import Fitted
from plant2c.models.fuzzy.rules import rules
from plant2c.models.verdict import warnings_of
from plant2c.paths import require_writable
from plant2c.progress import show_progress
from plant2c.targets.cores import CORES
from plant2c.targets.link import DEFAULT_BAUD
from plant2c.workflow.auto import make_model
from plant2c.workflow.build import build
from plant2c.workflow.currency import check_export
from plant2c.workflow.excite import KINDS, excite
from plant2c.workflow.export import export
from plant2c.workflow.inspect import inspect
from plant2c.workflow.mpc import mpc
from plant2c.workflow.rejection import PoorFitError
from plant2c.workflow.verify import verify

Paths = tuple[str, ...]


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
@options.reading
@click.option(
    "--test", "tests", metavar="LOG", multiple=True, help="A log to score on. The fit never sees it."
)
@options.init
@options.fitting
@options.compiler
@options.float32
@options.exporting
def build_command(logs: Paths, tests: Paths, init: int | None, kind: str, folder: str, **given: Any) -> None:
    """Fit a model, export it as verified C, and write a report."""
    columns = options.take(given, "u", "y")
    reading = options.take(given, *options.READING)
    exporting = options.typed(options.take(given, *options.EXPORTING))
    model = make_model(kind, **options.stated(given))
    record = read_logs(logs, **columns, **reading)
    test = read_like(record, tests, **reading) if tests else None
    try:
        show.build(build(model, record, folder, test=test, init=init, **exporting))
    except PoorFitError as rejection:
        show.rejected_build(rejection)
        raise


@main.command("fit")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=True)
@options.reading
@options.fitting
@click.option("--target", type=click.Choice(list(CORES)), help="The core that the model must suit.")
@click.option("-o", "--output", metavar="MODEL.json", required=True, help="The model file.")
def fit_command(logs: Paths, kind: str, target: str | None, output: str, **given: Any) -> None:
    """Fit a model. Whatever is not given is chosen by the error on held-out training data."""
    require_writable(Path(output).resolve().parent)
    Fitted.check_replaceable(Path(output))
    reading = options.take(given, "u", "y", *options.READING)
    model = make_model(kind, **options.stated(given)).fit_record(read_logs(logs, **reading), target)
    model.save(output)
    show.fit(model.fitted_, output)


@main.command("import")
@click.argument("source")
@click.option("--u-range", type=Numbers(float, ",:"), metavar="LOW:HIGH[,...]", help="The inputs' ranges.")
@click.option("--log", "logs", metavar="LOG", multiple=True, help="Take ranges from this, and score on it.")
@options.columns(required=False)
@options.reading
@click.option("--features", metavar="TERMS", help="What a network takes, as in 'y[k-1],u[k]'.")
@click.option("--window", type=int, metavar="N", help="How many samples it takes, if its file does not say.")
@click.option("--stream", is_flag=True, help="Keep its recurrent state, though its file has a window.")
@click.option(
    "--state", metavar="IN:OUT", multiple=True, help="An input, and the output that is its next value."
)
@click.option("-o", "--output", metavar="MODEL.json", required=True, help="The model file.")
def import_command(source: str, logs: Paths, output: str, **given: Any) -> None:
    """Make a model of an ONNX network, or of a physics file without unknowns. Nothing is fitted."""
    require_writable(Path(output).resolve().parent)
    Fitted.check_replaceable(Path(output))
    model = import_model(source, log=logs or None, **given)
    model.save(output)
    show.imported(model.fitted_, output)


@main.command("eval")
@click.argument("model")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=False)
@options.reading
@click.option("--ahead", type=int, metavar="N", help="Score N-step prediction instead of free run.")
@options.init
@options.as_json
def eval_command(model: str, logs: Paths, as_json: bool, **given: Any) -> None:
    """Score a model on a log. The columns are the model's own, unless -u and -y name others."""
    (show.json if as_json else show.evaluation)(evaluate(model, logs, **given))


@main.command("rules")
@click.argument("model")
@click.option("--all", "every", is_flag=True, help="Also the rules that no training data covered.")
def rules_command(model: str, every: bool) -> None:
    """List a fuzzy model's rules as IF-THEN text."""
    fitted = fitted_of(model)
    show.lines(rules(fitted, every=every))
    show.warnings(warnings_of(fitted), err=True)


@main.command("export")
@click.argument("model")
@options.compiler
@options.float32
@options.exporting
@options.check
def export_command(model: str, folder: str, check: bool, **given: Any) -> None:
    """Write a model as fixed-point C, proved free of overflow and verified, with a report."""
    if check:
        _check(model, folder, options.typed(given))
    else:
        show.export(export(model, folder, **options.typed(given)))


@main.command("mpc")
@click.argument("model")
@options.controlling
@options.compiler
@options.exporting
@options.check
def mpc_command(model: str, folder: str, check: bool, **given: Any) -> None:
    """Export a model with a predictive controller that keeps within these limits."""
    if check:
        _check(model, folder, options.typed(given))
    else:
        show.export(mpc(model, folder, **options.typed(given)))


def _check(model: str, folder: str, given: dict[str, Any]) -> None:
    check_export(model, folder, **given)
    show.lines([f"{folder} is up to date"])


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
@click.option("--port", help="Check a board on this serial port, or pyserial URL.")
@click.option("--baud", type=int, metavar="N", default=DEFAULT_BAUD, show_default=True)
@click.option("--log", "logs", metavar="LOG", multiple=True, help="Play this log as well.")
@options.reading
@options.init
@options.budget
@click.option("--max-rmse", type=Numbers(float), help="The most free-run error on that log.")
@click.option("--junit", metavar="FILE", help="Write the results as JUnit XML.")
@options.as_json
def verify_command(folder: str, logs: Paths, as_json: bool, **given: Any) -> None:
    """Compile an export's C as it stands, and compare it bit for bit with the Python reference."""
    result = verify(folder, log=logs or None, **given)
    (show.json if as_json else show.verification)(result)
    sys.exit(0 if result.passed else 1)


@main.command("inspect")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@options.columns(required=False)
@options.reading
@options.as_json
def inspect_command(logs: Paths, as_json: bool, **given: Any) -> None:
    """Describe a log, and say what in it would spoil a fit. Several files are joined by time."""
    (show.json if as_json else show.inspection)(inspect(logs, **given))


@main.command("excite")
@click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), default="aprbs", show_default=True)
@click.option("--u-min", type=Numbers(float), required=True, help="The lowest value of each input.")
@click.option("--u-max", type=Numbers(float), required=True, help="The highest.")
@click.option("--rate", type=Numbers(float), help="The largest change per sample.")
@click.option("--start", type=Numbers(float), help="Where each input is when the experiment begins.")
@click.option("--samples", type=int, metavar="N", default=2000, show_default=True)
@click.option("--sample-time", type=options.Seconds(), help="Adds a time column, and puts --band in Hz.")
@click.option("--hold", type=Numbers(int, ",:"), metavar="MIN:MAX", help="APRBS: samples at each level.")
@click.option(
    "--band",
    type=Numbers(float, ",:"),
    metavar="LOW:HIGH",
    help="Multisine, chirp: Hz, or cycles per sample.",
)
@click.option("-u", "names", metavar="NAMES", help="The columns' names, separated by commas.")
@click.option("--seed", type=int, metavar="N", default=0, show_default=True)
@click.option("--force", is_flag=True, help="Replace an existing file.")
@click.option("-o", "--output", metavar="LOG", required=True, help="The CSV file to write.")
def excite_command(names: str | None, output: str, force: bool, **given: Any) -> None:
    """Write the inputs for an experiment, within amplitude and rate limits."""
    result = excite(names=[name.strip() for name in names.split(",")] if names else None, **given)
    result.save(output, replace=force)
    show.excitation(result, output)
