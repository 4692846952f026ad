"""Matrices R for a `KernelPenalty`. The kernels are pushed toward R's null space."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from scipy.signal.windows import dpss

from volterrakit.base.arguments import MAX_DENSE_TERMS, Floats, finite_array, integer, number

__all__ = ["lowpass", "roughness", "subspace"]


def lowpass(n_lags: int, cutoff: float, rank: int | None = None) -> Floats:
    """Penalises what lies above a frequency: I - S, with S the projector onto low-pass DPSS.

    Parameters
    ----------
    n_lags : int
        The kernels' length.
    cutoff : float
        In cycles per sample, between 0 and 0.5.
    rank : int, optional
        The number of sequences left free. By default `2 * n_lags * cutoff`, which is about how
        many fit below the cutoff.
    """
    n_lags = integer("n_lags", n_lags, 2, MAX_DENSE_TERMS)
    if not 0 < number("cutoff", cutoff) < 0.5:
        raise ValueError(f"cutoff is in cycles per sample, between 0 and 0.5, but is {cutoff}.")
    rank = max(1, round(2 * n_lags * cutoff)) if rank is None else integer("rank", rank, 1, n_lags)
    sequences = dpss(n_lags, n_lags * cutoff, rank)
    return np.eye(n_lags) - sequences.T @ sequences


def subspace(vectors: ArrayLike) -> Floats:
    """Penalises what lies in the span of the rows of `vectors`: the projector onto that span.

    To penalise all but that span, subtract the result from the identity.

    Examples
    --------
    >>> subspace([[0, 2]]).tolist()
    [[0.0, 0.0], [0.0, 1.0]]
    """
    rows = finite_array("vectors", np.atleast_2d(vectors), ndim=2)
    integer("the length of the vectors", rows.shape[1], 1, MAX_DENSE_TERMS)
    span = orth(rows.T)
    return span @ span.T


def roughness(n_lags: int, order: int = 2) -> Floats:
    """Penalises the squared differences of the given order between neighbouring lags.

    Examples
    --------
    >>> roughness(2, order=1).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    n_lags = integer("n_lags", n_lags, 1, MAX_DENSE_TERMS)
    differences = np.diff(np.eye(n_lags), integer("order", order, 0, n_lags - 1), axis=0)
    return differences.T @ differences
