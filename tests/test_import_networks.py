"""ONNX networks as models. onnxruntime, fed by hand, is the oracle."""

import json
from functools import partial

import numpy as np
import onnx
import onnx_networks as networks
import plant2c
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_networks import Net, session
from plant2c import CheckError, InputError, from_onnx
from plant2c.cli.main import main
from plant2c.interop.networks.activations import ACTIVATIONS, Activation
from plant2c.interop.networks.operators import OPERATORS

RANGE = (-1, 1)


def inputs(channels, rows=40):
    return np.random.default_rng(1).uniform(*RANGE, (rows, channels))


def close(expected):
    return pytest.approx(np.asarray(expected, float), abs=2e-5)


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"Log", "Sqrt", "Reciprocal", "Swish"}))
def test_each_activation_is_onnxruntimes(tmp_path, activation):
    path = networks.torch_mlp(tmp_path, activation=activation)
    u = inputs(3)
    assert from_onnx(path, RANGE).predict(u) == close(session(path)(x=u))


def test_a_pipeline_of_scikit_learn_gives_each_target(tmp_path):
    path = networks.sklearn_mlp(tmp_path)
    u = inputs(3)
    assert from_onnx(path, RANGE).predict(u) == close(session(path)(x=u).reshape(-1, 2))


def test_normalisation_softmax_and_choices(tmp_path):
    net = Net(x=[4, 3])  # exported with a batch of four
    y = net("Softmax", net("LayerNormalization", net.linear("x", 3, 6), net.random(6), net.random(6)))
    y = net("Where", net("Greater", y, 0.2), net("Pow", y, 2.0), net("Clip", y, 0.05, 0.15))
    y = net("PRelu", net("Sub", y, net("ReduceMean", y, axes=[1])), net.random(6))
    path = net.save(tmp_path, net.linear(y, 6, 2))
    u = inputs(3, rows=4)
    assert from_onnx(path, RANGE).predict(u) == close(session(path)(x=u))


@pytest.mark.parametrize("kind", ["GRU", "LSTM", "RNN"])
@pytest.mark.parametrize("length", ["time", 1, 7])
def test_a_network_from_sequence_to_sequence_keeps_its_state(tmp_path, kind, length):
    u = inputs(2)
    expected = session(networks.torch_recurrent(tmp_path, kind))(x=u[None])[0]
    model = from_onnx(networks.torch_recurrent(tmp_path, kind, length), RANGE)
    assert model.predict(u) == close(expected)
    assert model.fitted_.form.memory == 0


@pytest.mark.parametrize("length", ["time", 1, 7])
def test_a_loop_over_time_keeps_its_state_too(tmp_path, length):
    u = inputs(2)
    expected = session(networks.keras_loop(tmp_path, "time"))(x=u[None])[0]
    assert from_onnx(networks.keras_loop(tmp_path, length), RANGE).predict(u) == close(expected)


WINDOWED = {
    "keras-loop": partial(networks.keras_loop, length=12, last=True),
    "torch-cnn": networks.torch_cnn,
    "keras-cnn": networks.keras_cnn,
    "torch-gru": partial(networks.torch_recurrent, length=12, last=True),
    "keras-gru": partial(networks.keras_recurrent, kind="GRU", activations=["HardSigmoid", "Tanh"]),
    "keras-lstm": partial(networks.keras_recurrent, kind="LSTM", direction="bidirectional", clip=0.9),
}


@pytest.mark.parametrize("name", WINDOWED)
def test_a_window_slides_over_the_inputs(tmp_path, name):
    path = WINDOWED[name](tmp_path)
    u = inputs(2)
    run = session(path)
    windows = np.lib.stride_tricks.sliding_window_view(u, 12, axis=0)
    expected = [run(x=(window if name == "torch-cnn" else window.T)[None])[0] for window in windows]
    assert from_onnx(path, RANGE).predict(u)[11:] == close(expected)


def test_the_user_can_choose_between_a_window_and_a_state(tmp_path):
    u = inputs(2)
    path = networks.torch_recurrent(tmp_path, last=True)
    run = session(path)
    assert from_onnx(path, RANGE, window=3).predict(u)[-1] == close(run(x=u[None, -3:])[0])
    fixed = networks.torch_recurrent(tmp_path, length=3, last=True)
    assert from_onnx(fixed, RANGE, stream=True).predict(u)[-1] == close(run(x=u[None])[0])


def test_causal_convolutions_read_only_as_far_back_as_they_reach(tmp_path):
    net = Net(x=[1, 1, "time"])
    y = net("Tanh", net("Conv", "x", net.random(3, 1, 3), pads=[2, 0]))
    path = net.save(tmp_path, net("Conv", y, net.random(1, 3, 2), pads=[4, 0], dilations=[4]))
    u = inputs(1)
    model = from_onnx(path, RANGE)
    assert model.fitted_.form.memory == 6
    assert model.predict(u)[6:, 0] == close(session(path)(x=u.T[None])[0, 0, 6:])


