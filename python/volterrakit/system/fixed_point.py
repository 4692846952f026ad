"""The state that a map leaves as it is."""

from collections.abc import Callable

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn

# A steady state is approached for so many samples, and then by Newton steps and their halvings.
N_SETTLING = 2000
N_NEWTON = 50
N_HALVINGS = 20
# A state is steady if a step moves it by less than this share of its size.
TOLERANCE = 1e-10

Map = Callable[[Floats], Floats]


def fixed_point(advance: Map, slopes: Map, start: Floats, is_affine: bool) -> Floats:
    """Iteration finds the basin, and Newton's method the point. An unstable one has no basin."""

    def error(state: Floats) -> float:
        size = float(np.linalg.norm(advance(state) - state))
        return size if np.isfinite(size) else np.inf

    def is_steady(state: Floats, change: float) -> bool:
        return change <= TOLERANCE * (1 + float(abs(state).max(initial=0))) < np.inf

    with np.errstate(over="ignore", invalid="ignore"):
        settled = start
        for _ in range(0 if is_affine else N_SETTLING):
            before = settled
            settled = advance(before)
            if is_steady(settled, abs(settled - before).max(initial=0)):
                break
        found = []
        for guess in sorted([settled, start], key=error):
            state = _newton(advance, slopes, error, guess)
            if is_steady(state, error(state)):
                return state
            found.append(state)
        warn("No steady state was found for this input. The state that moves least is given.")
        return min(found, key=error)


def _newton(advance: Map, slopes: Map, error: Callable[[Floats], float], state: Floats) -> Floats:
    """Each step is halved until it helps. Least squares allows for a singular Jacobian."""
    for _ in range(N_NEWTON):
        least = error(state)
        if not 0 < least < np.inf:
            break
        move = np.linalg.lstsq(np.eye(len(state)) - slopes(state), advance(state) - state)[0]
        trials = (state + move / 2**halvings for halvings in range(N_HALVINGS))
        better = next((trial for trial in trials if error(trial) < least), None)
        if better is None:
            break
        state = better
    return state
