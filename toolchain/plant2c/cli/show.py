"""What the commands print."""

from collections.abc import Iterable, Sequence

import click
import msgspec

from plant2c.emit.manifest import Cost
from plant2c.models.fitted import Fitted
from plant2c.verification.check import Verification
from plant2c.workflow.build import Build
from plant2c.workflow.evaluate import Evaluation
from plant2c.workflow.export import Export

Errors = Sequence[float] | None


def json(result: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(result), indent=2))


def fit(fitted: Fitted, path: str) -> None:
    _model(fitted)
    _say("", f"Saved in {path}")


def evaluation(result: Evaluation, integer: Errors = None, where: str = "") -> None:
    rows = {"float model": result.rmse, "integer C": integer, "linear baseline": result.baseline_rmse}
    title = f"{_horizon(result.ahead)} RMSE on {result.samples:,} samples{where}"
    _errors(title, result.outputs, rows | {"the mean alone": result.deviation})
    if result.clamped:
        _say(f"  At {result.clamped:,} samples a signal was clamped: the log goes beyond the model's ranges.")


def export(result: Export, with_cost: bool = True) -> None:
    manifest = result.manifest
    _say(
        f"C in {result.folder / 'src'}: {manifest.arithmetic}, {manifest.signal_type} signals",
        "  proved    no overflow, for any input words",
    )
    for difference in manifest.differences:
        pairs = zip(difference.measured, difference.allowed, strict=True)
        figures = ", ".join(f"{measured:.3g} (allowed {allowed:.3g})" for measured, allowed in pairs)
        _say(f"  measured  RMS from the float model {difference.test}: {figures}")
    if manifest.data_files:
        _say(
            f"  data      an excerpt of the log is in {', '.join(manifest.data_files)}; --no-data leaves it out"
        )
    _say(*(f"  note      {note}" for note in result.notes))
    if manifest.cost and with_cost:
        _cost(manifest.cost)


def verification(result: Verification) -> None:
    _say("Bit for bit against the Python reference")
    lines = []
    for target in result.targets:
        outcome = f"FAILED: {target.fault}" if target.fault else f"{target.matched:,} samples matched"
        lines.append([target.target + " (emulated)" * target.emulated, f"{outcome} ({target.compiler})"])
    _table(lines)
    if result.edited:
        _say(f"  Edited since the export: {', '.join(result.edited)}")
    for cost in filter(None, (target.cost for target in result.targets)):
        _cost(cost)


def build(result: Build, tested: bool) -> None:
    _model(result.model.fitted_)
    for score in result.scores:
        _say("")
        evaluation(score.evaluation, score.integer_rmse, f" of the {'test' if tested else 'training'} log")
    _say("")
    export(result.export, with_cost=False)
    _say("")
    verification(result.verification)


def _model(fitted: Fitted) -> None:
    _say(fitted.text(), *fitted.notes)
    names, baseline = (
        [signal.name for signal in fitted.outputs],
        fitted.baseline and fitted.baseline.validation,
    )
    for ahead, field in ((None, "rmse"), (fitted.ahead, "ahead_rmse")):
        if errors := getattr(fitted.validation, field):
            _say("")
            rows = {"float model": errors, "linear baseline": getattr(baseline, field, None)}
            _errors(f"{_horizon(ahead)} RMSE on held-out training data", names, rows)


def _cost(cost: Cost) -> None:
    _say("", f"Cost on {cost.target} (emulated; {cost.compiler})")
    _table(
        [
            ["flash", f"{cost.flash:,} bytes"],
            ["RAM", f"{cost.ram:,} bytes"],
            ["stack", f"{cost.stack:,} bytes"],
            ["instructions", f"{cost.instructions:,} per step; the most seen was {cost.most_instructions:,}"],
        ]
    )


def _horizon(ahead: int | None) -> str:
    return f"{ahead}-step" if ahead else "Free-run"


def _errors(title: str, outputs: Sequence[str], rows: dict[str, Errors]) -> None:
    _say(title)
    figures = [[label, *(f"{error:.4g}" for error in errors)] for label, errors in rows.items() if errors]
    _table([["", *outputs], *figures] if len(outputs) > 1 else figures)


def _table(rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    _say(*("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _say(*lines: str) -> None:
    """Names come from the user's files, and must not drive the terminal."""
    for line in lines:
        click.echo(
            "".join(character if character.isprintable() or character == "\n" else "?" for character in line)
        )
