"""Each family's float32 C beside its integer C, on Cortex-M4F. It yields a header and then rows."""

import tempfile

import plant2c
from code_cost import GCC
from plant2c.models.families import model_named

LAGS = {"y_lags": 3, "u_lags": 3, "delay": 1}
MODELS = {
    "arx": LAGS,
    "narx": LAGS,
    "dcfs": LAGS | {"structure": "general", "sets": 7},
    "tsk": LAGS | {"rules": 6},
    "state-space": {"order": 2, "tables": 1},
    "cvcnn": LAGS | {"filters": 4, "layers": 2},
}


def families(_data):
    yield "Family", "Code", "Instructions", "Flash", "Stack", "RMS from float"
    record = plant2c.REFERENCE_PLANTS["hammerstein"].record(2000, seed=1, noise=0.01)
    for kind, settings in MODELS.items():
        model = model_named(kind, **settings).fit_record(record)
        for is_float in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                manifest = plant2c.export(
                    model, folder, target="cortex-m4f", cc=GCC, float32=is_float
                ).manifest
            cost = manifest.cost
            difference = f"{manifest.differences[0].measured[0]:.1e}"
            yield kind, manifest.arithmetic, cost.instructions, cost.flash, cost.stack, difference
