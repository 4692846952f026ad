"""The coordinates that weights are trained in: uncorrelated, and the smoothest first."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from volterrakit.base.arguments import Floats
from volterrakit.bases import Basis, Laguerre

# Training widens through this many functions of each input, then takes all.
STAGES = (8, 12, 16)
# Added to each direction's variance. The ridge on a unit then keeps its weights small in
# directions that the input hardly excites, where full whitening would fit noise.
FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class Directions:
    """The coordinates `z = rows @ [1, v]`."""

    rows: Floats
    # The mean of z zᵀ: the identity, but for directions that the input hardly excites.
    covariance: Floats
    # The numbers of leading directions to train on in turn. The last is all of them.
    stages: tuple[int, ...]

    @classmethod
    def of(cls, v: Floats, bases: tuple[Basis, ...], with_bias: bool) -> Self:
        """Whitens the sample `v`. The first direction is the constant if `with_bias`."""
        mean = v.mean(axis=0)
        covariance = (v - mean).T @ (v - mean) / len(v)
        # A constant column, such as that of a function which is zero, takes the others' floor.
        powers = covariance.diagonal()
        powers = np.where(powers > 1e-20 * powers.max(), powers, powers.max() or 1.0)

        ranks = np.concatenate([_ranks(basis) for basis in bases])
        ordered = block_diag(*map(_smoothest_first, bases))[np.argsort(ranks, kind="stable")]
        # A triangular factor keeps the span of each leading set of directions.
        factor = np.linalg.cholesky(ordered @ (covariance + FLOOR * np.diag(powers)) @ ordered.T)
        whitening = np.linalg.solve(factor, ordered)

        rows = np.column_stack([-whitening @ mean, whitening])
        covariance = whitening @ covariance @ whitening.T
        if with_bias:
            rows, covariance = np.vstack([np.eye(1, len(v.T) + 1), rows]), block_diag(1, covariance)
        sizes = {int(np.sum(ranks < stage)) + with_bias for stage in STAGES}
        return cls(rows, covariance, tuple(sorted({*sizes, len(rows)})))

    def random(self, rng: np.random.Generator, n_units: int, n_directions: int) -> Floats:
        """Weights of unit norm, with no part along a direction that the input leaves out."""
        excited = self.covariance[:n_directions, :n_directions] + 1e-14 * np.eye(n_directions)
        weights = rng.normal(size=(n_units, n_directions)) @ excited
        return weights / np.linalg.norm(weights, axis=1, keepdims=True)

    def coordinates(self, weights: Floats) -> Floats:
        """Weights on v in these coordinates, which must be without a bias."""
        return np.asarray(np.linalg.solve(self.rows[:, 1:].T, weights.T)).T


def _ranks(basis: Basis) -> Floats:
    """Each function's place from the smoothest. A user's bank has no such order."""
    return np.arange(basis.size, dtype=np.float64) * basis.is_ordered


def _smoothest_first(basis: Basis) -> Floats:
    """Orthonormal combinations of the functions. On taps, Laguerre functions that fill the lags."""
    m = basis.size
    if not basis.is_taps or m <= STAGES[0]:
        return np.eye(m)
    smooth = Laguerre(min(m, STAGES[-1]), (m - STAGES[0]) / (m + STAGES[0])).impulse_responses(m)
    return np.linalg.qr(smooth.T, mode="complete")[0].T
