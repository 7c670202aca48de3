"""Pictures of a fuzzy model: how its systems connect, and the surface of each."""

import math
from typing import Any

import numpy as np

from plant2c.models.fitted import Fitted
from plant2c.models.fuzzy.cascade import Cascades, System
from plant2c.models.fuzzy.grid import Grid
from plant2c.report import drawing as style
from plant2c.report.drawing import MOST_SIGNALS, Picture, drawing, short

_MOST_SURFACES = 9
_MOST_DRAWN = 40  # boxes in a diagram, beyond which none could be read
_MOST_CROSSES = 1000  # more would hide the surface
_COLUMNS = 3
_PIXELS = 48


def cascade_pictures(form: Cascades, fitted: Fitted) -> list[Picture]:
    pictures = []
    for channel, output in enumerate(fitted.outputs[:MOST_SIGNALS]):
        names = form.operand_names(channel, fitted.inputs, fitted.outputs)
        if len(names) <= _MOST_DRAWN:
            pictures.append(_diagram(form, channel, names, output.name))
        pictures.append(_surfaces(form, channel, names, output.name))
    return pictures


def _diagram(form: Cascades, channel: int, names: list[str], output: str) -> Picture:
    cascade = form.outputs[channel]
    count = len(form.regressors)
    sources: list[tuple[int, ...]] = [*[()] * count, *(system.operands for system in cascade.systems)]
    sources.append(tuple(count + index for index in form.last_systems(cascade)))
    levels: list[int] = []
    for operands in sources:
        levels.append(1 + max((levels[operand] for operand in operands), default=-1))
    labels = [short(name, 20) for name in names[:count]]
    labels += [
        f"{name}: {len(system.covered):,} of {system.grid.size:,}"
        for name, system in zip(names[count:], cascade.systems, strict=True)
    ]
    labels.append(f"{short(output, 16)}[k]")
    if cascade.linear:
        labels[-1] += "\nwith the linear part"
    places = [
        (level, (levels.count(level) - 1) / 2 - levels[:box].count(level)) for box, level in enumerate(levels)
    ]
    tallest = max(map(levels.count, levels))

    picture = Picture(
        f"The cascade for {output}", "Each system shows how many of its rules the training data covered."
    )
    with drawing(picture, 1, 1, row_height=0.27 * tallest) as ((ax,),):
        for (x, y), label, operands in zip(places, labels, sources, strict=True):
            for start_x, start_y in (places[operand] for operand in operands):
                ax.plot([start_x + 0.2, x - 0.3, x], [start_y, y, y], color="#999999", linewidth=0.6)
            stub_end = x + 0.2 if x < levels[-1] else x
            ax.plot([x, stub_end], [y, y], color="#999999", linewidth=0.6)
            frame = {
                "boxstyle": "round",
                "facecolor": "#eef6fb" if operands else "white",
                "edgecolor": style.FLOAT["color"],
            }
            ax.text(x, y, label, ha="center", va="center", fontsize=7.5, bbox=frame)
        ax.set(xlim=(-0.45, levels[-1] + 0.45), ylim=(-tallest / 2, tallest / 2))
        ax.set_axis_off()
    return picture


def _surfaces(form: Cascades, channel: int, names: list[str], output: str) -> Picture:
    systems = list(zip(names[len(form.regressors) :], form.outputs[channel].systems, strict=True))
    by_height = sorted(range(len(systems)), key=lambda index: -np.ptp(systems[index][1].cells))
    shown = sorted(by_height[:_MOST_SURFACES])
    caption = (
        "Dots mark the rules that the training data covered, and crosses those that it did not, "
        "where the surface is a guess. "
        "A system of over two signals is cut along its first and last, through the slice with the most data."
    )
    if len(shown) < len(systems):
        caption += f" These are the {len(shown)} of {len(systems)} that vary most."
    picture = Picture(f"Surfaces for {output}", caption)
    columns = min(len(shown), _COLUMNS)
    with drawing(
        picture, math.ceil(len(shown) / columns), columns, row_height=2 if columns > 1 else 3
    ) as axes:
        for ax, (name, system) in zip(axes.flat, (systems[index] for index in shown), strict=False):
            ax.set(title=name, xlabel=short(names[system.operands[0]]))
            ax.grid(False)
            _draw_system(ax, system, short(names[system.operands[-1]]))
        for ax in axes.flat[len(shown) :]:
            ax.set_axis_off()
    return picture


def _draw_system(ax: Any, system: System, last_name: str) -> None:
    grid = system.grid
    covered = np.isin(np.arange(grid.size), system.covered).reshape(grid.shape)
    if len(grid.shape) == 1:
        x = grid.knots(0)
        y = system.cells
        ax.plot(x, y, **style.FLOAT)
    else:
        counts = covered.sum(axis=(0, -1))
        middle = (slice(None), *np.unravel_index(counts.argmax(), counts.shape), slice(None))
        covered = covered[middle]
        plane = Grid((grid.axes[0], grid.axes[-1]), (grid.shape[0], grid.shape[-1]))
        fine = np.meshgrid(*(np.linspace(axis.low, axis.high, _PIXELS) for axis in plane.axes), indexing="ij")
        heights = plane.values(system.cells[middle], np.reshape(fine, (2, -1))).reshape(_PIXELS, _PIXELS)
        ends = [end for axis in plane.axes for end in (axis.low, axis.high)]
        image = ax.imshow(
            heights.T,
            origin="lower",
            extent=ends,
            aspect="auto",
            cmap="viridis",
            alpha=0.75,
            interpolation="none",
        )
        ax.figure.colorbar(image, ax=ax, pad=0.04, aspect=16).solids.set_rasterized(True)
        ax.set_ylabel(last_name)
        x, y = np.meshgrid(plane.knots(0), plane.knots(1), indexing="ij")
    size = min(36 / max(covered.shape), 4)
    ax.plot(x[covered], y[covered], "o", color="black", markersize=size, clip_on=False, in_layout=False)
    if covered.size <= _MOST_CROSSES:
        ax.plot(
            x[~covered],
            y[~covered],
            "x",
            color="#D55E00",
            markersize=size * 1.2,
            markeredgewidth=size / 4,
            clip_on=False,
            in_layout=False,
        )
