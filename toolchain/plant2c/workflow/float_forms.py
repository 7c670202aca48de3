"""Choosing a float32 export's form: the cheaper of two whose compiled C stays near the float64 model."""

import msgspec

from plant2c.errors import CheckError
from plant2c.floating.lower import lower
from plant2c.models.fitted import Fitted
from plant2c.parts.float32 import Float32Model
from plant2c.verification.compiled import on_host
from plant2c.workflow.destination import Destination
from plant2c.workflow.fidelity import Fidelity
from plant2c.workflow.signals import Interface
from plant2c.workflow.word_lengths import Code, description

_FLOAT_BYTES = 4

# Each form's name, and whether it is compensated. The cheaper comes first.
_FORMS = {"float32 direct form": False, "float32 compensated form": True}


def float_code(fitted: Fitted, destination: Destination) -> Code:
    options = destination.options
    for signal in (*fitted.inputs, *fitted.outputs):
        signal.require_float32("--float32")
    interface = Interface.of(fitted, options.u_range, options.y_range, destination.kept)
    graph = interface.fitted.graph()
    destination.core.require_room(graph.table_cells + graph.weights, _FLOAT_BYTES)
    fidelity = Fidelity(interface.fitted, options.tolerances(len(fitted.outputs)))

    reasons = ""
    for form, compensated in _FORMS.items():
        program = msgspec.structs.replace(lower(graph, compensated), sample_time=fitted.origin.sample_time)
        model = Float32Model(destination.name, program)
        sources = model.sources(destination.core, description(fitted, form))
        with on_host(model, sources) as build:
            try:
                differences = fidelity.measure(model, build)
            except CheckError as error:
                reasons += f"\n  {form}: {error}"
            else:
                return Code(form, model, sources, differences, tuple(interface.changed_ranges(model)))
    raise CheckError(
        f"float32 does not stay within the tolerance, so nothing was written:{reasons}\n"
        "Try the integer export, which keeps more digits, or other ranges, or a larger --tolerance"
    )
