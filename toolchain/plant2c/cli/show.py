"""What the commands print."""

import math
from collections.abc import Iterable, Sequence

import click
import msgspec

from plant2c.control.program import Loop
from plant2c.data.sampling import in_words
from plant2c.data.signals import symbols
from plant2c.emit.manifest import Cost, Verified
from plant2c.models.evaluate import Evaluation
from plant2c.models.fitted import Fitted, Leaderboard
from plant2c.models.verdict import verdicts
from plant2c.parts.folder import REPORT
from plant2c.verification.results import TargetResult, Verification, place_of
from plant2c.workflow.excite import Excitation
from plant2c.workflow.export import Export
from plant2c.workflow.inspect import Inspection

Errors = Sequence[float] | None


def json(result: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(result), indent=2))


def lines(texts: Iterable[str]) -> None:
    for text in texts:
        _say(text)


def fit(fitted: Fitted, path: str) -> None:
    _model(fitted)
    _say("", *map(str, verdicts(fitted)), "", f"Saved in {path}")


def evaluation(result: Evaluation) -> None:
    _say(*result.notes)
    _scores(result)


def build(result: Export) -> None:
    _model(result.fitted)
    for score in result.scores:
        _say("")
        code = f"{result.model.NUMBERS} C"
        _scores(score.evaluation, {code: score.integer_rmse}, f" of the {score.log} log")
    last = result.scores[-1]
    _say(*(note for note in last.evaluation.notes if note not in result.fitted.notes))
    _say("", *map(str, verdicts(result.fitted, last.evaluation if last.log == "test" else None)), "")
    export(result)


def _failsafe(loop: Loop) -> str:
    moves = []
    for moved in loop.controller.inputs:
        port = loop.plant.inputs[moved.channel]
        value = round(
            float(port.encoding.decode(moved.safe)), -math.ceil(math.log10(10 * port.encoding.scale))
        )
        moves.append(f"{port.name!r} goes to {value + 0.0:.6g} {port.unit}".rstrip())
    samples = loop.controller.fault_samples
    return (
        f"after {samples} samples without a believable measurement, {' and '.join(moves)}; --u-safe sets that"
    )


def export(result: Export) -> None:
    manifest = result.manifest
    _say(f"C in {result.folder / 'src'}: {manifest.arithmetic}, {manifest.signal_type} signals")
    rows = [["proved", result.model.PROVED]] if result.model.PROVED else []
    for difference in manifest.differences:
        pairs = zip(difference.measured, difference.allowed, strict=True)
        figures = ", ".join(f"{measured:.3g} (allowed {allowed:.3g})" for measured, allowed in pairs)
        rows.append(["measured", f"RMS from the float model {difference.test}: {figures}"])
    rows += [["verified", _matched(check)] for check in manifest.verified]
    if c := result.controller:
        rows.append(
            [
                "control",
                f"a horizon of {c.horizon} samples, {c.iterations} iterations, "
                f"and an estimator's gain of {c.bias_gain:.2g}",
            ]
        )
    rows += [["failsafe", _failsafe(part.program)] for part in result.parts if part.TITLE == "controller"]
    if manifest.data_files:
        rows.append(
            ["data", f"your measurements are in {', '.join(manifest.data_files)}; --no-data leaves them out"]
        )
    _table([*rows, *(["note", note] for note in result.notes)])
    _cost(manifest.cost, "model")
    _cost(manifest.controller_cost, "controller")
    _say("", f"Report: {result.folder / REPORT}")


def verification(result: Verification) -> None:
    for target in (target for target in result.targets if not target.fault):
        _say(_matched(target))
        _say(
            *(
                [
                    f"  {target.cycles.mean:,} cycles per call by its counter; "
                    f"the most was {target.cycles.most:,}"
                ]
                if target.cycles
                else []
            )
        )
        _say(*([f"  {target.retries:,} frames had to be sent again"] if target.retries else []))
    _say(*(f"The {check.name} is {check.detail}" for check in result.checks if check.passed), *result.faults)
    _say(*result.notes)
    if result.edited:
        _say(f"Edited since the export: {', '.join(result.edited)}")
    for target in result.targets:
        _cost(target.cost, target.part)


