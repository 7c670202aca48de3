import numpy as np
import pandas as pd
import pytest
from plant2c import InputError, Narx
from plants import first_order, simulate, steps, workload_n


def test_numbers_are_kept_and_names_are_fitted():
    u = steps(300)
    y = simulate(lambda y, u, k: 0.5 * y[k - 1] + 0.7 * u[k - 1] * u[k - 3] - 0.2 * u[k] ** 2, u)
    model = Narx(equation="y[k] = 0.5*y[k-1] + a*u[k-1]*u[k-3] + b*u[k]**2").fit(u, y)
    assert [term.coefficient for term in model.terms_[0]] == [0.5, pytest.approx(0.7), pytest.approx(-0.2)]
    assert model.fitted_.notes[0] == "Fitted: a = 0.7, b = -0.2."


def test_a_name_used_twice_is_one_unknown():
    u, y = first_order(size=0)
    model = Narx(equation="y(k) = a*y(k-1) + (1 - a)*u(k-1)").fit(u, y)
    assert [term.coefficient for term in model.terms_[0]] == pytest.approx([0.8, 0.2])


def test_an_equation_as_people_type_it():
    u, y = first_order(size=0)
    text = "out(k) = lambda\u00b7out(k\u22121)\n  + \u00b5*in[k-1] +\n 0*in[k]^2;\n"
    model = Narx(equation=text).fit(pd.Series(u, name="in"), pd.Series(y, name="out"))
    assert [term.coefficient for term in model.terms_[0]] == pytest.approx([0.8, 0.2])


def test_a_sum_may_have_as_many_terms_as_the_limit():
    u, y = first_order(size=0)
    model = Narx(equation="y[k] = 0.8*y[k-1]" + " + 0.0001*u[k-1]" * 2000).fit(u, y)
    assert [term.coefficient for term in model.terms_[0]] == pytest.approx([0.8, 0.2])


def test_a_printed_equation_reads_back():
    u, y = workload_n(1500)
    model = Narx(y_lags=3, u_lags=2, delay=1, degree=2, terms=8).fit(u + 5, y + 300)
    again = Narx(equation=model.equation_).fit(u + 5, y + 300)
    np.testing.assert_allclose(again.predict(u + 5, y + 300), model.predict(u + 5, y + 300), atol=1e-4)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("y[k] = __import__('os').mkdir('made')", "expected a number"),
        ("y[k] = sin(u[k])", "no functions"),
        ("y[k] = y[k]", "past one"),
        ("y[k] = u[k+1]", "no k\\+1"),
        ("y[k] = 1/u[k]", "divide"),
        ("y[k] = u[k]**0.5", "whole number"),
        ("y[k] = 9**9**9", "whole number"),
        ("y[k] = u[k].real", "expected a number"),
        ("y[k] = 2(u[k])", "needs its"),
        ("y[k] = u[k] # + 1", "expected a number"),
        ("y[k] = (u[k]", "never closed"),
        ("y[k] = " + "-" * 100_000 + "1", "nested"),
        ("y[k] = " + "+".join(["u[k]"] * 50_000), "terms"),
        ("y[k] = " + "9" * 400, "too large"),
        ("y[k] = a*b*u[k]", "one name"),
        ("y[k] = a*u[k] + b*u[k]", "does not determine a, b"),
        ("y[k] = u[k-99999]", "a lag"),
        ("y[k] = 1e999", "too large"),
        ("y[k] = " + "(" * 300 + "1" + ")" * 300, "nested"),
        ("y[k] = (" + "+".join(f"u[k-{i}]" for i in range(40)) + ")**9", "too many terms"),
        ("u[k] = y[k-1]", "left side"),
        ("", "no equation"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_else_is_refused_and_never_run(tmp_path, monkeypatch, equation, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        Narx(equation=equation).fit(*first_order(100))
    assert not list(tmp_path.iterdir())
