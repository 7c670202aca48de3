"""Convolutional networks, and missing outputs."""

import msgspec
import numpy as np
import onnx
import plant2c
import pytest
from plant2c import Cvcnn, InputError
from plant2c.data.record import Record
from plant2c.data.schedule import Schedule
from plant2c.data.signals import describe
from plant2c.emit.source import source_files
from plant2c.fit.lags import Factor
from plant2c.fixed import arithmetic
from plant2c.fixed.program import Network
from plant2c.fixed.proof import ProofError, prove
from plant2c.graph.simulate import Simulator
from plant2c.models.cnn.network import Structure
from plant2c.models.cnn.training import Training
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import CORES
from plant2c.verification.check import Expected, check_sources
from plant2c.verification.compiled import drafted
from plants import first_order, noise, simulate, steps, write_csv
from random_graphs import lowered

pytestmark = pytest.mark.usefixtures("_quick_exports")

SMALL = {"layers": 2, "filters": 4, "kernel": 3, "y_lags": 2, "u_lags": 3, "delay": 0, "steps": 500}
KINDS = [
    Structure(2, 3, kernel, pooling, is_complex)
    for kernel, pooling in ((3, False), (4, True))
    for is_complex in (True, False)
]


def bent(rows, seed=0):
    u = steps(rows, 3, -1.5, 1.5, seed)
    return u, simulate(lambda y, u, k: y[k - 1] / (1 + y[k - 1] ** 2) + u[k - 1] ** 3, u) + noise(rows, 0.01)


def untrained(structure, skip=True):
    record = Record.from_arrays(noise((60, 1), 1), noise((60, 2), 3, seed=2) + 5)
    factors = [Factor("y", 0, 1), Factor("y", 0, 2), Factor("y", 1, 1), Factor("u", 0, 0), Factor("u", 0, 1)]
    training = Training(
        structure, skip, factors, describe(record), record, record.rows_after(2), 0, np.float64
    )
    training.net.parameters += noise(len(training.net.parameters), 0.1)
    return training, record


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.parametrize("structure", KINDS, ids=str)
def test_back_propagation_matches_finite_differences(structure, horizon):
    training, _ = untrained(structure)
    starts = np.arange(3, 40, 2)  # more than one group of lanes
    gradient = training.loss_and_gradient(starts, horizon)[1]
    parameters = training.net.parameters
    slopes = []
    for index in range(len(parameters)):
        losses = []
        for change in (1e-7, -2e-7):
            parameters[index] += change
            losses.append(training.loss_and_gradient(starts, horizon)[0])
        parameters[index] += 1e-7
        slopes.append((losses[0] - losses[1]) / 2e-7)
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)


@pytest.mark.parametrize("structure", KINDS, ids=str)
def test_the_loss_is_that_of_the_finished_model_in_free_run(structure):
    training, record = untrained(structure)
    signals = describe(record)
    roomy = [msgspec.structs.replace(signal, limits=signal.limits.widened(9)) for signal in signals[1]]
    form = training.form()
    run = record.part((8, 14))
    errors = Simulator(form.graph(signals[0], roomy)).run(run, Schedule.of(run, 2)).y - run.y[2:]
    linear = Simulator(form.linear.graph(*signals)).run(record, Schedule.of(record, 2, 1)).y - record.y[2:]
    expected = np.sum(errors**2 / np.mean(linear**2, axis=0)) / 4 / 2
    assert training.loss_and_gradient(np.array([10]), 4)[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("structure", KINDS, ids=str)
def test_the_graph_is_the_plain_complex_formula(structure):
    training, record = untrained(structure, skip=False)
    numbers = list(training.net.parameters.view(complex if structure.is_complex else float))

    def taken(*shape):
        return np.reshape([numbers.pop(0) for _ in range(np.prod(shape))], shape)

    u, y = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (record.u, record.y))
    h = np.array([[y[6, 0]], [y[5, 0]], [y[6, 1]], [u[7, 0]], [u[6, 0]]])
    for _ in range(2):
        weights, biases, lead = taken(structure.kernel, h.shape[1], 3), taken(3), (structure.kernel - 1) // 2
        z = np.array(
            [
                biases + sum(h[t + r - lead] @ w for r, w in enumerate(weights) if 0 <= t + r - lead < len(h))
                for t in range(len(h))
            ]
        )
        h = np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0)
        if structure.pooling:
            h = np.array([[max(h[t : t + 2, f], key=abs) for f in range(3)] for t in range(0, len(h), 2)])
    expected = (h.ravel() @ taken(h.size, 2) + taken(2)).real * np.sqrt(np.mean(y[2:] ** 2, axis=0))
    got = Simulator(training.form().graph(*describe(record))).run(record, Schedule.of(record, 2, 1)).y[5]
    np.testing.assert_allclose((got - record.y.mean(axis=0)) / record.y.std(axis=0), expected, atol=1e-7)


