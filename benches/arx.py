"""The textbook model: least squares on past outputs and inputs (Ljung, *System Identification*)."""

from dataclasses import dataclass

import numpy as np

from benches.recordings import Signal

ORDERS = (1, 2, 4, 8, 16, 32)


def records_of(signal: Signal) -> Signal:
    """(records, samples, channels)"""
    return signal if signal.ndim == 3 else signal.reshape(1, len(signal), -1)


def _lagged(record: Signal, lags: range) -> Signal:
    """Columns of record(n − lag), with zeros before its start."""
    padded = np.pad(record, ((lags.stop, 0), (0, 0)))
    return np.hstack([padded[lags.stop - lag :][: len(record)] for lag in lags])


def _input_columns(x: Signal, order: int) -> Signal:
    return np.column_stack([_lagged(x, range(order + 1)), np.ones(len(x))])


@dataclass(frozen=True)
class ARX:
    """y(n) = Σ Aₖ y(n − k) + Σ Bₖ x(n − k) + c, about the means of x and y."""

    order: int
    x_mean: Signal
    y_mean: Signal
    weights: Signal

    @classmethod
    def fit(cls, x: Signal, y: Signal, order: int) -> "ARX":
        x_mean = x.mean(axis=(0, 1))
        y_mean = y.mean(axis=(0, 1))
        regressors = np.vstack(
            [
                np.hstack([_lagged(v, range(1, order + 1)), _input_columns(u, order)])[order:]
                for u, v in zip(x - x_mean, y - y_mean, strict=True)
            ]
        )
        targets = np.vstack((y - y_mean)[:, order:])
        return cls(order, x_mean, y_mean, np.linalg.lstsq(regressors, targets, rcond=1e-10)[0])

    def simulate(self, x: Signal, first_outputs: Signal | None = None) -> Signal:
        """The output for one record. It follows `first_outputs` for as long as they last."""
        n_outputs = len(self.y_mean)
        feedback, feedforward = np.split(self.weights, [self.order * n_outputs])
        drive = _input_columns(x - self.x_mean, self.order) @ feedforward
        y = np.pad(drive, ((self.order, 0), (0, 0)))
        n_given = 0
        if first_outputs is not None:
            n_given = len(first_outputs)
            y[self.order :][:n_given] = first_outputs - self.y_mean
        with np.errstate(over="ignore", invalid="ignore"):
            for n in range(n_given, len(x)):
                y[self.order + n] += y[n : self.order + n][::-1].ravel() @ feedback
        return y[self.order :] + self.y_mean


def best_arx(x: Signal, y: Signal) -> ARX:
    """The order is the one that best simulates the last fifth of each record, from the rest."""
    x, y = records_of(x), records_of(y)
    cut = int(0.8 * x.shape[1])

    def validation_error(order: int) -> float:
        model = ARX.fit(x[:, :cut], y[:, :cut], order)
        errors = [(model.simulate(u, v[:cut]) - v)[cut:] for u, v in zip(x, y, strict=True)]
        with np.errstate(over="ignore", invalid="ignore"):
            nmse = np.mean(np.abs(errors) ** 2 / y.var(axis=(0, 1)))
        return float(np.nan_to_num(nmse, nan=np.inf))

    return ARX.fit(x, y, min(ORDERS, key=validation_error))
