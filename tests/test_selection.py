from itertools import combinations_with_replacement

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c.models.narx.selection import ForwardSelection


def column(signals, term):
    return np.prod(signals[list(term)], axis=0)


def misfit(signals, target, terms):
    matrix = np.column_stack([column(signals, term) for term in [(), *terms]])
    return np.square(target - matrix @ np.linalg.lstsq(matrix, target)[0]).sum()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(1, 4))
def test_selection_is_at_least_as_good_as_greedy_least_squares_by_brute_force(seed, count, degree):
    rng = np.random.default_rng(seed)
    signals = rng.normal(size=(count, 300))
    library = [term for d in range(1, degree + 1) for term in combinations_with_replacement(range(count), d)]
    target = sum(rng.normal() * column(signals, term) / 3 ** len(term) for term in library) + rng.normal(
        size=300
    )
    greedy = []
    for _ in range(min(4, len(library))):
        greedy.append(
            min(set(library) - set(greedy), key=lambda term: misfit(signals, target, [*greedy, term]))
        )
    chosen = ForwardSelection(signals, target, degree, 4).best(4)
    assert len(chosen) == len(greedy)
    assert misfit(signals, target, chosen) <= misfit(signals, target, greedy) * 1.02


def test_exact_terms_are_found_among_nearly_collinear_lags():
    smooth = np.convolve(np.random.default_rng(0).normal(size=3000), np.hanning(60), "valid")
    signals = np.array([smooth[lag : lag + 2500] for lag in range(4)]) / smooth.std()
    target = signals[0] - 0.9 * signals[1] + 0.01 * signals[2] * signals[3] ** 2
    assert (
        misfit(signals, target, ForwardSelection(signals, target, 3, 8).best(8))
        < 1e-9 * np.square(target).sum()
    )