@pytest.mark.parametrize(
    "settings", [{}, {"real": True, "pooling": "magnitude", "skip": False, "y_lags": 0}], ids=str
)
def test_it_beats_a_line_and_exports_as_c_and_onnx(settings, tmp_path):
    model = Cvcnn(**SMALL | settings)
    test = Record.from_arrays(*bent(500, seed=3))
    result = plant2c.build(model, Record.from_arrays(*bent(2400)), tmp_path, test=test, target="cortex-m4f")
    score = result.scores[0]
    assert score.integer_rmse[0] < 0.7 * score.evaluation.baseline_rmse[0]
    kinds = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert {"Conv", "Gemm"} <= kinds and [check.target for check in result.manifest.verified][2:] == [
        "float ONNX",
        "integer ONNX",
    ]
    assert plant2c.load(tmp_path / "model.json").fitted_ == model.fitted_


@pytest.mark.program("arm-none-eabi-gcc")
@pytest.mark.parametrize(
    ("structure", "flags"),
    [
        (KINDS[2], "-O0"),
        (KINDS[2], "-Os"),
        (KINDS[2], "-O3"),
        (KINDS[0], "-O1 -fno-omit-frame-pointer"),  # an odd number of taps, and a register fewer
        (Structure(2, 4, 3, True, False), "-O2"),  # two channels are pooled at once
    ],
    ids=str,
)
def test_the_arm_kernels_have_the_same_bits_under_gcc(structure, flags):
    training, record = untrained(structure)
    program = lowered(training.form().graph(*describe(record)), arithmetic.DELTA_16)
    part = IntegerModel("model", program)
    suite = [vectors.first(100) for vectors in part.standard_vectors(record)]
    with drafted(source_files(program, "model", CORES["cortex-m0"])) as sources:
        results = check_sources(
            Expected(part, suite),
            sources,
            [CORES["cortex-m0"], CORES["cortex-m4f"]],
            f"arm-none-eabi-gcc {flags}",
        )
    assert [result.fault for result in results] == [None, None]


def test_more_weights_grow_tables_and_not_statements():
    def statements(filters):
        training, record = untrained(Structure(2, filters, 3, False, True))
        program = lowered(training.form().graph(*describe(record)), arithmetic.DIRECT_16)
        return source_files(program, "model", CORES["cortex-m0"])["src/model.c"].count(";")

    assert statements(40) < 1.1 * statements(4)


def test_a_larger_weight_or_a_smaller_shift_fails_the_proof():
    training, record = untrained(KINDS[0])
    program = lowered(training.form().graph(*describe(record)), arithmetic.DIRECT_16)
    node, op = next((node, op) for node, op in enumerate(program.nodes) if isinstance(op, Network))
    first, second, last = op.layers
    for change in ({"shift": second.shift - 1}, {"weights": tuple(w + w // 4 for w in second.weights)}):
        spoilt = msgspec.structs.replace(op, layers=(first, msgspec.structs.replace(second, **change), last))
        with pytest.raises(ProofError, match="layer 2"):
            prove(
                msgspec.structs.replace(
                    program, nodes=(*program.nodes[:node], spoilt, *program.nodes[node + 1 :])
                )
            )


def test_missing_outputs_can_be_bridged_and_are_never_scored(cli, tmp_path):
    u, y = first_order(1500, size=0.001)
    is_missing = np.r_[False, False, np.random.default_rng(0).random(1496) < 0.3, False, False]
    log = write_csv(tmp_path / "log.csv", u=u, y=np.where(is_missing, np.nan, y))
    cli(
        "fit",
        log,
        "-u",
        "u",
        "-y",
        "y",
        "--hold-missing",
        "--model",
        "narx",
        "--equation",
        "y[k] = a*y[k-1] + b*u[k-1]",
        "-o",
        "m.json",
    )
    result = plant2c.evaluate("m.json", log)
    assert result.samples == np.count_nonzero(~is_missing) - 1 and result.rmse[0] < 0.0012
    assert len(plant2c.read_logs(log, "u", "y").starts) > 200


def test_an_output_is_not_held_across_a_gap_in_the_inputs():
    record = Record.from_arrays([1, 1, np.nan, 1, 1, 1], [7, np.nan, 8, np.nan, 9, np.nan], hold_missing=True)
    assert (record.y[:, 0].tolist(), record.starts.tolist(), record.held.tolist()) == (
        [7, 7, 9, 9],
        [0, 2],
        [0, 1, 0, 1],
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "max"},
        {"filters": 0},
        {"filters": 256, "kernel": 9, "layers": 2},
        {"y_lags": 0, "u_lags": 0},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=r"pooling|filters|limits"):
        Cvcnn(**settings).fit(*first_order())
