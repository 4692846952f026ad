"""Error against time on the Wiener–Hammerstein circuit, beside fastcan and jax-sysid."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from fastcan.narx import make_narx

import volterrakit as vk
from benches import page
from benches.accuracy import score
from benches.recordings import CIRCUIT, read_split
from benches.scoreboard import error_of
from volterrakit.base.arguments import Floats

N_ROWS = 20_000
JAX_SYSID_STEPS = (300, 2000)


def by_fastcan(u: Floats, y: Floats, test: Floats) -> tuple[Floats, float]:
    start = time.perf_counter()
    model = make_narx(u[:, None], y, n_terms_to_select=40, max_delay=8, poly_degree=3, verbose=0)
    model.fit(u[:, None], y, coef_init="one_step_ahead")
    seconds = time.perf_counter() - start
    return model.predict(test[:, None], y_init=np.zeros(model.max_delay_)).ravel(), seconds


def by_jax_sysid(python: Path, n_steps: int, *signals: Floats) -> tuple[Floats, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "signals.npz"), *signals)
        script = Path(__file__).with_name("jax_sysid_peer.py")
        subprocess.run([python, script, path, str(n_steps)], check=True, stdout=subprocess.DEVNULL)
        with np.load(path) as result:
            return result["predicted"], float(result["seconds"])


def results(folder: Path, python: Path) -> Iterator[tuple[str, float, float]]:
    split = read_split(folder, CIRCUIT)
    u, y = split.x[:N_ROWS], split.y[:N_ROWS]
    for sizes in [(6, 1), ()]:
        label = f"`StateSpaceNetwork({', '.join(map(str, sizes))})`"
        yield label, *score(vk.StateSpaceNetwork(*sizes), CIRCUIT, replace(split, x=u, y=y))
    scaled = [(values - of.mean()) / of.std() for values, of in [(u, u), (y, y), (split.x_test, u)]]
    scored = slice(CIRCUIT.n_skipped, None)
    peers = {"fastcan": by_fastcan(*scaled)}
    peers |= {f"jax-sysid, {n:,} steps": by_jax_sysid(python, n, *scaled) for n in JAX_SYSID_STEPS}
    for label, (predicted, seconds) in peers.items():
        predicted = y.mean() + y.std() * predicted
        yield label, error_of("rms", split.y_test[scored], predicted[scored]), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public benchmarks")
    parser.add_argument("--jax-sysid", type=Path, required=True, help="a Python that has it")
    arguments = parser.parse_args()
    rows = [
        [label, f"{1000 * error:.3g} mV", f"{seconds:.1f} s"]
        for label, error, seconds in results(arguments.data, arguments.jax_sysid)
    ]
    print(table := page.table(["Model", "Test error", "Fit"], rows))
    page.fill("state space", table)
