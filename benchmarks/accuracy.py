"""Free-run error on the test records. Each function yields a header and then rows."""

import tempfile
import time
import warnings
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import plant2c


@dataclass(frozen=True)
class Case:
    title: str
    stem: str
    init: int
    factor: float = 1
    settings: dict = field(default_factory=dict)

    def record(self, data, part):
        return plant2c.read_logs(data / f"{self.stem}_{part}.csv", "u", "y")


CASES = (
    Case("Silverbox, mV", "silverbox", 50, 1000),
    Case("Cascaded tanks, V", "cascaded_tanks", 50),
    Case("EMPS, mm", "emps", 20, 1000),
    Case(
        "Wiener-Hammerstein (10 lags, degree 3, 100 terms), mV",
        "wiener_hammerstein",
        50,
        1000,
        {"y_lags": 10, "u_lags": 10, "degree": 3, "terms": 100},
    ),
)


def ours(data):
    yield (
        "Record",
        "Generated C",
        "Float model",
        "Linear baseline",
        "Terms",
        "Arithmetic",
        "M0 flash",
        "M0 instructions",
        "Build, s",
    )
    for case in CASES:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            model = plant2c.Narx(**case.settings)
            result = plant2c.build(
                model,
                case.record(data, "train"),
                folder,
                test=case.record(data, "test"),
                init=case.init,
                accept_poor_fit=True,
            )
        score = result.scores[0]
        cost = result.manifest.cost
        errors = (score.integer_rmse, score.evaluation.rmse, score.evaluation.baseline_rmse)
        figures = [f"{case.factor * error[0]:.3g}" for error in errors]
        seconds = f"{time.perf_counter() - started:.0f}"
        yield (
            case.title,
            *figures,
            len(model.terms_[0]),
            result.manifest.arithmetic,
            cost.flash,
            cost.instructions,
            seconds,
        )


def _fastcan(u, y, lags, degree, terms, refined=False):
    from fastcan.narx import make_narx

    model = make_narx(u, y[:, 0], n_terms_to_select=terms, max_delay=lags, poly_degree=degree, verbose=0)
    model.fit(u, y[:, 0], coef_init="one_step_ahead" if refined else None)
    return lambda u, y, init: model.predict(u[init - lags :], y_init=y[init - lags : init, 0])[lags:]


def _fastcan_refined(u, y, lags, degree, terms):
    return _fastcan(u, y, lags, degree, terms, refined=True)


def _sysidentpy(u, y, lags, degree, terms):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    model = FROLS(
        ylag=lags,
        xlag=lags,
        n_terms=terms,
        order_selection=False,
        basis_function=Polynomial(degree),
        estimator=LeastSquares(),
    )
    # It has no u(k) of its own, so it gets the input one sample early.
    model.fit(X=np.roll(u, -1), y=y)
    first = model.max_lag
    return lambda u, y, init: model.predict(X=np.roll(u, -1)[init - first :], y=y[init - first : init])[
        first:, 0
    ]


def _error(fit, u, y, setting, test_u, test_y, init):
    """Infinite if the peer refuses the setting or diverges."""
    try:
        with warnings.catch_warnings(action="ignore"):
            predicted = fit(u, y, *setting)(test_u, test_y, init)
            error = np.sqrt(np.mean(np.square(predicted - test_y[init:, 0])))
    except (ValueError, IndexError, FloatingPointError, np.linalg.LinAlgError):
        return np.inf
    return error if np.isfinite(error) and predicted[-10:].any() else np.inf


def peers(data):
    """Each peer gets a grid search, judged by free run on the last quarter of the training record."""
    yield "Record", "fastcan, one-step fit", "fastcan, free-run fit", "SysIdentPy FROLS"
    for case in CASES:
        train = case.record(data, "train")
        test = case.record(data, "test")
        cut = len(train) * 3 // 4
        searched = slice(max(cut - 20_000, 0), cut)
        grid = [(10, 3, 100)] if case.settings else list(product((2, 3, 5, 10), (1, 2, 3), (5, 10, 20, 40)))
        row = []
        for fit, finals in ((_fastcan, (_fastcan, _fastcan_refined)), (_sysidentpy, (_sysidentpy,))):
            held_out = train.u[cut:], train.y[cut:], case.init

            def validation(setting, fit=fit, held_out=held_out, train=train, searched=searched):
                return _error(fit, train.u[searched], train.y[searched], setting, *held_out)

            best = grid[0] if len(grid) == 1 else min(grid, key=validation)
            for final in finals:
                error = _error(final, train.u, train.y, best, test.u, test.y, case.init)
                row.append(f"{case.factor * error:.3g} {best}" if np.isfinite(error) else f"diverged {best}")
        yield case.title, *row
