"""Imported models as integer C beside their float32 C, on Cortex-M0. It yields a header and then rows."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import plant2c
import scipy.signal
from code_cost import GCC
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

HIDDEN = 16


def saved(folder, nodes, shape, weights):
    tensors = [
        onnx.numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()
    ]
    x = make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * max(len(shape) * 2 - 2, 2))
    graph = make_graph(nodes, "network", [x], [y], tensors)
    path = Path(folder, "network.onnx")
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=8), path)
    return path


def glorot(rng, *shape):
    return rng.normal(0, np.sqrt(2 / (shape[-1] + shape[-2])), shape)


def dense(folder, rng):
    nodes = []
    weights = {}
    source = "x"
    for layer, shape in enumerate([(8, 32), (32, 32), (32, 1)]):
        weights[f"w{layer}"] = glorot(rng, *shape)
        weights[f"b{layer}"] = rng.normal(0, 0.1, shape[1])
        is_last = shape[1] == 1
        nodes.append(
            make_node("Gemm", [source, f"w{layer}", f"b{layer}"], ["y" if is_last else f"sum{layer}"])
        )
        if not is_last:
            source = f"layer{layer}"
            nodes.append(make_node("Tanh", [f"sum{layer}"], [source]))
    return plant2c.from_onnx(saved(folder, nodes, [1, 8], weights), u_range=(-1, 1))


def gru(folder, rng):
    nodes = [
        make_node("GRU", ["x", "w", "r", "b"], ["h"], hidden_size=HIDDEN, linear_before_reset=1),
        make_node("MatMul", ["h", "head"], ["y"]),
    ]
    weights = {
        "w": glorot(rng, 1, 3 * HIDDEN, 2),
        "r": glorot(rng, 3, HIDDEN, HIDDEN).reshape(1, -1, HIDDEN),
        "b": rng.normal(0, 0.1, (1, 6 * HIDDEN)),
        "head": glorot(rng, HIDDEN, 1),
    }
    return plant2c.from_onnx(saved(folder, nodes, [None, 1, 2], weights), u_range=(-1, 1))


def butterworth(_folder, _rng):
    return plant2c.from_control(scipy.signal.dlti(*scipy.signal.butter(6, 10, fs=1000), dt=0.001), (-1, 1))


MODELS = {"Butterworth, order 6": butterworth, "Dense 8-32-32-1": dense, "GRU of 16": gru}


def imported(_data):
    yield "Model", "Arithmetic", "Error, % of deviation", "Flash", "Instructions", "In float32", "Share"
    for title, make in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            model = make(folder, np.random.default_rng(0))
            integer, floating = (
                plant2c.export(
                    model, Path(folder, name), target="cortex-m0", cc=GCC, float32=name == "float"
                ).manifest
                for name in ("integer", "float")
            )
        error = 100 * integer.differences[0].measured[0] / model.fitted_.outputs[0].deviation
        counts = integer.cost.instructions, floating.cost.instructions
        yield (
            title,
            integer.arithmetic,
            f"{error:.2g}",
            integer.cost.flash,
            *counts,
            f"{counts[0] / counts[1]:.2f}",
        )
