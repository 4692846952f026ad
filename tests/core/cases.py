"""Random filters and blocks for the Rust core, each with what the reference makes of it."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from reference.filters import convolve, kautz_responses
from reference.volterra import regressors
from support import generators
from volterrakit import _core
from volterrakit.system.terms import TermLayout

POLES = [0.0, 0.6, -0.4, 0.5 + 0.4j, -0.2 + 0.6j]
TAIL = 300


@dataclass
class Case:
    filters: _core.Filters
    layout: TermLayout
    x: np.ndarray
    y: np.ndarray
    runs: np.ndarray
    # The reference's regressor matrix at every sample, with the constant.
    rows: np.ndarray

    @property
    def used(self):
        return np.concatenate([np.arange(0), *(np.arange(*run) for run in self.runs)])

    @property
    def block(self):
        return _core.Block(self.filters, self.x, self.y, [(0.5, 2.0)] * self.y.shape[1], self.runs)


@st.composite
def cases(draw, kinds=("taps", "finite", "cascade"), longest=700):
    rng, order = draw(generators), draw(st.integers(1, 4))
    n, n_inputs = draw(st.integers(1, longest)), draw(st.integers(1, 2))
    x = rng.normal(size=(n, n_inputs))
    for start in rng.integers(0, n, draw(st.integers(0, 3))):
        x[start : start + rng.integers(1, 4), rng.integers(n_inputs)] = np.nan
    known = ~np.isnan(x).any(axis=1)

    channels, outputs, all_sizes = [], [], []
    for column in np.where(known[:, None], x, np.nan).T:
        most = [11, 9, 6, 4][order - 1] // n_inputs
        sizes = draw(st.lists(st.integers(0, most), min_size=order, max_size=order).filter(any))
        bank, responses = _bank(draw(st.sampled_from(kinds)), max(sizes), rng)
        delay, (centre, rest), scale = draw(st.integers(0, 5)), rng.normal(size=2), 1.5
        channels.append((bank, delay, centre, scale, rest))
        outputs.append(convolve((column - centre) / scale, responses, delay, rest))
        all_sizes.append(sizes)

    used = known & (rng.random(n) > draw(st.sampled_from([0, 0.01, 0.4])))
    runs = np.flatnonzero(np.diff(np.r_[False, used, False])).reshape(-1, 2)
    layout = TermLayout(tuple(map(max, all_sizes)), tuple(zip(*all_sizes, strict=True)))
    y = rng.normal(size=(n, draw(st.integers(0, 2))))
    x = np.asarray(x, order=draw(st.sampled_from("CF")))
    return Case(_core.Filters(channels), layout, x, y, runs, regressors(outputs, all_sizes))


def _bank(kind, size, rng):
    if kind == "taps":
        return _core.Bank.taps(size), np.eye(size)
    if kind == "finite":
        responses = rng.normal(size=(size, rng.integers(1, 30))) / 3
        return _core.Bank.finite(responses), responses
    poles = rng.choice(POLES, rng.integers(1, 4))
    return _core.Bank.cascade(poles.tolist(), size, TAIL), kautz_responses(size, poles, TAIL)


loss_arguments = st.tuples(
    st.sampled_from(["squared", "huber", "logistic", "poisson"]), st.floats(0.01, 3)
)
