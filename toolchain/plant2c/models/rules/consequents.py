"""Fitting the consequents of given rules, all at once."""

import numpy as np
import scipy.linalg
import scipy.sparse

from plant2c.data.record import Floats
from plant2c.models.polynomial import monomial_values
from plant2c.models.refine import Objective, Restraint
from plant2c.models.rules.clustering import robust_scale, tukey_weights
from plant2c.models.rules.form import Rules

_BLOCK_ROWS = 4096


def _disagreement(form: Rules, terms: Floats) -> Floats:
    """M, such that p'Mp is the mean square by which one output's rules differ from their mean."""
    count = len(form.rules)
    return np.kron(np.eye(count) - 1 / count, terms @ terms.T / terms.shape[1] / count)


def least_squares(form: Rules, one_step: Objective, agreement: float, robust: bool) -> Rules:
    """`agreement` draws the rules together, so that one with little data follows the others.

    The model's own past outputs start with no weight: only a simulation gives them.
    """
    record, rows = one_step.record, one_step.rows
    terms, weights = monomial_values(form.terms, record, rows), form.weights(record, rows)
    terms[[any(factor.kind == "predicted" for factor in term) for term in form.terms]] = 0
    # In an orthonormal basis, lags that are nearly collinear cost the normal equations no digits.
    sizes = np.linalg.norm(terms, axis=1) + 1e-300
    left, singular, right = np.linalg.svd(terms / sizes[:, None], full_matrices=False)
    kept = singular > 1e-10 * singular[0]
    basis, back = right[kept], (left[:, kept] / singular[kept]) / sizes[:, None]
    penalty = len(rows) * agreement * _disagreement(form, basis)

    def solved(target: Floats, trust: Floats) -> Floats:
        normal, products = penalty + 1e-14 * np.eye(len(penalty)), np.zeros(len(penalty))
        for block in (slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS)):
            regressors = (weights[:, None, block] * basis[:, block]).reshape(len(penalty), -1)
            normal, products = (
                normal + (regressors * trust[block]) @ regressors.T,
                products + regressors @ (trust * target)[block],
            )
        return scipy.linalg.lu_solve(scipy.linalg.lu_factor(normal), products).reshape(len(weights), -1)

    coefficients = []
    for target in one_step.measured.T:
        fit = solved(target, np.ones(len(rows)))
        for turn in range(
            20 if robust else 0
        ):  # Huber's weights find the basin, and Tukey's then ignore outliers
            residuals = target - (weights * (fit @ basis)).sum(axis=0)
            scale = robust_scale(residuals)
            fit = solved(
                target,
                1 / np.maximum(np.abs(residuals) / (1.345 * scale), 1)
                if turn < 10
                else tukey_weights(residuals, scale),
            )
        coefficients.append(fit @ back.T)
    return form.with_parameters(np.stack(coefficients, axis=1))


def restraint(form: Rules, one_step: Objective, agreement: float) -> Restraint:
    penalty = agreement * _disagreement(form, monomial_values(form.terms, one_step.record, one_step.rows))
    places = np.arange(form.coefficients.size).reshape(form.coefficients.shape)
    everything = scipy.sparse.eye_array(places.size, format="csr")
    chosen = (everything[places[:, output].ravel()] for output in range(len(places[0])))
    return Restraint([rows.T @ scipy.sparse.csr_array(penalty) @ rows for rows in chosen])
