"""The picture of a race: error against cost."""

import numpy as np

from plant2c.models.fitted import Fitted
from plant2c.report import drawing as style
from plant2c.report.drawing import Picture, drawing


def race_pictures(fitted: Fitted) -> list[Picture]:
    if not fitted.leaderboard:
        return []
    deviations = [signal.deviation for signal in fitted.outputs]
    caption = (
        "Each model's held-out error, over the output's deviation, "
        f"and its cost on {fitted.leaderboard.target}. The chosen one is ringed."
    )
    picture = Picture("Error against cost", caption)
    with drawing(picture, 1, 2, row_height=2.2) as (axes,):
        for ax, place, label in zip(axes, (0, 2), ("flash [bytes]", "instructions"), strict=True):
            for standing in fitted.leaderboard.standings:
                if standing.cost:
                    point = (
                        standing.cost[place],
                        100 * np.exp(np.log(np.divide(standing.rmse, deviations) + 1e-9).mean()),
                    )
                    ax.loglog(*point, "o", color=style.FLOAT["color"], markersize=4)
                    ax.annotate(standing.label, point, xytext=(6, 3), textcoords="offset points", fontsize=7)
                    if standing.outcome == "chosen":
                        ax.plot(*point, "o", color=style.INTEGER["color"], fillstyle="none", markersize=10)
            ax.margins(0.25)
            ax.set(xlabel=label, ylabel="error [%]")
            for axis, ends in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
                axis.set_ticks([float(f"{tick:.2g}") for tick in np.geomspace(ends[0], ends[1], 7)[1:-1]])
                axis.set_major_formatter("{x:g}")
            ax.minorticks_off()
    return [picture]
