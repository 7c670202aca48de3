"""Each family's own pictures. A family registers a function for the type of its fitted form."""

from functools import singledispatch

import numpy as np

from plant2c.models.fitted import Fitted
from plant2c.models.fuzzy.cascade import Cascades
from plant2c.models.polynomial import Equations, monomial_values, spell
from plant2c.report import drawing as style
from plant2c.report.cascades import cascade_pictures
from plant2c.report.drawing import MOST_SIGNALS, Picture, axis_label, drawing, short

_MOST_TERMS = 14


@singledispatch
def family_pictures(form: object, fitted: Fitted) -> list[Picture]:
    return []


family_pictures.register(Cascades, cascade_pictures)


@family_pictures.register
def _term_sizes(form: Equations, fitted: Fitted) -> list[Picture]:
    record = fitted.record()
    rows = np.flatnonzero(record.age >= form.memory)
    charts = []
    for signal, terms in list(zip(fitted.outputs, form.terms, strict=True))[:MOST_SIGNALS]:
        sizes = {
            spell(term.factors, fitted.inputs, fitted.outputs): abs(term.coefficient)
            * monomial_values([term.factors], record, rows).std()
            for term in terms
            if term.factors
        }
        if largest := sorted((item for item in sizes.items() if item[1] > 0), key=lambda item: -item[1])[
            :_MOST_TERMS
        ]:
            charts.append((signal, largest))
    if not charts:
        return []
    caption = (
        f"The standard deviation of each term on the stored signals, for up to {_MOST_TERMS} of the largest."
    )
    picture = Picture(
        "Sizes of the terms", f"{caption} In a slow plant a small term adds up over many steps."
    )
    with drawing(
        picture, len(charts), 1, row_height=0.3 + 0.16 * max(len(largest) for _, largest in charts)
    ) as axes:
        for (signal, largest), (ax,) in zip(charts, axes, strict=True):
            labels, values = zip(*reversed(largest), strict=True)
            ax.barh(
                range(len(values)),
                values,
                tick_label=[short(label, 56) for label in labels],
                log=True,
                color=style.FLOAT["color"],
            )
            ax.set(xlabel=axis_label(signal), xlim=(min(values) / 10, max(values) * 3))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
    return [picture]
