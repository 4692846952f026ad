"""How far the defaults fall short of the best hand-picked setting, over many simulated recordings.

A case is a filter, a nonlinearity, an input, a noise and a length, drawn from its seed. Its
*regret* is the default's error on new input over the least error of any hand-picked setting. Those
are told the true dead time and order, see no ramp or glitch, and are chosen on the test itself.
Errors include the white noise, so a regret of 1.1 means predictions that are 10% worse in power.

    python -m benches.regret [--cases N] [--without NAME...]
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.signal import butter, lfilter

import volterrakit as vk
from volterrakit.base.arguments import Floats

Generator = np.random.Generator
N_CASES, N_TEST, SETTLING = 120, 6000, 1000


def _resonance(rng: Generator) -> Floats:
    pole = rng.uniform(0.85, 0.98) * np.exp(1j * rng.uniform(0.1, 2))
    return np.poly([pole, pole.conjugate()]).real


FILTERS: dict[str, Callable[[Generator], tuple[Any, Any]]] = {
    "low-pass": lambda rng: ([1], np.poly(rng.uniform(0.2, 0.9, 2))),
    "resonance": lambda rng: ([1], _resonance(rng)),
    "two resonances": lambda rng: ([1, 0, 0.5], np.convolve(_resonance(rng), _resonance(rng))),
    "fast and slow": lambda rng: (
        [1, -rng.uniform(0.8, 0.93)],
        np.poly([0.3, rng.uniform(0.95, 0.98)]),
    ),
    "rough": lambda rng: (rng.normal(size=rng.integers(3, 15)), [1]),
}
# Each takes the filter and the input, and has the order beside it.
CURVES: dict[str, tuple[int, Callable[[Any, Floats], Floats]]] = {
    "linear": (1, lambda h, x: h(x)),
    "weak square": (2, lambda h, x: h(x) + 0.1 * h(x) ** 2),
    "square, then filter": (2, lambda h, x: lfilter([0.5], [1, -0.5], h(x) + 0.5 * h(x) ** 2)),
    "square alone": (2, lambda h, x: h(x) ** 2),
    "cube": (3, lambda h, x: h(x) - 0.15 * h(x) ** 3),
    "saturation": (3, lambda h, x: np.tanh(h(x))),
}
INPUTS: dict[str, Callable[[Generator, int], Floats]] = {
    "white": lambda rng, n: rng.normal(size=n),
    "slow": lambda rng, n: lfilter([0.44], [1, -0.9], rng.normal(size=n)),
    "band": lambda rng, n: lfilter(*butter(4, 0.4), 1.6 * rng.normal(size=n)),
    "heavy tails": lambda rng, n: rng.standard_t(5, n) / 1.3,
}
FLAWS = ["none", "none", "drifting noise", "drifting noise", "burst", "ramp", "glitch", "gaps"]


@dataclass(frozen=True)
class Case:
    words: str
    order: int
    dead_time: int
    # Each is an input and an output. The second has been cleaned by hand.
    recording: tuple[Floats, Floats]
    cleaned: tuple[Floats, Floats]
    x_test: Floats
    y_test: Floats
    noise: float

    def error(self, model: Any, by_hand: bool = False) -> float:
        model.set_params(missing="skip").fit(*(self.cleaned if by_hand else self.recording))
        predicted = model.predict(self.x_test)
        return float(np.mean((predicted - self.y_test)[SETTLING:] ** 2) + self.noise**2)


def draw_case(seed: int) -> Case:
    rng = np.random.default_rng([7, seed])
    names = [str(rng.choice(list(each))) for each in (FILTERS, CURVES, INPUTS, FLAWS)]
    (b, a), (order, curve), source = FILTERS[names[0]](rng), CURVES[names[1]], INPUTS[names[2]]
    n, dead_time = int(rng.choice([400, 2000, 10_000])), int(rng.choice([0, 0, 0, 3, 40]))
    x, x_test = source(rng, n + SETTLING), source(rng, N_TEST)
    gain = 1 / lfilter(b, a, x_test).std()

    def system(x: Floats) -> Floats:
        return curve(lambda u: gain * lfilter(np.r_[np.zeros(dead_time), b], a, u), x)

    if names[3] == "burst":
        n *= 4
        x = np.r_[np.zeros(SETTLING + n // 3), x[: n // 6], np.zeros(n - n // 3 - n // 6)]
    y_test, decibels = system(x_test), int(rng.choice([5, 20, 40]))
    noise = y_test.std() * 10 ** (-decibels / 20)
    x, y = x[SETTLING:], system(x)[SETTLING:] + noise * rng.normal(size=n)
    if names[3] == "drifting noise":
        y += 2 * noise * lfilter([0.24], [1, -0.97], rng.normal(size=n + SETTLING))[SETTLING:]
    elif names[3] == "gaps":
        x[rng.integers(n, size=n // 300)] = np.nan
    cleaned = x.copy(), y.copy()
    if names[3] == "ramp":
        y += y.std() * np.linspace(-2, 2, n)
    elif names[3] == "glitch":
        (x, y)[rng.integers(2)][rng.integers(n)] = 100 * y.std()
    words = f"{', '.join(names)}, {n} samples at {decibels} dB, dead time {dead_time}"
    return Case(words, order, dead_time, (x, y), cleaned, x_test, y_test, noise)


def hand_picked(case: Case) -> Iterator[Any]:
    large = [24, 14, 8][: case.order]
    bases = [vk.Laguerre(8), vk.Laguerre(large), vk.Kautz(4), vk.Kautz(8), vk.Taps(16)]
    yield vk.VolterraRegressor(1, basis=vk.Laguerre(12), delay=case.dead_time)
    yield from (
        vk.VolterraRegressor(case.order, basis=each, delay=case.dead_time) for each in bases
    )
    yield vk.VolterraRegressor(case.order, basis=vk.Laguerre(6), delay=case.dead_time, penalty=None)


@cache
def least_error(seed: int) -> float:
    case, errors = draw_case(seed), []
    for model in hand_picked(case):
        with suppress(ValueError):
            errors.append(case.error(model, by_hand=True))
    return min(errors)


# What to set, to take each safeguard or step away.
WITHOUT: dict[str, dict[str, Any]] = {
    "the test of orders": {"linear.auto.search.CRITICAL_DEVIANCE": -np.inf},
    "the noise model in that test": {"fitting.noise.Noise.peak_ratio": 1.0},
    "the cap on an order's power": {"linear.auto.search.EXCESS_WEIGHT": 0.0},
    "tilts": {"linear.auto.prior.TILT_SPREAD": 1e-3, "linear.auto.search.TILT_SPREAD": 1e-3},
    "folds by energy": {"signals.activity.QUIET": 1e9},
    "levels": {"fitting.level_search.LEAST_GAIN": np.inf},
    "glitches": {"fitting.outliers.FAR": np.inf},
    "the bound": {"fitting.finishing.TRUSTED_RATIO": 1e-6},
    "Kautz poles": {"fitting.default_basis.STATE_COUNTS": ()},
}


def regrets(n_cases: int, without: str | None = None) -> Floats:
    """Of `VolterraRegressor(order=3)` with every other setting at its default."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as changes:
        least = [least_error(seed) for seed in range(n_cases)]
        for name, value in WITHOUT.get(without or "", {}).items():
            changes.enter_context(patch(f"volterrakit.{name}", value))
        return np.divide(
            [draw_case(s).error(vk.VolterraRegressor(3)) for s in range(n_cases)], least
        )


def table_rows(n_cases: int = N_CASES, without: Sequence[str] = ()) -> Iterator[list[str]]:
    for name in [None, *without]:
        found = np.sort(regrets(n_cases, name))
        tenth = np.exp(np.log(found[-max(1, n_cases // 10) :]).mean())
        figures = np.median(found), np.quantile(found, 0.9), tenth, found[-1]
        yield [f"without {name}" if name else "the default", *(f"{each:.3g}" for each in figures)]


HEADINGS = ["", "Median", "9 in 10 are below", "Worst tenth, geometric mean", "Worst"]

if __name__ == "__main__":
    from benches import page

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=N_CASES)
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=[])
    arguments = parser.parse_args()
    table = page.table(HEADINGS, list(table_rows(arguments.cases, arguments.without)))
    print(table)
    if not arguments.without:
        page.fill("regret", f"Over {arguments.cases} cases:\n\n{table}")
