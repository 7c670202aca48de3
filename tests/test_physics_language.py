"""The meaning of a physics file, the integration of its rates, and the messages for its mistakes."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import InputError
from plant2c.data.record import Record
from plant2c.data.schedule import Schedule
from plant2c.graph.expressions import UNLIMITED_SIGNAL
from plant2c.graph.simulate import Simulator
from plant2c.models.physics.form import Physical
from plant2c.models.physics.source import parse, read_text, signal_names
from plant2c.models.physics.syntax import MAX_BYTES
from plant2c.transforms.integration import Method
from scipy.integrate import solve_ivp
from scipy.linalg import expm


def outputs(text, u, method=None, sample_time=1.0, symbolic=False):
    form = msgspec.structs.replace(
        Physical.unprimed(text, ("u",), ("y",), sample_time), method=method or Method()
    )
    graph = form.graph([UNLIMITED_SIGNAL], [UNLIMITED_SIGNAL], symbolic)
    record = Record.from_arrays(u, np.zeros(len(u)))
    return Simulator(graph).run(record, Schedule.of(record, 0)).y[:, 0]


FORMULAS = st.recursive(
    st.sampled_from(["u", "a", "0.5", "2", "pi"]),
    lambda part: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} + {})",
                "({} - {})",
                "({} * {})",
                "({} / (1.5 + sin({})))",
                "(-tanh({})**2)",
                "abs({})**1.5",
                "(1 + abs({}))**atan({})",
                "sqrt(1 + cos({})**2)",
                "log(2 + exp(tanh({})))",
                "sign({})",
                "min({}, {}, {})",
                "max({}, {})",
                "clip({}, -1, 0.7)",
                "({} if u < a else {})",
                "({} if -1 <= u < 0.5 or not u > -1.5 and a >= 0 else {})",
            ]
        ),
        part,
        part,
        part,
    ),
    max_leaves=12,
)
IN_PYTHON = vars(math) | {"sign": np.sign, "clip": np.clip, "a": 0.3}


@settings(max_examples=60)
@given(FORMULAS, st.booleans())
def test_a_formula_has_the_value_that_python_gives_it(formula, symbolic):
    u = [-1.9, -1.0, -0.2, 0.0, 0.5, 1.7]
    expected = [eval(formula, IN_PYTHON | {"u": value}) for value in u]
    found = outputs(f"a = parameter(0.3)\ny = {formula}", u, symbolic=symbolic)
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("knots", [[0, 1, 2], [0, 0.3, 2], [0, 0.01 * math.pi, 2]])
def test_a_table_interpolates_and_holds_its_ends(knots, symbolic):
    u = np.linspace(-1, 3, 401)
    text = f"t = table(knots={knots}, start=[1, 4, 4.5], increasing=True)\ny = t(u)"
    assert outputs(text, u, symbolic=symbolic) == pytest.approx(np.interp(u, knots, [1, 4, 4.5]))


def test_delays_of_inputs_states_outputs_and_formulas():
    text = "x = state(start=2)\nf = 3 * u + x\nx.next = 0.5 * x + u[k-1]\ny = f[k-2] - 0.25 * y[k-1]"
    u = [0, 0, 1, -2, 3, 0.5, 4, 1]
    x = [2.0]
    y = [0.0]
    for k in range(len(u)):
        earlier = max(k - 2, 0)
        y.append(3 * u[earlier] + x[earlier] - 0.25 * y[-1])
        x.append(0.5 * x[k] + u[max(k - 1, 0)])
    assert outputs(text, u) == pytest.approx(y[1:])


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_stiff_linear_model_is_exact_in_one_step(symbolic):
    text = """
