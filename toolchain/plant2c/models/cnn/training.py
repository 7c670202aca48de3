"""Training a network by Adam: on measured regressors, and on its own predictions over several steps."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.record import Floats, Integers, Record
from plant2c.data.signals import Signal
from plant2c.fit.least_squares import solve
from plant2c.models.cnn.form import Convolutions
from plant2c.models.cnn.network import Array, Net, Structure
from plant2c.models.polynomial import Equations, Factor, Term, monomial_values
from plant2c.progress import track

_MOST_ROWS_FOR_SKIP = 1 << 16
_WILD = 8  # deviations; a run that diverges stops there, and teaches no more


class Training:
    """Signals are in deviations from their means."""

    def __init__(
        self,
        structure: Structure,
        skip: bool,
        factors: Sequence[Factor],
        signals: tuple[Sequence[Signal], Sequence[Signal]],
        record: Record,
        rows: Integers,
        seed: int,
        real: type = np.float32,
    ) -> None:
        self._record, self._rows, self._rng, self._real = record, rows, np.random.default_rng(seed), real
        self._means, self._deviations = np.array([(s.mean, s.deviation) for s in signals[1]]).T
        self._y = (record.y - self._means) / self._deviations
        described = [signals[factor.kind != "u"][factor.channel] for factor in factors]
        self._regressors = tuple(
            Term(1 / s.deviation, (Factor(f.kind, f.channel, f.lag, s.mean),))
            for f, s in zip(factors, described, strict=True)
        )
        self._fed_back = [(place, f.lag, f.channel) for place, f in enumerate(factors) if f.kind == "y"]
        some = rows[:: len(rows) // _MOST_ROWS_FOR_SKIP + 1]
        terms = np.column_stack([self._sequences(some), np.ones(len(some))])
        self._skip, self._linear = skip, np.zeros((terms.shape[1], self._y.shape[1]))
        if skip:
            self._linear = np.column_stack([solve(terms, column) for column in self._y[some].T])
        self._scales = np.sqrt(np.mean(np.square(self._y[some] - terms @ self._linear), axis=0)) + 1e-9
        """Of what is left for the network."""
        self.net = Net(structure, len(factors), self._y.shape[1], self._rng, real)

    def _sequences(self, rows: Integers) -> Floats:
        values = monomial_values([term.factors for term in self._regressors], self._record, rows)
        return values.T * [term.coefficient for term in self._regressors]

    def loss(self, starts: Integers, horizon: int) -> float:
        """Half the mean square of runs from these rows. Its gradient is left in the net."""
        net, rows = self.net, starts + np.arange(horizon)[:, None]
        sequences = self._sequences(rows.ravel()).reshape(horizon, len(starts), -1)
        places, lags, channels = np.array(self._fed_back, dtype=int).reshape(-1, 3).T
        predicted, tapes = np.empty((horizon, *self._y[starts].shape)), []
        for step, sequence in enumerate(sequences):
            own = lags <= step
            sequence[:, places[own]] = predicted[step - lags[own], :, channels[own]].T.clip(-_WILD, _WILD)
            outputs, tape = net.forward(sequence.astype(self._real))
            predicted[step] = sequence @ self._linear[:-1] + self._linear[-1] + self._scales * outputs
            tapes.append(tape)
        weights = self._record.is_measured[rows, None] / self._scales**2 / rows.size
        errors = predicted - self._y[rows]
        slopes, net.gradient[:] = errors * weights, 0
        for step in reversed(range(horizon)):
            back = net.backward(tapes[step], slopes[step] * self._scales) + slopes[step] @ self._linear[:-1].T
            own = lags <= step
            slopes[step - lags[own], :, channels[own]] += (back * (np.abs(sequences[step]) < _WILD))[
                :, places[own]
            ].T
        return float((np.square(errors) * weights).sum() / 2)

    def run(self, steps: int, horizon: int = 1, batch: int = 32, rate: float = 0.01) -> None:
        """The rate falls to zero along a cosine."""
        starts = self._rows[self._rows + horizon <= len(self._record)]
        starts = starts[self._record.age[starts + horizon - 1] >= horizon - 1]
        gradient, usual = self.net.gradient, np.inf
        mean: Array = np.zeros_like(gradient)
        square: Array = np.zeros_like(gradient)
        for step in track(range(1, 1 + steps * bool(len(starts))), "Training"):
            self.loss(self._rng.choice(starts, batch), horizon)
            # Through feedback, a rare batch has a gradient a thousand times the usual.
            size = float(np.linalg.norm(gradient.astype(float))) + 1e-30
            if not np.isfinite(size):
                continue
            gradient *= min(1, 5 * usual / size)
            usual = size if usual == np.inf else 0.95 * usual + 0.05 * min(size, 5 * usual)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            pace = rate * (1 + np.cos(np.pi * step / steps)) / 2 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            self.net.parameters -= float(pace) * mean / (np.sqrt(square) + 1e-8)

    def form(self) -> Convolutions:
        rows = []
        for mean, column in zip(self._means, (self._linear * self._deviations).T.tolist(), strict=True):
            slopes = (
                Term(w * term.coefficient, term.factors)
                for w, term in zip(column, self._regressors, strict=False)
            )
            rows.append((Term(float(mean) + column[-1], ()), *(slopes if self._skip else ())))
        return Convolutions(
            self._regressors, self.net.layers(self._scales * self._deviations), Equations(tuple(rows))
        )
