"""The steady response to a sinusoid, as harmonics.

A *cycle* is the outputs at evenly spaced phases of the input, `(n_phases, n_outputs)`. Taken by
phase and not by sample, each harmonic stays apart from any other that it aliases onto.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import Floats, finite_array

# A cycle has at least this many phases, which is exact for any polynomial.
N_PHASES = 1024
MAX_HARMONICS = N_PHASES // 4
# In cycles per sample. A state-space network is simulated over whole periods.
LOWEST = 1e-6


def check_tones(freqs: ArrayLike) -> Floats:
    grid = finite_array("freqs", np.atleast_1d(freqs), ndim=1)
    for stray in grid[(grid < LOWEST) | (grid > 0.5)][:1]:
        advice = " Divide them by the sampling rate." if stray > 0.5 else ""
        raise ValueError(
            f"freqs are in cycles per sample, from {LOWEST:g} to 0.5, but hold {stray:g}.{advice}"
        )
    return grid


def harmonics_of(cycles: Iterable[Floats], count: int) -> NDArray[np.complex128]:
    """`(n_outputs, n_cycles, count)`"""
    spectra = [np.fft.rfft(cycle, axis=0)[1 : 1 + count] * (2 / len(cycle)) for cycle in cycles]
    return np.moveaxis(np.array(spectra), 2, 0)


def total_distortion(amplitudes: NDArray[Any]) -> Floats:
    """Harmonics run along the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.linalg.norm(amplitudes[..., 1:], axis=-1) / abs(amplitudes[..., 0])


def sinusoids(levels: Floats, swings: NDArray[np.complex128], turns: Floats) -> Floats:
    """`levels + Re(swings exp(2πi t))`, with a row for each t in `turns`."""
    return levels + np.outer(np.exp(2j * np.pi * turns), swings).real
