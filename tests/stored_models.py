"""Models of every kind, as a release stores them.

Run under a release, with a folder as its argument, this writes that release's test files.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import volterrakit as vk

# Formulas, since a random generator may change between releases of NumPy.
SQUARES = np.arange(20_000) ** 2
X = 0.3 + np.sin(SQUARES * 0.37) + 0.5 * np.sin(SQUARES * 0.11)
OTHER = np.sin(SQUARES * 0.53)
NOISE = 0.05 * np.sin(SQUARES * 0.73)
U = lfilter([0.4], [1, -0.6], X)
Y = U + 0.5 * U**2 - 0.2 * U**3 + NOISE
FRAME = pd.DataFrame({"pressure": 90 + 5 * X, "flow": OTHER})
TWO_Y = np.column_stack([Y, U * OTHER + NOISE])
COUNTS = np.round(np.exp(U + 10 * NOISE)).astype(int)
Z = 0.3 * (X + 1j * OTHER)
AMPLIFIED = 2 * Z - 0.2j * Z * abs(Z) ** 2 + 0.1 * np.roll(Z, 1) + NOISE / 50
FITTED, REST = slice(400), slice(400, 700)
LAGUERRE = vk.Laguerre(3, 0.5)
SIZES = {"order": 3, "n_lags": 2, "cross": 1, "cross_lags": 1}


def fitted(model, x=X, y=Y):
    return model.fit(x[FITTED], y[FITTED])


def paused(model, x=X, y=Y, n_blocks=1):
    for _ in range(n_blocks - 1):
        model.partial_fit(x, y, new_record=True)
    return model.partial_fit(x[FITTED], y[FITTED], new_record=True)


def adaptive():
    model = vk.AdaptiveVolterraFilter(n_lags=3)
    model.process(X[FITTED], Y[FITTED])
    return model


def predistorter():
    return vk.predistorter(fitted(vk.MemoryPolynomial(**SIZES), Z, AMPLIFIED), Z[FITTED])


RECIPES = {
    "polynomial": lambda: fitted(vk.VolterraRegressor(3, basis=LAGUERRE)),
    "channels": lambda: fitted(
        vk.VolterraRegressor(n_lags=2, delay=[-1, 0], penalty=None), FRAME, TWO_Y
    ),
    "kernel_penalty": lambda: fitted(
        vk.VolterraRegressor(n_lags=3, penalty=vk.KernelPenalty(np.eye(3)))
    ),
    "separable": lambda: fitted(vk.SeparableVolterraNetwork(1, 3, basis=LAGUERRE)),
    "perceptron": lambda: fitted(vk.ThreeLayerPerceptron(2, basis=LAGUERRE)),
    "state_space": lambda: fitted(vk.StateSpaceNetwork(1, 1, delay=[-1, 0]), FRAME, TWO_Y),
    "integrator": lambda: fitted(vk.StateSpaceNetwork(1, 0), X, np.cumsum(U)),
    "threshold": lambda: fitted(
        vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=2), spike_history=2), X, COUNTS > 1
    ),
    "counts": lambda: fitted(vk.CountRegressor(vk.VolterraRegressor(n_lags=2)), X, COUNTS),
    "adaptive": adaptive,
    "baseband": lambda: fitted(vk.MemoryPolynomial(**SIZES), Z, AMPLIFIED),
    "baseband_chosen": lambda: fitted(vk.MemoryPolynomial(), Z, AMPLIFIED),
    "predistorter": predistorter,
    "paused": lambda: paused(vk.VolterraRegressor(n_lags=2, penalty=None)),
    "paused_baseband": lambda: paused(vk.MemoryPolynomial(**SIZES), Z, AMPLIFIED),
    "paused_baseband_after_summing": lambda: paused(
        vk.MemoryPolynomial(**SIZES, penalty=None), Z, AMPLIFIED, n_blocks=2
    ),
}


def signals_of(name):
    if name == "predistorter":
        return Z, Z
    if "baseband" in name:
        return Z, AMPLIFIED
    if name in ("channels", "state_space"):
        return FRAME, TWO_Y
    return X, {"integrator": np.cumsum(U), "threshold": COUNTS > 1, "counts": COUNTS}.get(name, Y)


def predicted(name, model):
    """The first predictions, as a flat list of real numbers."""
    x, y = signals_of(name)
    more = {"spikes": y[:8]} if name == "threshold" else {}
    return np.ravel(model.system_.predict(x[:8], **more)).view(float).tolist()


def resumed(name, model):
    """As `predicted`, once the model has learned from more samples. None if it cannot."""
    x, y = signals_of(name)
    learn = getattr(model, "partial_fit", None) or getattr(model, "process", None)
    if learn is None or name in ("baseband_chosen", "predistorter"):
        return None
    learn(x[REST], y[REST])
    return predicted(name, model)


IDENTIFIED = {"polynomial": (X[:200], Y[:200]), "baseband": (Z[:200], AMPLIFIED[:200])}


def write(folder):
    expected = {}
    for name, recipe in RECIPES.items():
        model = recipe()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        model.save(folder / f"{name}.resumable.vk", resumable=True)
        model.save(folder / f"{name}.vk")
        if name in ("polynomial", "state_space", "baseband"):
            (folder / f"{name}.system.pickle").write_bytes(pickle.dumps(model.system_))
        expected[name] = {
            "predict": predicted(name, model),
            "summary": model.system_.describe(),
            "kernel": model.kernel(1).ravel().tolist() if hasattr(model, "kernel") else None,
            "resumed": resumed(name, model),
        }
    for name, (x, y) in IDENTIFIED.items():
        found = vk.identify(x, y, model=RECIPES[name]())
        (folder / f"{name}.identified.pickle").write_bytes(pickle.dumps(found))
        expected[f"{name}.identified"] = found.summary()
    features = vk.VolterraFeatures(basis=LAGUERRE).fit(X[FITTED])
    (folder / "features.pickle").write_bytes(pickle.dumps(features))
    expected["features"] = features.transform(X[:2]).tolist()
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
