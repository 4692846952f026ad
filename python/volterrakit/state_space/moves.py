"""Ways to change a network. Each gives candidates for a descent to start from."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from volterrakit.base.arguments import Floats
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.objective import Fit
from volterrakit.state_space.subspace import loaded_solution, ridge_solution
from volterrakit.state_space.tidy import rescaled
from volterrakit.system.feedback.dynamics import Dynamics, spline_columns

FIRST_INTERVALS, MOST_INTERVALS = 6, 96
N_RANDOM_DIRECTIONS = 14
NEW_POLES = (0.0, 0.7, 0.97)
# The rows that directions are ranked on.
RANKING_ROWS = 4000


def with_new_unit(fit: Fit, batch: Batch, rng: np.random.Generator, count: int) -> list[Fit]:
    """The `count` directions for z along which a curve explains the most error."""
    dynamics = fit.dynamics
    (errors, rows) = batch.trace(fit.dynamics, fit.starts)
    n = dynamics.n_states
    m = dynamics.n_inputs
    linear = rows[:, : dynamics.n_linear]
    reads = dynamics.matrix[n:, : dynamics.n_linear][:3]
    changes = reads[:, :n] @ (dynamics.matrix[:n, : dynamics.n_linear] - np.eye(n, n + m + 1))
    drawn = rng.normal(size=(N_RANDOM_DIRECTIONS, n + m + 1))
    # An input that lies almost among the states would only blur a random direction.
    drawn[::2, n:] *= n == 0
    directions = np.vstack([reads, changes, np.eye(m, n + m + 1, n), dynamics.mix, drawn])
    # The worst stretch has the most to show.
    powers = np.cumsum(np.nansum(errors**2, axis=1))
    first = int(np.argmax(np.r_[powers[RANKING_ROWS:] - powers[:-RANKING_ROWS], 0]))
    seen = slice(first, first + RANKING_ROWS)
    found = []
    for direction in directions:
        z = linear @ direction
        if (half := np.ptp(z) / 2) > 1e-9:
            centre = z.min() + half
            mix = (direction - centre * np.eye(n + m + 1)[-1]) / half
            found.append((*_best_curve(dynamics, (z[seen] - centre) / half, errors[seen]), mix))
    found.sort(key=lambda each: -each[0])
    return [
        replace(
            fit,
            dynamics=replace(
                dynamics,
                # Feedback is not in the regression, so the unit starts weak.
                matrix=np.column_stack([dynamics.matrix, 0.3 * gains]),
                mix=np.vstack([dynamics.mix, mix]),
                curves=(*dynamics.curves, curve),
            ),
        )
        for _, gains, curve, mix in found[:count]
    ]


def _best_curve(dynamics: Dynamics, z: Floats, errors: Floats) -> tuple[float, Floats, Floats]:
    """The error explained, the unit's column of the matrix, and its curve.

    An output's response to w through each state is the transposed system's response to w. So each
    of four features gives one regressor for each state, and their weights are fitted at rank one.
    """
    n = dynamics.n_states
    p = dynamics.n_outputs
    size = FIRST_INTERVALS + 3
    grid = np.linspace(-1, 1, size + 2)

    def u(at: Floats) -> Floats:
        return (at - z.mean()) / (z.std() + 1e-9)

    def features(at: Floats) -> Floats:
        return np.column_stack([at**0, at, at**2, at**3, np.hypot(u(at), 0.5), np.tanh(u(at))])

    values = features(z)
    moments = values.T @ values / len(z)
    # Orthonormal, and free of any straight line.
    shapes = np.linalg.inv(
        np.linalg.cholesky(moments + np.diag(1e-9 * moments.diagonal() + 1e-12))
    ).T[:, 2:]
    signals = np.ascontiguousarray((values @ shapes).T).reshape(-1, 1)
    bounds = list(range(0, len(signals) + 1, len(z)))
    n_shapes = shapes.shape[1]
    gram = np.zeros((n_shapes, n + p, n_shapes, n + p))
    cross = np.zeros((n_shapes, n + p))
    for output, error in enumerate(errors.T):
        matrix = np.zeros((2 * n + 1, n + 2))
        matrix[:n, : n + 1] = dynamics.matrix[[*range(n), n + output], :n].T
        matrix[n:, : n + 1] = np.eye(n + 1)
        paths = Dynamics.linear(n, matrix).compiled.simulate(
            signals, bounds, np.zeros((n_shapes, n)), False, 1
        )[0]
        columns = np.hstack(np.split(paths, n_shapes))[known := ~np.isnan(error)]
        own = [*range(n), n + output]
        every = range(n_shapes)
        gram[np.ix_(every, own, every, own)] += (columns.T @ columns).reshape((n_shapes, n + 1) * 2)
        cross[:, own] -= (error[known] @ columns).reshape(n_shapes, n + 1)

    solve = partial(loaded_solution, share=1e-3)
    weights = np.linalg.svd(cross)[0][:, 0]
    for _ in range(4):
        gains = solve(np.einsum("a,aibj,b->ij", weights, gram, weights), weights @ cross)
        weights = solve(np.einsum("i,aibj,j->ab", gains, gram, gains), cross @ gains)
    curve = np.linalg.lstsq(spline_columns(size, grid), features(grid) @ shapes @ weights)[0]
    return float(weights @ cross @ gains), gains, curve


def with_new_states(fit: Fit, count: int, rng: np.random.Generator) -> list[Fit]:
    """States that nothing reads yet, which are driven by a random mix of the row."""
    dynamics = fit.dynamics
    n = fit.dynamics.n_states
    results = []
    for pole in NEW_POLES:
        drive = rng.normal(size=(count, dynamics.matrix.shape[1] + count))
        drive[:, n : n + count] = 0
        drive *= np.sqrt((1 - pole**2) / drive.shape[1])
        drive[:, n : n + count] = pole * (np.eye(count) + 0.2 * (1 - pole) * np.eye(count, k=-1))
        matrix, mix = (
            np.insert(each, [n] * count, 0, axis=1) for each in (dynamics.matrix, dynamics.mix)
        )
        grown = replace(
            dynamics,
            n_states=n + count,
            matrix=np.insert(matrix, [n] * count, drive, axis=0),
            mix=mix,
        )
        results.append(
            replace(fit, dynamics=grown, starts=np.pad(fit.starts, [(0, 0), (0, count)]))
        )
    return results


def with_finer_curves(fit: Fit, batch: Batch) -> list[Fit]:
    """Knots twice as close, over the whole range of each unit that may have more."""
    dynamics = grown = fit.dynamics
    z = batch.trace(dynamics, fit.starts)[1][:, : dynamics.n_linear] @ dynamics.mix.T
    for unit, (curve, own) in enumerate(zip(dynamics.curves, z.T, strict=True)):
        if len(curve) - 3 < MOST_INTERVALS and np.ptp(own) > 1e-9:
            count = min(MOST_INTERVALS, (len(curve) - 3) * round(np.clip(np.ptp(own), 2, 4)))
            grown = rescaled(grown, unit, own, count + 3)
    return [] if grown is dynamics else [replace(fit, dynamics=grown)]


def with_a_unit_unfiltered(fit: Fit, batch: Batch) -> list[Fit]:
    """Each unit in turn reaches the outputs directly, and no state.

    On a smooth input, a unit that looks ahead and is then delayed comes near the right answer, and
    no small step leads from there to it.
    """
    dynamics = fit.dynamics
    n = fit.dynamics.n_states
    known = batch.is_known
    results = []
    for unit in range(dynamics.n_units if n else 0):
        matrix = dynamics.matrix.copy()
        matrix[:n, dynamics.n_linear + unit] = 0
        rows = batch.trace(replace(dynamics, matrix=matrix), fit.starts)[1][known]
        matrix[n:] = ridge_solution(rows, batch.y[known]).T
        results.append(replace(fit, dynamics=replace(dynamics, matrix=matrix)))
    return results


def without_a_state(fit: Fit) -> Fit:
    """States are whitened, so the one that outputs and units see least matters least."""
    dynamics, n = fit.dynamics, fit.dynamics.n_states
    effects = np.linalg.norm(dynamics.matrix[:, dynamics.n_linear :], axis=0) * list(
        map(np.ptp, dynamics.curves)
    )
    reads = np.vstack([dynamics.matrix[n:, :n], effects[:, None] * dynamics.mix[:, :n]])
    kept = np.linalg.eigh(solve_discrete_lyapunov(dynamics.matrix[:n, :n].T, reads.T @ reads))[1][
        :, 1:
    ]
    matrix, mix = (
        np.hstack([each[:, :n] @ kept, each[:, n:]]) for each in (dynamics.matrix, dynamics.mix)
    )
    smaller = replace(
        dynamics, n_states=n - 1, matrix=np.vstack([kept.T @ matrix[:n], matrix[n:]]), mix=mix
    )
    return replace(fit, dynamics=smaller, starts=fit.starts @ kept)


def without_a_unit(fit: Fit, unit: int) -> Fit:
    """A tidy curve has no straight line and no mean, so the linear system needs no change."""
    dynamics = fit.dynamics
    matrix = np.delete(dynamics.matrix, dynamics.n_linear + unit, axis=1)
    curves = dynamics.curves[:unit] + dynamics.curves[unit + 1 :]
    mix = np.delete(dynamics.mix, unit, axis=0)
    return replace(fit, dynamics=replace(dynamics, matrix=matrix, mix=mix, curves=curves))
