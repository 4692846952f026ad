"""Large state-space networks: one gradient beside JAX, and error against time on the mirror."""

import argparse
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import volterrakit as vk
from benches import page
from benches.recordings import MIRROR, Split, read_split
from benches.scoreboard import simulator_of, test_error
from volterrakit import _core

# States, inputs, outputs and units; then the stretches, and their length.
GRADIENT_CASES = [((24, 1, 1, 32), 32, 400), ((44, 3, 3, 64), 32, 400), ((80, 3, 3, 32), 32, 400)]
PEER_SCRIPT = Path(__file__).with_name("mirror_peers.py")


def gradient_times(sizes: tuple[int, int, int, int], count: int, length: int) -> list[float]:
    """Ours and that of JAX's compiled scan, both in float32 and on all cores."""
    n, m, p, k = sizes
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(n + p, n + m + 1 + k)) / (n + k)).astype("f4")
    mix = (rng.normal(size=(k, n + m + 1)) / n**0.5).astype("f4")
    x, y = (rng.normal(size=(count, length, width)).astype("f4") for width in (m, p))
    starts = np.zeros((count, n), "f4")
    lanes = _core.Lanes(sizes, count, length)
    weights = np.r_[matrix.ravel(), mix.ravel()]
    threads = _core.available_cores()

    def ours() -> Any:
        return lanes.pull_back(lanes.simulate(weights, x, starts, threads)[0] - y, threads)

    def loss(parts: Any, inputs: Any, outputs: Any) -> Any:
        def step(state: Any, sample: Any) -> Any:
            linear = jnp.hstack([state, sample, jnp.ones((count, 1), "f4")])
            z = (linear @ parts[1].T).clip(-1, 1)
            w = 2.25 * (z - z**3) + 3.375 * (z - z.clip(-1 / 3, 1 / 3)) ** 3
            following = jnp.hstack([linear, w]) @ parts[0].T
            return following[:, :n], following[:, n:]

        return jnp.sum((jax.lax.scan(step, starts, inputs)[1] - outputs) ** 2) / 2

    arguments = jax.device_put(((matrix, mix), x.swapaxes(0, 1).copy(), y.swapaxes(0, 1).copy()))
    compiled = jax.jit(jax.grad(loss))

    def theirs() -> Any:
        return jax.block_until_ready(compiled(*arguments))

    wanted = np.concatenate([np.ravel(part) for part in theirs()])
    if not np.linalg.norm(ours() - wanted) < 1e-4 * np.linalg.norm(wanted):
        raise AssertionError("The gradients differ.")
    rounds = [[timeit.timeit(side, number=10) / 10 for side in (ours, theirs)] for _ in range(5)]
    return np.min(rounds, axis=0).tolist()


def gradient_rows() -> Iterator[list[str]]:
    for sizes, count, length in GRADIENT_CASES:
        ours, theirs = gradient_times(sizes, count, length)
        label = "{} states, {} in, {} out, {} units".format(*sizes)
        yield [label, f"{1e3 * ours:.2f} ms", f"{1e3 * theirs:.1f} ms", f"{theirs / ours:.1f}×"]


def by_peer(python: Path, name: str, split: Split) -> tuple[float, float]:
    """It simulates each test record after itself, as the scoreboard does."""
    mean, std = split.y.mean(axis=(0, 1)), split.y.std(axis=(0, 1))
    tests = np.hstack([split.x_test] * 2)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "signals.npz")
        np.savez(path, split.x / split.x.std(), (split.y - mean) / std, tests / split.x.std())
        subprocess.run([python, PEER_SCRIPT, name, path], check=True, stdout=subprocess.DEVNULL)
        with np.load(path) as result:
            records = iter(mean + std * result["predicted"])
            seconds = float(result["seconds"])
    return test_error(MIRROR, split, lambda *_: next(records)), seconds


def mirror_rows(folder: Path, peers: list[list[str]]) -> Iterator[list[str]]:
    split = read_split(folder, MIRROR)
    for sizes in (44, 32), ():
        start = time.perf_counter()
        model = vk.StateSpaceNetwork(*sizes).fit(split.x, split.y)
        seconds = time.perf_counter() - start
        error = test_error(MIRROR, split, simulator_of(model))
        label = f"`StateSpaceNetwork({', '.join(map(str, sizes))})`"
        yield [label, f"{error:.3g} µm", f"{seconds:.0f} s"]
    for name, python in peers:
        error, seconds = by_peer(Path(python), name, split)
        yield [name, f"{error:.3g} µm", f"{seconds:.0f} s"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder that holds the mirror")
    parser.add_argument(
        "--peer",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PYTHON"),
        help="jax-sysid, freq-statespace or GRU, and a Python that has it",
    )
    arguments = parser.parse_args()
    print(table := page.table(["Network", "Ours", "JAX", "Ratio"], list(gradient_rows())))
    page.fill("large gradient", table)
    if arguments.data:
        rows = list(mirror_rows(arguments.data, arguments.peer))
        print(table := page.table(["Model", "Test error", "Fit"], rows))
        page.fill("mirror", table)
