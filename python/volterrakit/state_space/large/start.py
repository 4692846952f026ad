"""Where a large network starts: a linear model, more states to remember with, and idle units."""

from dataclasses import replace

import numpy as np
from scipy.linalg import schur

from volterrakit.base.arguments import Floats
from volterrakit.state_space.batch import Batch, mean_square
from volterrakit.state_space.subspace import subspace_fit
from volterrakit.system.dynamics import Dynamics

# The spline that every unit has: a smooth step from -1 to 1.
SIGMOID = np.repeat([-1.0, 1.0], 3)
LINEAR_ORDERS = (8, 16, 24, 32, 48, 64, 96)
# A larger linear model must leave under this share of the error.
LINEAR_GAIN = 0.9
# The most rows that it is fitted to, in stretches of this many; and those for a state and channel.
LINEAR_ROWS, STRETCH, ROWS_PER_STATE = 20_000, 2500, 80
# The deviations of a unit's z at the start, and of its offset.
REACH, OFFSET = 0.3, 0.3


def spread_sample(batch: Batch, n_rows: int = LINEAR_ROWS) -> Batch:
    pieces = batch.cut(STRETCH).known_spans
    count = -(-len(pieces) * n_rows // len(batch))
    return batch.take(pieces[np.unique(np.linspace(0, len(pieces) - 1, count).astype(int))])


def linear_start(sample: Batch, most_states: int, slowest: float) -> Dynamics:
    """By subspace identification, at the order past which two more gain little."""
    lengths = np.diff(sample.bounds)
    ages = np.arange(len(sample)) - np.repeat(sample.bounds[:-1], lengths)
    is_settled = ages > lengths.max() // 5
    best = None
    least = np.inf
    n_idle = 0
    for order in [n for n in LINEAR_ORDERS if n <= most_states] or [most_states]:
        n_rows = max(
            LINEAR_ROWS // 4, ROWS_PER_STATE * order * (sample.v.shape[1] + sample.y.shape[1])
        )
        dynamics = subspace_fit(spread_sample(sample, n_rows), order, slowest).dynamics
        error = mean_square(sample.errors(dynamics, np.zeros((len(lengths), order)))[is_settled])
        n_idle += 1
        if best is None or error < LINEAR_GAIN * least:
            best = dynamics
            least = error
            n_idle = 0
        if n_idle == 2:
            break
    assert best is not None
    return best


def widened(
    linear: Dynamics,
    sample: Batch,
    n_states: int,
    n_units: int,
    longest: float,
    rng: np.random.Generator,
) -> Dynamics:
    """With the same output. New states are lags of the inputs, of 2 to `longest` samples.

    A is in real Schur form, so that each state has a pole of its own, and has a variance of 1.
    """
    n = linear.n_states
    turn = schur(linear.state_matrix)[1]
    wide = linear.transformed(turn, turn.T, np.zeros(n)).with_states(n_states - n)
    rates = 1 / np.geomspace(2, max(2, longest), n_states - n)
    wide.state_matrix[n:, n:] = np.diag(1 - rates)
    wide.state_rows[n:, n_states:-1] = rates[:, None] * rng.normal(size=(len(rates), wide.n_inputs))
    states = trace_of(wide, sample)[:, :n_states]
    sizes = states.std(axis=0) + 1e-9
    wide = wide.transformed(np.diag(sizes), np.diag(1 / sizes), states.mean(axis=0))
    directions = rng.normal(size=(n_units, wide.n_linear - 1))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    mix = np.column_stack([REACH * directions, OFFSET * rng.normal(size=n_units)])
    matrix = np.pad(wide.matrix, [(0, 0), (0, n_units)])
    return replace(wide, matrix=matrix, mix=mix, curves=(SIGMOID,) * n_units)


def trace_of(dynamics: Dynamics, sample: Batch) -> Floats:
    return sample.trace(dynamics, np.zeros((len(sample.spans), dynamics.n_states)))[1]


def straightened(dynamics: Dynamics, sample: Batch) -> Dynamics:
    """The linear model in which each curve is its best straight line."""
    trace = trace_of(dynamics, sample)
    z = dynamics.unit_inputs(trace)
    w = trace[:, dynamics.n_linear :]
    slopes = np.mean((z - z.mean(axis=0)) * w, axis=0) / (z.var(axis=0) + 1e-300)
    matrix = dynamics.linear_columns + dynamics.unit_columns * slopes @ dynamics.mix
    matrix[:, -1] += dynamics.unit_columns @ np.mean(w - slopes * z, axis=0)
    return Dynamics.linear(dynamics.n_states, matrix)


def by_importance(dynamics: Dynamics, sample: Batch) -> Dynamics:
    """With first the units whose bends move the states and the outputs most."""
    trace = trace_of(dynamics, sample)
    z, w = (
        each - each.mean(axis=0)
        for each in (dynamics.unit_inputs(trace), trace[:, dynamics.n_linear :])
    )
    bends = w.var(axis=0) - np.mean(z * w, axis=0) ** 2 / (z.var(axis=0) + 1e-300)
    effects = np.sum((dynamics.unit_columns / row_scales(dynamics)) ** 2, axis=0)
    order = np.argsort(-bends * effects, kind="stable")
    matrix = np.hstack([dynamics.linear_columns, dynamics.unit_columns[:, order]])
    return replace(dynamics, matrix=matrix, mix=dynamics.mix[order])


def row_scales(dynamics: Dynamics) -> Floats:
    """A column: for each row of the matrix, the drive that moves its state or output by about 1."""
    poles, vectors = np.linalg.eig(dynamics.state_matrix)
    # Each state's participation in each mode.
    shares = abs(vectors * np.linalg.pinv(vectors).T) + 1e-300
    speeds = np.exp(shares @ np.log((1 - abs(poles)).clip(1e-5)) / shares.sum(axis=1))
    return np.r_[np.sqrt(speeds), np.ones(dynamics.n_outputs)][:, None]
