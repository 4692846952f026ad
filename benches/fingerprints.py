"""Seeded results of every kind of model, which show whether a change to the code moved any.

Record them before the change, and compare after it, on the same machine.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import lfilter

import volterrakit as vk
from volterrakit import (
    CountRegressor,
    SeparableVolterraNetwork,
    StateSpaceNetwork,
    ThreeLayerPerceptron,
    ThresholdClassifier,
    VolterraRegressor,
)

RNG = np.random.default_rng(0)
X, OTHER, NOISE = RNG.normal(size=(3, 30_000))
U = lfilter([0, 0.3], [1, -1.2, 0.45], X)
Y = U + 0.4 * U**2 + 0.05 * NOISE
SHORT = slice(2000)
TWO_X = np.column_stack([X, 5 + OTHER])
TWO_Y = np.column_stack([Y + 0.3 * np.roll(OTHER, 2), np.tanh(U) + 0.1 * np.roll(NOISE, 99)])
# Coloured noise, a drift and a glitch.
FLAWED = (Y + lfilter([0.03], [1, -0.9], OTHER))[SHORT] + np.linspace(-1, 1, 2000)
FLAWED[700] = 1e3
WEIGHTS = RNG.uniform(0.5, 2, 2000)
COUNTS = RNG.poisson(np.exp(0.7 * U - 1))
SPIKES = COUNTS > 0
Z = 0.3 * (X + 1j * OTHER)
AMPLIFIED = Z - 0.1 * Z * abs(Z) ** 2 + 0.1 * np.roll(Z, 1) + 1e-3 * NOISE
LAGUERRE = vk.Laguerre(6, 0.6)
SMOOTH = np.eye(8) + np.diff(np.eye(8)) @ np.diff(np.eye(8)).T


def trials(signal: Any, step: float = 0) -> list[Any]:
    return [signal[600 * k : 600 * (k + 1)] + step * k for k in range(4)]


def on_taps(penalty: Any, **settings: Any) -> VolterraRegressor:
    return VolterraRegressor(n_lags=8, penalty=penalty, **settings)


def separable(**settings: Any) -> SeparableVolterraNetwork:
    return SeparableVolterraNetwork(2, 3, basis=LAGUERRE, **settings)


FITS: dict[str, tuple[Any, ...]] = {
    "default": (VolterraRegressor(3), X[SHORT], Y[SHORT]),
    "default, flawed": (VolterraRegressor(), X[SHORT], FLAWED),
    "default, long": (VolterraRegressor(n_lags=25), X, Y),
    "default, many terms": (VolterraRegressor(3, n_lags=24), X[:12_000], Y[:12_000]),
    "default, channels": (VolterraRegressor(), TWO_X[SHORT], TWO_Y[SHORT]),
    "default, trials": (on_taps("auto"), trials(X), trials(Y, 1)),
    "default, weights": (on_taps("auto"), X[SHORT], FLAWED, WEIGHTS),
    "default, early": (VolterraRegressor(delay="auto"), X[SHORT], np.roll(Y, -9)[SHORT]),
    "plain": (on_taps(None), X[SHORT], FLAWED.clip(-9, 9)),
    "plain, no constant": (on_taps(None, fit_intercept=False), X[SHORT], Y[SHORT]),
    "penalty": (on_taps(vk.KernelPenalty(SMOOTH, 0.01)), X[SHORT], Y[SHORT]),
    "penalty, GCV": (on_taps(vk.KernelPenalty(SMOOTH)), X[SHORT], TWO_Y[SHORT]),
    "penalty, folds": (on_taps(vk.KernelPenalty(SMOOTH, "cv", "sum")), X[SHORT], Y[SHORT]),
    "separable": (SeparableVolterraNetwork(), X[SHORT], FLAWED),
    "separable, long": (separable(), X, Y),
    "separable, weights": (separable(), X[SHORT], Y[SHORT], WEIGHTS),
    "perceptron": (ThreeLayerPerceptron(3, basis=LAGUERRE), trials(X), trials(Y, 1)),
    "perceptron, sigmoid": (ThreeLayerPerceptron(2, "tanh", 1, "tanh", n_lags=6), X, np.tanh(Y)),
    "state space": (StateSpaceNetwork(), X[SHORT], FLAWED),
    "state space, long": (StateSpaceNetwork(2, 1), X, Y),
    "state space, channels": (StateSpaceNetwork(3, 1), TWO_X[SHORT], TWO_Y[SHORT], WEIGHTS),
    "state space, sum": (StateSpaceNetwork(2, 0), X[SHORT], np.cumsum(U)[SHORT]),
    "spikes": (ThresholdClassifier(VolterraRegressor(), spike_history=3), X, SPIKES),
    "spikes, plain": (ThresholdClassifier(on_taps(None)), X[SHORT], SPIKES[SHORT]),
    "spikes, penalty": (ThresholdClassifier(on_taps(vk.KernelPenalty(SMOOTH))), X, SPIKES),
    "spikes, network": (ThresholdClassifier(separable(), spike_history=3), X, SPIKES),
    "counts": (CountRegressor(on_taps("auto"), 2), X, COUNTS),
    "counts, trials": (CountRegressor(on_taps("auto")), trials(X), trials(COUNTS, 1)),
    "counts, network": (CountRegressor(separable()), trials(X), trials(COUNTS, 1)),
    "baseband": (vk.MemoryPolynomial(), Z[SHORT], AMPLIFIED[SHORT]),
}


def views(model: Any, x: Any, y: Any) -> Iterator[tuple[str, Any]]:
    """All that the model offers of these."""
    readout = getattr(model, "model_", model)
    spikes = {} if readout is model else {"spikes": y}
    calls: dict[str, Callable[[], Any]] = {
        "predict": lambda: getattr(model, "predict_proba", model.predict)(x, **spikes),
        "score": lambda: model.score(x, y),
        "summary": lambda: list(model.summary().encode()),
        "kernel": lambda: readout.kernel(2, 12),
        "first kernel": lambda: readout.kernel(1),
        "errors": lambda: readout.kernel_std(1, 12),
        "response": lambda: abs(readout.frequency_response(2, [0.01, 0.2])),
        "Wiener kernel": lambda: readout.wiener_kernel(1, 1.0, 12),
        "harmonics": lambda: abs(readout.harmonics(0.05, 1.0)),
        "baselines": lambda: readout.baselines_,
    }
    if isinstance(readout, vk.SeparableVolterraNetwork | vk.ThreeLayerPerceptron):
        del calls["errors"]
    for name, call in calls.items():
        try:
            yield name, call()
        except AttributeError:
            continue


def results() -> Iterator[tuple[str, Any]]:
    for label, (model, x, y, *weights) in FITS.items():
        model.fit(x, y, *weights)
        yield from ((f"{label}: {name}", value) for name, value in views(model, x, y))
    for label, penalty in {
        "default": "auto",
        "plain": None,
        "GCV": vk.KernelPenalty(SMOOTH),
    }.items():
        tracked = vk.track(on_taps(penalty), X[SHORT], FLAWED.clip(-9, 9), 500, 250)
        yield f"track, {label}", [tracked.kernel(1), tracked.kernel_std(1)]
        pieces = on_taps(penalty)
        for index in range(10):
            pieces.partial_fit(X, Y + index % 2, new_record=True)
        yield f"pieces, {label}", [pieces.predict(X)[:8], pieces.kernel_std(1)]
    yield "pruned", separable().fit(X[SHORT], Y[SHORT]).prune(X[SHORT], Y[SHORT], 1).predict(X)
    yield "adaptive", vk.AdaptiveVolterraFilter(n_lags=4).process(X[SHORT], Y[SHORT])
    yield "folds", vk.cross_validate(on_taps("auto"), X[SHORT], Y[SHORT]).scores
    for label, y in {"real": FLAWED, "counts": COUNTS[SHORT]}.items():
        found = vk.identify(X[SHORT], y, effort="quick")
        yield f"identify, {label}", [candidate.nmse for candidate in found.candidates]
    for label in "default", "state space":
        yield f"modes, {label}", vk.principal_modes(FITS[label][0], 2).functions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path, help="an npz file")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        found = {name: np.asarray(value) for name, value in results()}
    if arguments.action == "record":
        np.savez(arguments.file, **found)
        return
    moved = []
    with np.load(arguments.file) as recorded:
        for name, before in recorded.items():
            if name not in found or found[name].shape != before.shape:
                moved.append(f"{name}: is missing, or has another shape")
            elif not np.array_equal(found[name], before, equal_nan=True):
                change = np.nanmax(abs(found[name] - before)) / np.nanmax(abs(before))
                moved.append(f"{name}: moved by {change:.1e} of its largest value")
        print(*moved, f"{len(recorded) - len(moved)} of {len(recorded)} are identical.", sep="\n")
    raise SystemExit(bool(moved))


if __name__ == "__main__":
    main()