L = parameter(1e-6)
i = state(start=1)
y = state(start=0)
i.rate = (u - 2 * i - 0.5 * y + 1) / L
y.rate = 3 * (i - y / 4)
"""
    system = np.array([[-2e6, -0.5e6, 1e6], [3, -0.75, 0], [0, 0, 0]])
    u = np.sin(np.arange(20))
    x = np.array([1.0, 0.0])
    expected = []
    for value in u:
        expected.append(x[1])
        x = (expm(0.1 * system) @ [*x, value + 1])[:2]
    assert outputs(text, u, sample_time=0.1, symbolic=symbolic) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("heun", 2), ("rk4", 4), ("rosenbrock", 2)])
def test_each_method_has_its_order(scheme, order):
    text = "y = state(start=1)\nw = state(start=0)\ny.rate = w - y**3\nw.rate = u - 4 * sin(y) - 2 * w"

    def rates(_, x):
        return [x[1] - x[0] ** 3, 1 - 4 * np.sin(x[0]) - 2 * x[1]]

    exact = solve_ivp(rates, (0, 2), [1, 0], t_eval=np.linspace(0, 2, 21), rtol=1e-12, atol=1e-13).y[0]
    errors = [np.abs(outputs(text, np.ones(21), Method(scheme, n), 0.1) - exact).max() for n in (4, 8)]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.35)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\ny = (u", "line 2: '.' was never closed"),
        ("Gain = 2\ny = gain * u", "line 2: gain is not defined.* Did you mean Gain"),
        ("y = u^2", r"line 1: write a power with \*\*"),
        ("y = np.sqrt(u)", r"line 1: write sqrt\(...\) by itself"),
        ("y = __import__('os')", "line 1: there is no function __import__"),
        ("y = u.real", "line 1: .* is not part of the language"),
        ("y = 2 u", "line 1: invalid syntax, in 'y = 2 u'"),
        ("y = u\n% gain", "line 2: .* a comment begins with #"),
        ("y = state()\ny' = u", "line 2: .* write a derivative as x.rate"),
        ("y = state()\ndy/dt = u", "line 2: .* write a derivative as x.rate"),
        ("lambda = 2", "line 1: .* choose another name"),
        ("if u > 0:\n\ty = 1", "line 2: .* 'a if condition else b'"),
        ("y = 0,5 * u", "line 1: .* write a decimal with a point"),
        ("y = u(k-1)", "line 1: u is not a function"),
        ("y = clip(u, min=0, max=1)", "line 1: clip takes its arguments in order"),
        ("y = clip(u, 1, 0)", "line 1: .* low end above its high end"),
        ("d = parameter(2)\ny = u[k-d]", "line 2: a delay is a whole number"),
        ("d = -1\ny = u[k-d]", "line 2: a delay is a whole number"),
        ("a = parameter(1, max=inf)\ny = a", "line 1: leave max out"),
        ("t = table(0, 1)\na = parameter(t(0))\ny = a", "line 2: .* cannot read a table"),
        ("c = 3\ny = state(start=2 * c, max=1)\ny.rate = u", "line 2: y starts at 6, outside"),
        ("import math\ny = u", "line 1: leave the import out"),
        ("for i in u: pass", "line 1: .* is not of the form"),
        ("y = u[k+1]", "line 1: a delay is a whole number of samples back"),
        ("y = u[k-5000]", "line 1: the delay is 5,000 samples"),
        ("y = erf(u)", "line 1: there is no function erf"),
        ("y = u if u == 1 else 0", "line 1: compare with"),
        ("a = b\nb = a\ny = a", r"line 2: a depends on itself \(a -> b -> a\)"),
        ("c = 0\ny = u / c", "line 2: 'u / c' divides by zero"),
        ("y = u * sqrt(-2)", "line 1: .* has no value"),
        ("y = u * 9**9**9", "line 1: .* has no value"),
        ("y = u**100", "line 1: the power is 100"),
        ("y = 1e99 * u", "line 1: .* is too large"),
        ("y = u\ny = 2", "line 2: y is already defined, on line 1"),
        ("u = 1\ny = u", "line 1: u is an input"),
        ("x = u", "no equation for the output 'y'"),
        ("y = state()", "line 1: the state y needs y.rate"),
        ("y = u\nx.rate = 1", "line 2: x is not a state"),
        ("y = state()\ny.rate = u\ny.next = u", "line 3: y already has its rate"),
        ("y = state(start=2, max=1)\ny.rate = u", "line 1: y starts at 2, outside"),
        ("x = state()\ny = state(start=x)\nx.rate = u\ny.rate = u", "line 2: .* not the state x"),
        ("y = parameter(1) * u", "line 1: parameter.* needs a line of its own"),
        ("a = parameter()\ny = a", "line 1: a needs a value to start from"),
        ("a = parameter(1, low=0)\ny = a", "line 1: parameter.* has no low"),
        ("a = parameter(1, min=2, max=0)\ny = a", "line 1: the min of a"),
        ("a = parameter(u)\ny = a", "line 1: 'u' must be a constant"),
        ("t = table(0, 1)\ny = t * u", "line 2: t is a table"),
        ("t = table(0, 1, knots=1e9)\ny = t(u)", "line 1: a table has from 2 to 65 knots"),
        ("t = table(knots=[0, 2, 1])\ny = t(u)", "line 1: .* ascending"),
        ("t = table(0, 1, start=(2, 1), increasing=True)\ny = t(u)", "line 1: t must increase"),
        pytest.param("y = " + "-" * 200 + "u", "nested more than 150", id="deep"),
        pytest.param("y = " + "-" * 20_000 + "u", "nested more than 150", id="deeper"),
        pytest.param("y = u" + "+u" * 10_000, "nested more than 150", id="long sum"),
        pytest.param(
            "f0 = u\n" + "".join(f"f{n + 1} = f{n} + f{n}[k-{n + 1}]\n" for n in range(50)) + "y = f50",
            "more than 5,000 names and operations",
            id="many delays",
        ),
        pytest.param("#" * 2 * MAX_BYTES, "too long", id="large"),
        pytest.param("y = u\0", "null bytes|not a text file", id="binary"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, ("u",), ("y",))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_a_windows_editor(tmp_path, encoding):
    (tmp_path / "plant.m").write_bytes("k = 2  # per \u00b0C\r\ny = k * u[k-1]".encode(encoding))
    assert outputs(read_text(tmp_path / "plant.m")[0], [1, 2, 3]).tolist() == [0, 2, 4]


def test_indentation_and_odd_spaces_mean_nothing():
    text = "\n    d = 1\r\tgain =\u00a02\r\n    y = (gain\n  * u[k-d])\n    "
    assert outputs(text, [1, 2, 3]).tolist() == [0, 2, 4]


def test_columns_whose_names_are_not_plain_words():
    micro = "\u00b5"
    assert len(parse(f"{micro}2 = {micro}", (micro,), (f"{micro}2",)).reads) == 1
    with pytest.raises(InputError, match="For 'Supply voltage', write u2"):
        parse("y = Supply_voltage", ("Load", "Supply voltage"), ("y",))


def test_the_signals_of_a_file_with_no_log():
    assert signal_names("y = Room + u") == (("Room", "u"), ("y",))
    assert signal_names("g = 2\nx = state(0)\nx.rate = I - x\nV = g * x + T") == (("I", "T"), ("V",))
    assert signal_names("level = state(0)\nlevel.rate = u2 - u1") == (("u1", "u2"), ("level",))
