"""The ONNX files, as another program would use them. tests/test_random_graphs.py covers every operation."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import plant2c
import pytest
from plant2c.emit.onnx_float import float_model
from plant2c.models.families import fitted_of
from plants import WORKLOAD_N, workload_n

pytestmark = pytest.mark.usefixtures("_quick_exports")


@pytest.fixture(scope="module")
def folder(n_model, tmp_path_factory, _quick_exports):
    return plant2c.export(n_model, tmp_path_factory.mktemp("onnx"), onnx=True, target="host").folder


@pytest.mark.parametrize("file", ["model.onnx", "model_int.onnx"])
def test_a_batch_runs_free_and_observes_side_by_side(folder, n_model, file):
    session, (u, y) = onnxruntime.InferenceSession(folder / file), workload_n(200, seed=4)
    facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["input_names"], facts["output_units"], facts["sample_time"]) == (["u"], [""], None)
    kinds = [np.dtype(given.type[7:-1].replace("float", "float32")) for given in session.get_inputs()]

    def words(value, side):
        return (
            value
            if kinds[0].kind == "f"
            else round((value - facts[f"{side}_offsets"][0]) / facts[f"{side}_scales"][0])
        )

    state, outputs = [facts["initial_state"]] * 2, []
    for given, measured in zip(u, y + 0.1, strict=True):
        values = [[words(given, "input")]] * 2, state, [[words(measured, "output")]] * 2, [False, True]
        names = "u", "state", "y_measured", "use_measured"
        predicted, state = session.run(
            ["y", "next_state"], dict(zip(names, map(np.asarray, values, kinds), strict=True))
        )
        outputs.append(
            predicted[:, 0]
            if kinds[0].kind == "f"
            else predicted[:, 0] * facts["output_scales"][0] + facts["output_offsets"][0]
        )
    expected = np.hstack([n_model.predict(u), n_model.predict(u, y + 0.1, ahead=1)])
    np.testing.assert_allclose(np.array(outputs)[4:], expected[4:], atol=5e-4)


def test_the_float_file_runs_free_past_a_missing_measurement(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    initial = json.loads(session.get_modelmeta().custom_metadata_map["initial_state"])
    given = {
        "u": np.full((2, 1), 0.3, np.float32),
        "state": np.array([initial] * 2, np.float32),
        "y_measured": np.full((2, 1), np.nan, np.float32),
        "use_measured": np.array([False, True]),
    }
    ((free, observing),) = session.run(["next_state"], given)
    assert observing.tolist() == free.tolist()


def test_the_float_file_indexes_in_int32_as_microcontroller_importers_need(n_model):
    for model in (n_model, Path(__file__).with_name("saved") / "version_1_dcfs/model.json"):
        graph = fitted_of(model).graph()
        inferred = onnx.shape_inference.infer_shapes(float_model(graph, "model", {}), strict_mode=True).graph
        types = {tensor.name: tensor.data_type for tensor in inferred.initializer}
        computed = {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}
        assert onnx.TensorProto.INT64 not in computed.values()
        gathers = [node for node in inferred.node if node.op_type == "Gather"]
        assert {(types | computed)[node.input[1]] for node in gathers} == {onnx.TensorProto.INT32}


@pytest.mark.parametrize(
    ("file", "said"), [("model.onnx", "differs from the float model"), ("model_int.onnx", "first mismatch")]
)
def test_verify_notices_an_edited_or_damaged_file(folder, tmp_path, file, said):
    copy = shutil.copytree(folder, tmp_path / "out")
    assert len(plant2c.verify(copy).targets) == 3 and plant2c.verify(copy)
    model = onnx.load(copy / file)
    weights = next(node for node in model.graph.node[::-1] if node.op_type in ("Gemm", "MatMul")).input[1]
    constant = next(each for each in model.graph.initializer if each.name == weights)
    constant.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(constant) * 2, weights))
    for content, message in ((model.SerializeToString(), said), (b"junk", "not a valid model")):
        (copy / file).write_bytes(content)
        result = plant2c.verify(copy)
        assert not result and message in "".join(target.fault or "" for target in result.targets)


def test_exporting_again_leaves_no_stale_onnx(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "out")
    model = plant2c.Narx(equation=WORKLOAD_N).fit(*workload_n(2000, seed=1))
    plant2c.export(model, copy, tolerance=0.01)
    assert (copy / "model.onnx").read_bytes() != (folder / "model.onnx").read_bytes() and plant2c.verify(copy)
    plant2c.export(model, copy, reset_options=True)
    assert not list(copy.glob("*.onnx"))


def test_an_offset_does_not_hide_a_wrong_float_file(tmp_path):
    u, y = workload_n(2000)
    model = plant2c.Arx(y_lags=2, u_lags=2, delay=1).fit(u, 101_325 + 10 * y)
    path = plant2c.export(model, tmp_path, onnx=True, target="host").folder / "model.onnx"
    graph = (file := onnx.load(path)).graph
    for node in graph.node:
        node.output[:] = ["right" if name == "y" else name for name in node.output]
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0.5]), "error"))
    graph.node.append(onnx.helper.make_node("Add", ["right", "error"], ["y"]))
    onnx.save(file, path)
    assert "differs from the float model" in plant2c.verify(tmp_path).faults[0]
