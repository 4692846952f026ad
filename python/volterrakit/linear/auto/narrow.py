"""Noticing an input that cannot determine the kernels, which a penalty would hide."""

import numpy as np
from scipy.linalg import LinAlgWarning

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn

# The input leaves directions out if one is this much weaker than the one before it.
NARROW_GAP = 1e-3


def warn_if_narrow(v: Floats) -> None:
    """An input of a few tones excites as many directions, and then next to none."""
    v = v[:, :: -(-v.shape[1] // 100)]
    v = v[:, v.std(axis=0) > 0]
    if not 1 < v.shape[1] < len(v) / 5:
        return
    values = np.linalg.eigvalsh(np.corrcoef(v.T))[::-1]
    if np.any((values[1:] < NARROW_GAP * values[:-1]) & (values[:-1] > NARROW_GAP * values[0])):
        warn(
            "The input does not determine the kernels: it has only a few frequencies, or two "
            "inputs are nearly the same. The model fits this kind of input, but elsewhere its "
            "kernels are the penalty's guess. Use an input with more frequencies in it.",
            LinAlgWarning,
        )
