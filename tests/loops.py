"""Recordings of plants that are under control."""

import numpy as np
from scipy.signal import lfilter


def pi_loop(seed, n=3000, pole=0.9, late=0, probe=0.2, colour=0.95):
    """The plant `0.1 / (z - pole)`, with a slow load. The controller acts `late` samples on."""
    load, noise, excitation = np.random.default_rng(seed).normal(size=(3, n))
    load = lfilter([0.1], [1, -colour], load)
    x, y = np.zeros((2, n))
    state = total = 0.0
    for t in range(n):
        y[t] = state + 0.02 * noise[t]
        total -= 0.05 * y[t - late]
        x[t] = total - 2 * y[t - late] + probe * excitation[t]
        state = pole * state + 0.1 * (x[t] + load[t])
    return x, y
