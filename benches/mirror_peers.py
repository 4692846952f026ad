"""Fits a peer, in its own environment. Takes a file of signals, and writes the result to it.

Signals are `(records, samples, channels)`, and scaled. Each peer gets a minute or two.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

N_STATES, N_UNITS = 28, 32
GRU_SECONDS = 60

Simulate = Callable[[Any], Any]


def jax_sysid(u: Any, y: Any) -> Simulate:
    """A linear model by L-BFGS, which then gets tanh units. It takes every third record."""
    import jax
    import jax.numpy as jnp
    from jax_sysid.models import LinearModel, Model

    def equation(first: int) -> Any:
        def function(state: Any, sample: Any, parameters: Any) -> Any:
            row = jnp.concatenate([state, sample])
            units = jnp.tanh(parameters[4] @ row + parameters[5])
            return parameters[first] @ row + parameters[first + 1] @ units

        return jax.jit(function)

    records = list(y[::3]), list(u[::3])
    m, p = u.shape[2], y.shape[2]
    linear = LinearModel(N_STATES, p, m, feedthrough=True)
    linear.loss(rho_x0=1e-6, rho_th=1e-8)
    linear.optimization(adam_epochs=0, lbfgs_epochs=400, iprint=-1)
    linear.fit(*records)
    a, b, c, d = linear.ssdata()
    rng = np.random.default_rng(0)
    model = Model(N_STATES, p, m, state_fcn=equation(0), output_fcn=equation(2))
    to_state, to_output = (1e-4 * rng.normal(size=(n, N_UNITS)) for n in (N_STATES, p))
    mix = 0.1 * rng.normal(size=(N_UNITS, N_STATES + m + 1))
    model.init([np.hstack([a, b]), to_state, np.hstack([c, d]), to_output, mix[:, 1:], mix[:, 0]])
    model.loss(rho_x0=1e-6, rho_th=1e-8)
    model.optimization(adam_epochs=0, lbfgs_epochs=150, iprint=-1)
    model.fit(*records)
    return lambda record: model.predict(np.zeros(N_STATES), record)[0]


def freq_statespace(u: Any, y: Any) -> Simulate:
    """The best linear approximation, then an NL-LFR model by Adam. It takes half the records."""
    import freq_statespace as fss
    import jax
    import optax
    import optimistix

    # The records come in sets of three, which it needs whole.
    u, y = (signal[np.arange(len(signal)) % 6 < 3] for signal in (u, y))
    spectrum = np.mean(abs(np.fft.rfft(u, axis=1)) ** 2, axis=(0, 2))
    excited = np.flatnonzero(spectrum > 0.01 * spectrum.max())
    data = fss.create_data_object(*(s.transpose(1, 2, 0)[..., None] for s in (u, y)), excited, 1.0)
    # Its default, Levenberg–Marquardt, asks for over 25 GB here.
    bfgs = optimistix.BFGS(rtol=1e-5, atol=1e-8)
    linear = fss.lin.optimize(fss.lin.subspace_id(data, N_STATES), data, solver=bfgs, max_iter=200)
    network = fss.static.NeuralNetwork(
        8, 16, layers=1, neurons_per_layer=N_UNITS, activation=jax.nn.relu
    )
    solver = optimistix.OptaxMinimiser(optax.adam(1e-4), rtol=0, atol=0)
    model = fss.nonlin.optimize(
        fss.nonlin.connect(linear, network), data, solver=solver, max_iter=60
    )
    return lambda record: model.simulate(record)[0].reshape(len(record), -1)


def gru(u: Any, y: Any) -> Simulate:
    """64 cells, by Adam on random windows whose first samples only set the state."""
    import torch

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    cells = torch.nn.GRU(u.shape[2], 64, batch_first=True)
    readout = torch.nn.Linear(64, y.shape[2])
    optimiser = torch.optim.Adam([*cells.parameters(), *readout.parameters()])
    start = time.perf_counter()
    while (share := (time.perf_counter() - start) / GRU_SECONDS) < 1:
        optimiser.param_groups[0]["lr"] = 0.02 * min(1, 2 * (1 - share))
        places = rng.integers(u.shape[1] - 400, size=(32, 1)) + np.arange(400)
        records = rng.integers(len(u), size=(32, 1))
        inputs, outputs = (torch.tensor(s[records, places]).float() for s in (u, y))
        optimiser.zero_grad()
        ((readout(cells(inputs)[0]) - outputs)[:, 150:] ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(cells.parameters(), 1.0)
        optimiser.step()
    return lambda record: readout(cells(torch.tensor(record).float())[0]).detach().numpy()


PEERS = {"jax-sysid": jax_sysid, "freq-statespace": freq_statespace, "GRU": gru}


def main(name: str, path: str) -> None:
    with np.load(path) as signals:
        u, y, tests = signals.values()
    start = time.perf_counter()
    simulate = PEERS[name](u, y)
    seconds = time.perf_counter() - start
    np.savez(path, predicted=[np.asarray(simulate(test)) for test in tests], seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