def inspection(result: Inspection) -> None:
    timing = f"sample time {in_words(result.sample_time)}" if result.sample_time else "no sample time"
    timing += f" from {result.time_column!r}" if result.time_column and result.sample_time else ""
    timing += f" with {result.jitter:.1%} jitter" if (result.jitter or 0) > 0.001 else ""
    _say(f"{result.rows:,} rows, {timing}, {result.gaps} gap{'s' * (result.gaps != 1)}", "")
    rows = [[str(c.position), c.name, c.unit, f"{c.min:.7g}", f"{c.max:.7g}", c.role] for c in result.columns]
    rows += [[str(c.position), c.name, "", "", "", c.content] for c in result.other_columns]
    _table([["", "column", "unit", "min", "max", ""], *sorted(rows, key=lambda row: int(row[0]))])
    for finding in result.findings:
        _say("", f"{finding.kind.capitalize()}: {finding.text}", f"  {finding.advice}")
    if not result.findings:
        _say("", "Nothing was found that would spoil a fit.")


def excitation(result: Excitation, path: str) -> None:
    _say(f"{len(result.u):,} samples in {path}")
    steps = abs(result.u[1:] - result.u[:-1]).max(axis=0)
    _table(
        [
            name,
            f"{values.min():.6g} to {values.max():.6g}, from {values[0]:.6g}, by at most {step:.6g} a sample",
        ]
        for name, values, step in zip(result.names, result.u.T, steps, strict=True)
    )


def _matched(check: Verified | TargetResult) -> str:
    return (
        f"{check.matched:,} samples matched {'bit for bit' if check.exact else 'within the tolerance'} "
        f"on {place_of(check)}"
    )


def _scores(result: Evaluation, code: dict[str, Errors] | None = None, where: str = "") -> None:
    rows = {"float model": result.rmse, **(code or {}), "linear baseline": result.baseline_rmse}
    title = f"{_horizon(result.ahead)} RMSE on {result.samples:,} samples{where}"
    _errors(title, result.outputs, rows | {"the mean alone": result.deviation})
    if result.clamped:
        _say(f"  At {result.clamped:,} samples a signal was clamped: the log goes beyond the model's ranges.")


def _leaderboard(board: Leaderboard) -> None:
    _say(f"Held-out RMSE, and cost on {board.target} (emulated)")
    rows = [
        [
            each.label,
            ", ".join(f"{error:.4g}" for error in each.rmse),
            *(f"{n:,}" if each.cost else "" for n in each.cost or (0, 0, 0)),
            each.outcome,
        ]
        for each in board.standings
    ]
    _table(
        [
            [
                "",
                "RMSE",
                "flash",
                "RAM",
                "cycles" if board.target.startswith("atmega") else "instructions",
                "",
            ],
            *rows,
        ]
    )
    _say("")


def _model(fitted: Fitted) -> None:
    if fitted.leaderboard:
        _leaderboard(fitted.leaderboard)
    signals, period = (*fitted.inputs, *fitted.outputs), fitted.origin.sample_time
    words = [word for side in symbols(fitted.inputs, fitted.outputs) for word in side]
    legend = [f"{word} is {s.name!r}" for word, s in zip(words, signals, strict=True) if word != s.name]
    legend += [f"one step is {in_words(period)}"] if period else []
    _say(fitted.text(), *([f"where {', '.join(legend)}"] if legend else []), *fitted.notes)
    _say(*map(str, fitted.findings))
    names, baseline = (
        [signal.name for signal in fitted.outputs],
        fitted.baseline and fitted.baseline.validation,
    )
    for ahead, field in ((None, "rmse"), (fitted.ahead, "ahead_rmse")):
        if errors := getattr(fitted.validation, field):
            _say("")
            rows = {"float model": errors, "linear baseline": getattr(baseline, field, None)}
            _errors(f"{_horizon(ahead)} RMSE on held-out training data", names, rows)


def _cost(cost: Cost | None, part: str) -> None:
    if not cost:
        return
    _say(
        "",
        f"Cost{' of the controller' * (part == 'controller')} on {cost.target} (emulated; {cost.compiler})",
    )
    _table(
        [
            ["flash", f"{cost.flash:,} bytes"],
            ["RAM", f"{cost.ram:,} bytes"],
            ["stack", f"{cost.stack:,} bytes"],
            [cost.unit, f"{cost.instructions:,} per step; the most seen was {cost.most_instructions:,}"],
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
