"""Whether a network settles, tried on inputs that it was not fitted to."""

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.system.dynamics import Dynamics

# The stability check runs on this many rows.
PROBE_ROWS = 10_000
# Its silence lasts this many of the slowest time constants, within these limits.
TIME_CONSTANTS, LEAST_SILENCE, MOST_SILENCE = 12, 2000, 50_000
# An input this many times the training's tries to throw the network into an oscillation.
OVERDRIVE = 30
# The share of the output's power that a different start may leave in the end.
FORGOTTEN = 0.01


def is_stable(dynamics: Dynamics, x: Floats, y: Floats, rests: Floats) -> bool:
    """Whether it stays near the range of `y` on `x` reversed, and settles at each of `rests`.

    After a far larger input it must still settle, and must not stay latched once `x` returns.
    Nothing of that can be asked of an integrator.
    """
    if dynamics.n_integrators or not dynamics.n_units:
        return True
    low = np.nanmin(y, axis=0)
    high = np.nanmax(y, axis=0)
    length = int(np.clip(TIME_CONSTANTS / (1 - dynamics.radius), LEAST_SILENCE, MOST_SILENCE))
    probe = np.resize(x[::-1], (max(length, min(len(x), PROBE_ROWS)), x.shape[1]))

    def is_near(values: Floats) -> bool:
        return bool(np.all(abs(values - (high + low) / 2) <= high - low + 1e-6))

    def settles(values: Floats) -> bool:
        middle, last = (np.ptp(part, axis=0) for part in np.array_split(values, 4)[1::2])
        return bool(np.all((last < 1e-4) | (last < middle / 2)))

    response, state = dynamics.run(probe, np.zeros(dynamics.n_states))
    thrown = dynamics.run(OVERDRIVE * probe[:500], state)[1]
    starts = [thrown]
    for rest in rests:
        silence = np.tile(rest, (length, 1))
        calm, quiet = dynamics.run(silence, state)
        after, _ = dynamics.run(silence, thrown)
        if not (is_near(calm[length // 2 :]) and settles(calm) and settles(after)):
            return False
        starts += [quiet, dynamics.steady(rest)]
    last = slice(-len(probe) // 4, None)
    gaps = (np.mean((dynamics.run(probe, start)[0] - response)[last] ** 2) for start in starts)
    return is_near(response[len(response) // 10 :]) and all(gap < FORGOTTEN for gap in gaps)