def test_a_window_of_open_length_must_be_given(tmp_path):
    net = Net(x=[1, "time", 1])
    path = net.save(tmp_path, net("ReduceMean", "x", axes=[1], keepdims=0))
    with pytest.raises(InputError, match="--window"):
        from_onnx(path, RANGE)
    assert from_onnx(path, RANGE, window=2).predict([0.2, 0.6])[-1] == close([0.4])


def test_a_state_that_the_file_hands_over_is_no_signal(tmp_path):
    def lstm(length):
        net = Net(x=[length, 1, 2], a=[1, 1, 4], b=[1, 1, 4])
        y, h, c = net.recurrent("LSTM", "x", 2, 4, "a", "b")
        return net.save(tmp_path, net.dense(net("Squeeze", y, [1]), 4, 1), h, c)

    u = inputs(2)
    expected = session(lstm("time"))(x=u[:, None], a=np.zeros((1, 1, 4)), b=np.zeros((1, 1, 4)))
    assert from_onnx(lstm(1), RANGE).predict(u) == close(expected[:, 0])


def test_any_input_can_be_paired_with_its_next_value(tmp_path):
    def lag(next_name):
        net = Net(u=[1, 1], h=[1, 1])
        net("Add", net("Mul", "h", 0.5), "u", name=next_name)
        return net.save(tmp_path, net("Mul", "h", 2.0), next_name)

    assert from_onnx(lag("h_next"), RANGE).predict([1, 0, 0])[:, 0] == close([0, 2, 1])
    with pytest.raises(InputError, match="--state h:z"):
        from_onnx(lag("z"), RANGE)
    assert from_onnx(lag("z"), RANGE, state="h:z").predict([1, 0, 0])[:, 0] == close([0, 2, 1])
    assert from_onnx(lag("z"), RANGE, state="none").predict([[1, 1]]) == close([[2, 1.5]])


def test_features_feed_outputs_back(tmp_path):
    path = networks.torch_mlp(tmp_path)
    model = from_onnx(path, RANGE, y="speed [rpm]", features="speed[k-1], volts[k], volts[k - 2]")
    assert [(s.name, s.unit) for s in (*model.fitted_.inputs, *model.fitted_.outputs)] == [
        ("volts", ""),
        ("speed", "rpm"),
    ]
    u = inputs(1)[:, 0]
    y = [model.fitted_.outputs[0].mean + change for change in (0.1, -0.1)]
    run = session(path)
    for k in range(2, len(u)):
        y.append(run(x=[[y[k - 1], u[k], u[k - 2]]]).item())
    assert model.predict(u, y[:2])[2:, 0] == close(y[2:])
    for wrong in ("y[k], u[k], u[k-1]", "y[k-1], u[k+1], u[k]", "y[k-1], u[k]", "y[k-1], u[k], u[k-999]"):
        with pytest.raises(InputError, match="feature"):
            from_onnx(path, RANGE, features=wrong)


def test_a_flat_input_can_be_a_window(tmp_path):
    path = networks.torch_mlp(tmp_path, inputs=6)
    u = inputs(2)
    assert from_onnx(path, RANGE, window=3).predict(u)[-1] == close(session(path)(x=u[-3:].reshape(1, 6))[0])


def test_a_wrong_import_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(
        OPERATORS, "Tanh", partial(OPERATORS["Tanh"].func, Activation(lambda x: x.apply("atan")))
    )
    with pytest.raises(CheckError, match="differs from onnxruntime"):
        from_onnx(networks.torch_mlp(tmp_path), RANGE)


def test_unsupported_operators_are_all_named(tmp_path):
    net = Net(x=[1, 3])
    path = net.save(tmp_path, net("Mine", net("Cosh", "x"), domain="ai.onnx.ml"))
    with pytest.raises(InputError, match="operators 'Cosh', 'Mine'"):
        from_onnx(path, RANGE)


