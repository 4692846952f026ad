"""`volterrakit demo`: a simulated system, since its true kernels are known."""

import time

import numpy as np
import typer
from scipy.signal import lfilter

from volterrakit.base.arguments import Floats
from volterrakit.bases import Laguerre
from volterrakit.estimators.regressor import VolterraRegressor

N_LAGS = 26
N_SHORT = 500
N_LONG = 1_000_000
# A stand-in for Marmarelis and Zhao's second-order system, whose kernels they give only as figures.
FILTER = np.array([0.3, 1.0, -0.6, 0.4, -0.2]) @ Laguerre(5, 0.4).impulse_responses(N_LAGS)
SQUARE_GAIN = 0.5


def run_demo() -> None:
    typer.echo(
        f"A second-order system with {N_LAGS} lags, like Marmarelis and Zhao's, driven by uniform\n"
        "white noise. Each kernel's error is given relative to its true norm.\n"
    )
    typer.echo(f"{'samples':>9}  {'noise':7}{'basis':22}{'order 1':>9}{'order 2':>9}")
    trials = [
        (N_SHORT, False, "chosen from the data", VolterraRegressor(order=2)),
        (N_SHORT, True, "chosen from the data", VolterraRegressor(order=2)),
        (N_LONG, True, f"{N_LAGS} lags", VolterraRegressor(order=2, n_lags=N_LAGS)),
    ]
    for n_samples, is_noisy, basis, model in trials:
        # The two short trials share their input, as in the paper.
        rng = np.random.default_rng(0)
        x = rng.uniform(-np.sqrt(3), np.sqrt(3), n_samples)
        u = lfilter(FILTER, 1, x)
        y = u + SQUARE_GAIN * u**2
        y += is_noisy * y.std() * rng.normal(size=n_samples)
        started = time.perf_counter()
        model.fit(x, y)
        seconds = time.perf_counter() - started
        first = _error(model.kernel(1, N_LAGS), FILTER)
        second = _error(model.kernel(2, N_LAGS), SQUARE_GAIN * np.outer(FILTER, FILTER))
        noise = "0 dB" if is_noisy else "none"
        typer.echo(f"{n_samples:9,}  {noise:7}{basis:22}{first:9.2%}{second:9.2%}")
    typer.echo(
        f"\nFitting {model.n_parameters_} parameters to {N_LONG:,} samples took {seconds:.2f} s, "
        "the choice of penalty included.\n"
        "Now try your own recording: volterrakit fit FILE --input NAME --output NAME"
    )


def _error(estimate: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))
