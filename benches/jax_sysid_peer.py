"""Fits jax-sysid, in its own environment. Takes a file of signals, and writes the result to it."""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import LinearModel, Model

N_STATES, N_UNITS = 6, 10


def affine_and_units(state: Any, u: Any, parameters: Any, first: int) -> Any:
    row, (linear, gains) = jnp.concatenate([state, u]), parameters[first : first + 2]
    return linear @ row + gains @ jnp.tanh(parameters[4] @ row + parameters[5])


def main(path: str, n_steps: int) -> None:
    with np.load(path) as signals:
        u, y, test = (each[:, None] for each in signals.values())
    start, rng = time.perf_counter(), np.random.default_rng(0)
    linear = LinearModel(N_STATES, 1, 1, feedthrough=True)
    linear.loss(rho_x0=1e-6, rho_th=1e-8)
    linear.optimization(adam_epochs=0, lbfgs_epochs=100, iprint=-1)
    linear.fit(y, u)
    a, b, c, d = linear.ssdata()
    functions = [jax.jit(lambda *given, i=i: affine_and_units(*given, i)) for i in (0, 2)]
    model = Model(N_STATES, 1, 1, state_fcn=functions[0], output_fcn=functions[1])
    shapes = (N_STATES, N_UNITS), (1, N_UNITS), (N_UNITS, N_STATES + 1), (N_UNITS,)
    to_state, to_output, mix, biases = (rng.normal(size=shape) for shape in shapes)
    model.init(
        [
            np.hstack([a, b]),
            1e-3 * to_state,
            np.hstack([c, d]),
            1e-3 * to_output,
            0.3 * mix,
            0.3 * biases,
        ]
    )
    model.loss(rho_x0=1e-6, rho_th=1e-8)
    model.optimization(adam_epochs=0, lbfgs_epochs=n_steps, iprint=-1)
    model.fit(y, u)
    seconds = time.perf_counter() - start
    np.savez(path, predicted=np.ravel(model.predict(np.zeros(N_STATES), test)[0]), seconds=seconds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
