"""Separable networks in compiled JAX, in float64. Compiling is not timed."""

from collections.abc import Callable
from math import factorial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benches.peers import lagged
from volterrakit.base.arguments import Floats

jax.config.update("jax_enable_x64", True)

BLOCK = 2048


def gradient(x: Floats, y: Floats, weights: Floats, polynomials: Floats) -> Callable[[], Any]:
    """A scan over blocks that fit the cache. The taps are laid out beforehand, free of charge."""
    n_lags = weights.shape[1]
    taps = lagged(x, n_lags)[:, n_lags - 1 :].reshape(n_lags, -1, BLOCK).swapaxes(0, 1)
    targets = y[n_lags - 1 :].reshape(-1, BLOCK)

    def block_loss(parameters: Any, block: Any, target: Any) -> Any:
        u, output = parameters[0] @ block, 0.0
        for power in reversed(range(polynomials.shape[1])):
            output = output * u + parameters[1][:, power, None]
        return jnp.sum((output.sum(axis=0) - target) ** 2) / targets.size

    @jax.jit
    def total(parameters: Any, *blocks: Any) -> Any:
        def step(sums: Any, block: Any) -> Any:
            return jax.tree.map(
                jnp.add, sums, jax.value_and_grad(block_loss)(parameters, *block)
            ), None

        return jax.lax.scan(step, (0.0, jax.tree.map(jnp.zeros_like, parameters)), blocks)[0]

    arguments = jax.device_put(((weights, polynomials), np.ascontiguousarray(taps), targets))
    jax.block_until_ready(total(*arguments))
    return lambda: jax.block_until_ready(total(*arguments))


def training(
    x: Floats, y: Floats, n_units: int, degree: int, n_lags: int, target: float
) -> Callable[[], float]:
    """Levenberg-Marquardt from random starts, until one reaches the `target` NMSE.

    Like ours, it has unit-norm weights and Hermite polynomials.
    """
    taps, goal = (
        jnp.array(lagged(x, n_lags).T[n_lags - 1 :]),
        jnp.array(y[n_lags - 1 :] / y[n_lags - 1 :].std()),
    )
    norms = np.sqrt([factorial(q) for q in range(1, degree + 1)])

    def output(flat: Any, row: Any) -> Any:
        units = flat[1:].reshape(n_units, -1)
        u = units[:, :n_lags] @ row / jnp.linalg.norm(units[:, :n_lags], axis=1)
        hermite = [jnp.ones_like(u), u]
        for q in range(1, degree):
            hermite.append(u * hermite[q] - q * hermite[q - 1])
        return flat[0] + jnp.sum(jnp.stack(hermite[1:], axis=1) / norms * units[:, n_lags:])

    def step(state: Any) -> Any:
        flat, loss, damping, count = state
        values, jacobian = jax.vmap(jax.value_and_grad(output), (None, 0))(flat, taps)
        normal = jacobian.T @ jacobian + damping * len(goal) * jnp.eye(len(flat))
        trial = flat + jax.scipy.linalg.solve(normal, jacobian.T @ (goal - values), assume_a="pos")
        trial_loss = jnp.mean((jax.vmap(output, (None, 0))(trial, taps) - goal) ** 2)
        better = trial_loss < loss
        damping = damping * jnp.where(better, 0.3, 4)
        return jnp.where(better, trial, flat), jnp.fmin(loss, trial_loss), damping, count + 1

    @jax.jit
    def descend(flat: Any) -> Any:
        return jax.lax.while_loop(
            lambda s: (s[1] > target) & (s[3] < 150), step, (flat, jnp.inf, 1.0, 0)
        )[1]

    def run() -> float:
        rng, best = np.random.default_rng(0), np.inf
        spread = np.r_[np.full(n_lags, n_lags**-0.5), 0.1 / norms]
        for _ in range(20):
            start = np.r_[0, (rng.normal(size=(n_units, n_lags + degree)) * spread).ravel()]
            if (best := min(best, float(descend(start)))) <= target:
                break
        return best

    run()
    return run