REFUSED = {
    "too large": lambda net: net("Add", "x", net("ConstantOfShape", [10**6, 10**6, 1])),
    "is too large": lambda net: net("ReduceSum", net("Expand", "x", [10**9, 1])),
    "100,000 products": lambda net: net.dense(net.dense(net.dense("x", 1, 400), 400, 400), 400, 1),
    "diverged": lambda net: net("Mul", "x", np.nan),
    "Conv node.*images": lambda net: net("Conv", net("Expand", "x", [1, 1, 3, 3]), net.random(1, 1, 2, 2)),
    "constant": lambda net: net("Mul", "x", 0.0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_a_model_is_refused(tmp_path, cause):
    net = Net(x=[1, 1])
    with pytest.raises(InputError, match=cause):
        from_onnx(net.save(tmp_path, REFUSED[cause](net)), RANGE)


def test_weights_are_read_only_from_beside_the_model(tmp_path):
    u = inputs(3)
    expected = session(networks.torch_mlp(tmp_path))(x=u)
    inner = tmp_path / "inner"
    inner.mkdir()
    path = inner / "net.onnx"
    onnx.save(
        onnx.load(tmp_path / "net.onnx"),
        path,
        save_as_external_data=True,
        location="w.data",
        size_threshold=0,
    )
    assert from_onnx(path, RANGE).predict(u) == close(expected)

    (inner / "w.data").rename(tmp_path / "w.data")
    (inner / "link").symlink_to(tmp_path / "w.data")
    model = onnx.load(path, load_external_data=False)
    for location in ("w.data", "../w.data", str(tmp_path / "w.data"), "link", ""):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match=r"no such file|follows no path"):
            from_onnx(path, RANGE)


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return networks.torch_recurrent(tmp_path_factory.mktemp("damaged"), "RNN")


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_imported_or_refused(small_file, place, byte, is_cut):
    content = bytearray(small_file.read_bytes())
    position = int(place * len(content))
    content[position] = byte
    path = small_file.with_name("damaged.onnx")
    path.write_bytes(content[:position] if is_cut else content)
    try:
        model = from_onnx(path, RANGE)
    except plant2c.Plant2cError as error:
        assert "\n" not in str(error)
    else:
        assert model.fitted_.form.difference < 2e-3


def test_a_model_file_with_a_broken_operation_is_refused(tmp_path):
    path = tmp_path / "model.json"
    from_onnx(networks.torch_mlp(tmp_path), RANGE).save(path)
    fields = json.loads(path.read_text())
    fields["form"]["operations"][-1] = ["product", [0, 9999]]
    path.write_text(json.dumps(fields))
    with pytest.raises(InputError, match="does not match"):
        plant2c.load(path)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_command_scores_a_model_only_on_a_log(tmp_path):
    path = networks.torch_recurrent(tmp_path)
    model = tmp_path / "model.json"
    assert "--u-range" in run("import", path, "-o", model).output
    assert "the error is unknown" in run("import", path, "--u-range", "-1:1", "-o", model).output

    u = inputs(2, rows=300)
    y = session(path)(x=u[None])[0] + np.random.default_rng(0).normal(0, 0.01, (len(u), 1))
    log = tmp_path / "log.csv"
    np.savetxt(
        log, np.c_[np.arange(len(u)) / 50, u, y], delimiter=",", header="time [s],a,b,level", comments=""
    )
    assert "not fitted" in run("import", path, "--log", log, "-o", model).output
    loaded = plant2c.load(model)
    assert loaded.validation_rmse_ == pytest.approx(0.01, rel=0.15)
    assert loaded.fitted_.origin.sample_time == pytest.approx(0.02)
    assert plant2c.evaluate(model, log).rmse == pytest.approx(loaded.validation_rmse_)

    np.savetxt(log, u * [1, 3], delimiter=",", header="a,b", comments="")
    assert "the error is unknown" in run("import", path, "--log", log, "-u", "b,a", "-o", model).output
    assert plant2c.load(model).fitted_.inputs[0].training.high == pytest.approx(3, rel=0.05)


def test_the_command_imports_physics(tmp_path):
    source = tmp_path / "lag.txt"
    source.write_text("y = state(start=0)\ny.rate = (2 * heat - y) / 5\n")
    model = tmp_path / "model.json"
    result = run("import", source, "--u-range", "0:1", "--sample-time", "500ms", "-o", model)
    assert "Inputs: heat from 0 to 1" in result.output
    assert np.isnan(plant2c.load(model).validation_rmse_).all()
    expected = 2 * (1 - np.exp(-np.arange(20) / 10))
    assert plant2c.load(model).predict(np.ones(20))[:, 0] == pytest.approx(expected, abs=1e-4)
    assert "is for a network" in run("import", source, "--window", 3, "-o", model).output


def test_the_c_of_a_recurrent_network_follows_onnxruntime(tmp_path):
    path = networks.torch_recurrent(tmp_path, "LSTM")
    plant2c.export(from_onnx(path, RANGE), tmp_path / "out", bits=32)
    u = inputs(2, rows=200)
    expected = session(path)(x=u[None])[0]
    with plant2c.HostBuild(tmp_path / "out") as build:
        y = np.array([build.step(row)[0] for row in u])
    assert np.std(y - expected) < 1e-3 * expected.std()
    report = (tmp_path / "out" / "report.html").read_text()
    assert "the error is unknown" in report
    assert "held-out" not in report
