"""The jobs that are timed. Each sets up one side of a comparison for n samples."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import psutil
from scipy.signal import lfilter

import volterrakit as vk
from benches import peers
from volterrakit.base.arguments import Floats

POLE = 0.6


@dataclass(frozen=True)
class Timed:
    """`work` takes time in proportion to n. `finish` makes its result an answer to compare; it is
    timed once if `finish_counts`."""

    work: Callable[[], Any]
    finish: Callable[[Any], Any] = np.asarray
    finish_counts: bool = False


class CannotFinish(Exception):
    pass


def record(n: int, n_inputs: int = 1) -> tuple[Floats, Floats]:
    """White inputs and a noisy second-order response; on disk past ten million samples."""
    if n > 10**7:
        x, y = (np.memmap(tempfile.TemporaryFile(), np.float32, "w+", shape=n) for _ in "xy")  # noqa: SIM115
        x.reshape(-1, 10**6)[:], y.reshape(-1, 10**6)[:] = record(10**6)
        return x, y
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, n_inputs))
    u = lfilter([0.6, 0.3], [1, -0.5], x.sum(axis=1))
    return x.squeeze(), u + 0.3 * u**2 + 0.3 * rng.normal(size=n)


@dataclass(frozen=True)
class Fit:
    order: int
    size: int
    on_taps: bool = True
    n_inputs: int = 1
    penalty: str | None = None

    @property
    def n_terms(self) -> int:
        return comb(self.n_inputs * self.size + self.order, self.order) - 1

    def __str__(self) -> str:
        inputs = f"{self.n_inputs} inputs × " * (self.n_inputs > 1)
        basis = f"{self.size} {'lags' if self.on_taps else 'Laguerre'}"
        return f"{'default ' * bool(self.penalty)}fit, {inputs}{basis}, order {self.order}"

    def ours(self, n: int) -> Timed:
        x, y = record(n, self.n_inputs)
        basis = vk.Taps(self.size) if self.on_taps else vk.Laguerre(self.size, POLE)
        model = vk.VolterraRegressor(
            self.order,
            basis=basis,
            penalty=self.penalty,
            warmup=self.size,
            initial="zero",
            progress=False,
        )
        return Timed(lambda: model.fit(x, y), lambda model: model.coef_)

    def blas(self, n: int) -> Timed:
        x, y = record(n, self.n_inputs)

        def bank(column: Floats) -> Any:
            return (
                peers.lagged(column, self.size)
                if self.on_taps
                else peers.laguerre(column, self.size, POLE)
            )

        def work() -> Floats:
            banks = [bank(column) for column in x.reshape(n, -1).T]
            return peers.blocked_gram(banks, y, self.order, self.n_terms, self.size)

        return Timed(work, peers.solve_gram, finish_counts=True)

    def scikit_learn(self, n: int) -> Timed:
        return self._in_memory(peers.scikit_learn_fit, n)

    def sysidentpy(self, n: int) -> Timed:
        import sysidentpy.general_estimators  # noqa: F401  (so that importing is not measured)

        return self._in_memory(peers.sysidentpy_fit, n)

    def _in_memory(self, fit: Callable[..., Floats], n: int) -> Timed:
        if (needed := 8 * n * self.n_terms) > psutil.virtual_memory().total:
            raise CannotFinish(f"its matrix needs {needed / 1e9:,.0f} GB")
        x, y = record(n)
        return Timed(lambda: fit(x, y, self.order, self.size))


@dataclass(frozen=True)
class Predict:
    order: int
    n_lags: int

    def __str__(self) -> str:
        return f"predict, {self.n_lags} lags, order {self.order}"

    @property
    def kernels(self) -> list[Any]:
        rng = np.random.default_rng(1)
        return [rng.normal(size=(self.n_lags,) * q) for q in range(self.order + 1)]

    def ours(self, n: int) -> Timed:
        model, x = vk.VolterraRegressor.from_kernels(self.kernels), record(n)[0]
        return Timed(lambda: model.predict(x))

    def numpy(self, n: int) -> Timed:
        kernels, taps = self.kernels, peers.lagged(record(n)[0], self.n_lags).T
        return Timed(lambda: peers.numpy_predict(kernels, taps))


@dataclass(frozen=True)
class Live:
    block: int

    def __str__(self) -> str:
        return f"stream 10,000 blocks of {self.block}, 40 lags, order 2"

    def ours(self, n: int) -> Timed:
        return self._timed(
            vk.VolterraRegressor.from_kernels(Predict(2, 40).kernels).stream().process, n
        )

    def numpy(self, n: int) -> Timed:
        return self._timed(peers.numpy_stream(Predict(2, 40).kernels), n)

    def _timed(self, process: Callable[[Floats], Floats], n: int) -> Timed:
        blocks = list(record(n)[0].reshape(-1, self.block))
        return Timed(lambda: list(map(process, blocks)), lambda results: np.ravel(results[-100:]))


@dataclass(frozen=True)
class Filter:
    size: int

    def __str__(self) -> str:
        return f"filter, {self.size} Laguerre"

    def ours(self, n: int) -> Timed:
        basis, x = vk.Laguerre(self.size, POLE), record(n)[0]
        return Timed(lambda: basis.filter(x), lambda outputs: outputs[:, -1])

    def lfilter(self, n: int) -> Timed:
        x = record(n)[0]
        return Timed(lambda: peers.laguerre(x, self.size, POLE), lambda outputs: outputs[-1])


class Gradient:
    def __str__(self) -> str:
        return "network gradient, 5 units of degree 7, 26 lags"

    @property
    def parameters(self) -> tuple[Floats, Floats]:
        rng = np.random.default_rng(1)
        return rng.normal(size=(5, 26)) / 5, rng.normal(size=(5, 8)) / 2.0 ** np.arange(8)

    def ours(self, n: int) -> Timed:
        network, signals = (
            vk.SeparableVolterraNetwork.from_parameters(*self.parameters),
            record(n + 25),
        )
        return Timed(
            lambda: network.loss_and_gradient(*signals), lambda result: np.hstack(result[1])
        )

    def jax(self, n: int) -> Timed:
        from benches.jax_peers import gradient

        return Timed(
            gradient(*record(n + 25), *self.parameters), lambda result: np.hstack(result[1])
        )


@dataclass(frozen=True)
class Train:
    """Marmarelis and Zhao's high-order system. The answer is whether the error was reached."""

    target: float

    def __str__(self) -> str:
        return f"train 5 units of degree 7 to an NMSE of {self.target:.2%}"

    def _record(self, n: int) -> tuple[Floats, Floats]:
        x = record(n)[0]
        v1, v2 = (
            lfilter([0, 0.5], [1, -1.2, 0.6], x),
            lfilter([0, 0.1, 0.1], [1, -1.8, 1.1, -0.2], x),
        )
        return x, (v1 + 0.8 * v2**2 - 0.6 * v1**2 * v2) * np.sin((v1 + v2) / 5)

    def _reached(self, nmse: float) -> Floats:
        if nmse > self.target:
            raise CannotFinish(f"it stops at {nmse:.2%}")
        return np.ones(1)

    def ours(self, n: int) -> Timed:
        network, signals = (
            vk.SeparableVolterraNetwork(5, 7, n_lags=26, progress=False),
            self._record(n),
        )
        return Timed(
            lambda: network.fit(*signals), lambda fit: self._reached(1 - fit.score(*signals))
        )

    def jax(self, n: int) -> Timed:
        from benches.jax_peers import training

        return Timed(training(*self._record(n), 5, 7, 26, self.target), self._reached)
