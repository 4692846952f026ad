"""From the times of spikes to a signal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import finite_array, integer, number

MAX_BINS = 2 * 10**9
# In roundings of the times' own type: a time this near an edge is on it.
ON_EDGE = 2


def bin_spikes(times: ArrayLike, rate: float, n_samples: int) -> NDArray[Any]:
    """The number of spikes in each of `n_samples` bins, the first of which starts at time 0.

    Parameters
    ----------
    times : array
        In seconds, in any order. A time on an edge belongs to the later bin, and one outside all
        the bins is refused.
    rate : float
        The bins in a second.

    Examples
    --------
    >>> bin_spikes([0.0, 0.029, 0.025], rate=100, n_samples=4).tolist()
    [1, 0, 2, 0]
    """
    n_samples = integer("n_samples", n_samples, 1, MAX_BINS)
    given = np.atleast_1d(np.squeeze(times))
    if not number("rate", rate) > 0:
        raise ValueError(f"rate must be above 0, but is {rate}.")
    seconds = finite_array("times", given, ndim=1) if given.size else np.zeros(0)
    # 0.029 · 1000 is just under 29 in floating point.
    rounding = np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps
    places = seconds * rate
    bins = np.floor(places + np.minimum(ON_EDGE * float(rounding) * abs(places), 0.25))
    outside = seconds[(bins < 0) | (bins >= n_samples)]
    if len(outside):
        raise ValueError(
            f"{len(outside):,} of the times, such as {outside[0]:g}, lie outside the bins, which "
            f"span 0 to {n_samples / rate:g} s. Give times in seconds, and leave out those outside."
        )
    return np.bincount(bins.astype(np.intp), minlength=n_samples)
