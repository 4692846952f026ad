"""Errors on the papers' examples and on public benchmarks."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import volterrakit as vk
from benches.jobs import record
from benches.recordings import CIRCUIT, TANKS, Benchmark, Split, read_split
from benches.scoreboard import simulator_of, test_error

EXAMPLES = Path(__file__).parent.parent / "examples"


def examples() -> Iterator[tuple[str, str]]:
    """Each example's name, and what it prints: our figures beside the paper's."""
    for script in sorted(EXAMPLES.glob("*.py")):
        with tempfile.TemporaryDirectory() as folder:
            yield (
                script.name,
                subprocess.check_output([sys.executable, script], cwd=folder, text=True),
            )


def identify_times(folder: Path) -> Iterator[list[str]]:
    circuit = read_split(folder, CIRCUIT)
    for name, (x, y) in [("circuit", (circuit.x, circuit.y)), ("simulated", record(10**6))]:
        for n in (n for n in (1000, 10**5, 10**6) if n <= len(x)):
            times = (seconds_of(vk.identify, x[:n], y[:n], effort=e) for e in ("quick", "normal"))
            yield [name, f"{n:,}", *(f"{seconds:.1f} s" for seconds in times)]


def public_benchmarks(folder: Path) -> Iterator[list[str]]:
    """Rows of benchmark, model, test error and time to fit."""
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
        error, seconds = score(model, CIRCUIT, read_split(folder, CIRCUIT))
        yield ["Wiener–Hammerstein", label, f"{1000 * error:.2f} mV", f"{seconds:.2f} s"]
    for label, model in {
        "linear, 100 lags": vk.VolterraRegressor(1, n_lags=100),
        "defaults": vk.VolterraRegressor(),
        "order 3, 100 lags": vk.VolterraRegressor(3, n_lags=100),
        "`StateSpaceNetwork()`": vk.StateSpaceNetwork(),
    }.items():
        error, seconds = score(model, TANKS, read_split(folder, TANKS))
        yield ["cascaded tanks", label, f"{error:.3f} V", f"{seconds:.2f} s"]


def score(model: Any, benchmark: Benchmark, split: Split) -> tuple[float, float]:
    """The test error, and the seconds that the fit took."""
    seconds = seconds_of(model.fit, split.x, split.y)
    return test_error(benchmark, split, simulator_of(model)), seconds


def seconds_of(call: Any, *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start
