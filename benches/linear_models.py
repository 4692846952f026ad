"""Error against time for linear state-space models, beside SIPPY."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.signal import dlsim, lfilter
from sippy_unipi import system_identification

import volterrakit as vk
from benches import page
from volterrakit.base.arguments import Floats

N_STATES = 4
Simulation = Callable[[Floats], Floats]


def recording(seed: int, n: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Two random resonances with an ARMAX disturbance, and a test record without it."""
    rng = np.random.default_rng(seed)
    poles = rng.uniform(0.7, 0.95, 2) * np.exp(1j * rng.uniform(0.1, 1.5, 2))
    a = np.poly([*poles, *poles.conj()]).real
    b = np.r_[0, rng.normal(size=N_STATES)]
    x, test, shocks = rng.normal(size=(3, n))
    y = lfilter(b, a, x)
    noise = lfilter([1, -0.5, 0.3], a, shocks)
    return x, y + 0.3 * y.std() / noise.std() * noise, test, lfilter(b, a, test)


def ours(n_states: int | str, x: Floats, y: Floats) -> Simulation:
    return vk.StateSpaceNetwork(n_states, 0, noise="innovation").fit(x, y).predict


def subspace(method: str, x: Floats, y: Floats) -> Simulation:
    model = system_identification(y, x, method, SS_fixed_order=N_STATES)
    return lambda test: dlsim((model.A, model.B, model.C, model.D, 1), test)[1].ravel()


def armax(method: str, x: Floats, y: Floats) -> Simulation:
    orders = [N_STATES, N_STATES, 2, 0]
    model = system_identification(y, x, "ARMAX", ARMAX_orders=orders, ARMAX_mod=method)
    return lambda test: dlsim((model.G.num[0][0], model.G.den[0][0], 1), test)[1].ravel()


METHODS = {
    "ours, 4 states": partial(ours, N_STATES),
    "ours, choosing the states": partial(ours, "auto"),
    "SIPPY, N4SID": partial(subspace, "N4SID"),
    "SIPPY, PARSIM-K": partial(subspace, "PARSIM-K"),
    "SIPPY, ARMAX by iterated least squares": partial(armax, "ILLS"),
    "SIPPY, ARMAX by optimisation": partial(armax, "OPT"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[2000, 10_000])
    rows = []
    warnings.simplefilter("ignore")
    for n in parser.parse_args().samples:
        for name, fit in METHODS.items():
            errors, times = [], []
            for x, y, test, true in map(partial(recording, n=n), range(5)):
                start = time.perf_counter()
                simulate = fit(x, y)
                times.append(time.perf_counter() - start)
                errors.append(100 * vk.nmse(true[100:], simulate(test)[100:]))
            spread = f"{min(errors):.2g} to {max(errors):.2g}"
            milliseconds = f"{1000 * np.median(times):,.0f} ms"
            rows.append([f"{n:,}", name, f"{np.median(errors):.2g}%", spread, milliseconds])
            print(*rows[-1], sep=" | ", flush=True)
    page.fill("linear", page.table(["Samples", "Method", "Test NMSE", "Range", "Fit"], rows))


if __name__ == "__main__":
    main()
