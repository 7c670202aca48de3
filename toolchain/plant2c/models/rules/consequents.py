"""Fitting the consequents of given rules, all at once."""

import numpy as np
import scipy

from plant2c.data.record import Floats
from plant2c.fit.objective import Objective, Regulariser
from plant2c.models.polynomial import monomial_values
from plant2c.models.rules.clustering import huber_weights, robust_scale, tukey_weights
from plant2c.models.rules.form import Rules

_BLOCK_ROWS = 4096
_RANK_TOLERANCE = 1e-10

_ROBUST_WEIGHTS = (huber_weights,) * 10 + (tukey_weights,) * 10
"""One for each round of reweighting. Huber's find the basin, and Tukey's then ignore the outliers."""


def _disagreement(form: Rules, terms: Floats) -> Floats:
    """M, such that p'Mp is the mean square by which one output's rules differ from their mean."""
    count = len(form.rules)
    return np.kron(np.eye(count) - 1 / count, terms @ terms.T / terms.shape[1] / count)


def least_squares(form: Rules, one_step: Objective, agreement: float, robust: bool) -> Rules:
    """`agreement` draws the rules together, so that one with little data follows the others.

    The model's own past outputs start with no weight: only a simulation gives them.
    """
    rows = one_step.rows
    shares = form.weights(one_step.record, rows)
    terms = monomial_values(form.terms, one_step.record, rows)
    terms[[any(factor.kind == "predicted" for factor in term) for term in form.terms]] = 0
    # In an orthonormal basis, lags that are nearly collinear cost the normal equations no digits.
    sizes = np.linalg.norm(terms, axis=1) + np.finfo(float).tiny
    left, singular, right = np.linalg.svd(terms / sizes[:, None], full_matrices=False)
    kept = singular > _RANK_TOLERANCE * singular[0]
    basis = right[kept]
    to_terms = (left[:, kept] / singular[kept]) / np.where(terms.any(axis=1), sizes, np.inf)[:, None]
    penalty = len(rows) * agreement * _disagreement(form, basis)

    def solved(target: Floats, weights: Floats) -> Floats:
        matrix = penalty + 1e-14 * np.eye(len(penalty))
        products = np.zeros(len(penalty))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            regressors = (shares[:, None, block] * basis[:, block]).reshape(len(penalty), -1)
            matrix += (regressors * weights[block]) @ regressors.T
            products += regressors @ (weights * target)[block]
        return scipy.linalg.lu_solve(scipy.linalg.lu_factor(matrix), products).reshape(len(shares), -1)

    coefficients = []
    for target in one_step.measured.T:
        fit = solved(target, np.ones(len(rows)))
        for weights_of in _ROBUST_WEIGHTS if robust else ():
            residuals = target - (shares * (fit @ basis)).sum(axis=0)
            fit = solved(target, weights_of(residuals, robust_scale(residuals)))
        coefficients.append(fit @ to_terms.T)
    return form.with_parameters(np.stack(coefficients, axis=1))


def regulariser(form: Rules, one_step: Objective, agreement: float) -> Regulariser:
    terms = monomial_values(form.terms, one_step.record, one_step.rows)
    penalty = scipy.sparse.csr_array(agreement * _disagreement(form, terms))
    places = np.arange(form.size).reshape(form.coefficients.shape)
    everything = scipy.sparse.eye_array(places.size, format="csr")
    selectors = (everything[places[:, output].ravel()] for output in range(len(places[0])))
    return Regulariser([selector.T @ penalty @ selector for selector in selectors])
