"""Measures of prediction error."""

import numpy as np

from plant2c.data.record import Floats


def rmse(predicted: Floats, measured: Floats) -> Floats:
    """Root-mean-square error of each column."""
    return np.sqrt(np.mean(np.square(predicted - measured), axis=0))
