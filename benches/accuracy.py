"""Errors on the papers' examples and on two public benchmarks."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import volterrakit as vk
from volterrakit.base.arguments import Floats

EXAMPLES = Path(__file__).parent.parent / "examples"
Split = tuple[Floats, Floats, Floats, Floats]


def examples() -> Iterator[tuple[str, str]]:
    """Each example's name, and what it prints: our figures beside the paper's."""
    for script in sorted(EXAMPLES.glob("*.py")):
        with tempfile.TemporaryDirectory() as folder:
            yield (
                script.name,
                subprocess.check_output([sys.executable, script], cwd=folder, text=True),
            )


def circuit(folder: Path) -> Split:
    recording = _read(folder, "WienerHammerBenchMark.mat")
    u, y = recording["uBenchMark"], recording["yBenchMark"]
    train, test = slice(5200, 105_200), slice(105_200, 184_000)
    return u[train], y[train], u[test], y[test]


def public_benchmarks(folder: Path) -> Iterator[list[str]]:
    """Rows of benchmark, model, test error and time to fit."""
    tanks = _read(folder, "dataBenchmark.mat")
    for label, model in {
        "linear, 100 lags": vk.VolterraRegressor(1, n_lags=100),
        "order 3, `Laguerre([25, 16, 12])`": vk.VolterraRegressor(
            3, basis=vk.Laguerre([25, 16, 12])
        ),
        "order 3, 100 lags": vk.VolterraRegressor(3, n_lags=100),
        "12 units of degree 7, `Laguerre(20, 0.5)`": vk.SeparableVolterraNetwork(
            12, 7, basis=vk.Laguerre(20, 0.5)
        ),
        "`StateSpaceNetwork()`": vk.StateSpaceNetwork(),
    }.items():
        error, seconds = score(model, circuit(folder))
        yield ["Wiener–Hammerstein", label, f"{1000 * error:.2f} mV", f"{seconds:.2f} s"]
    for label, model in {
        "linear, 100 lags": vk.VolterraRegressor(1, n_lags=100),
        "defaults": vk.VolterraRegressor(),
        "order 3, 100 lags": vk.VolterraRegressor(3, n_lags=100),
        "`StateSpaceNetwork()`": vk.StateSpaceNetwork(),
    }.items():
        error, seconds = score(model, (tanks["uEst"], tanks["yEst"], tanks["uVal"], tanks["yVal"]))
        yield ["cascaded tanks", label, f"{error:.3f} V", f"{seconds:.2f} s"]


def _read(folder: Path, name: str) -> vk.Recording:
    for path in folder.rglob(name):
        return vk.read_recording(path)
    raise SystemExit(f"{folder} does not hold {name}.")


def score(model: Any, split: Split) -> tuple[float, float]:
    """The test error, and the seconds that the fit took."""
    start = time.perf_counter()
    model.fit(*split[:2])
    seconds = time.perf_counter() - start
    state = {"initial_output": split[3][:50]} if isinstance(model, vk.StateSpaceNetwork) else {}
    return rms(split[3], model.predict(split[2], **state)), seconds


def rms(y: Floats, predicted: Floats) -> float:
    return float(np.sqrt(np.mean((y - predicted)[50:] ** 2)))
