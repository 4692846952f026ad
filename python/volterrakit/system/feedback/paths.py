"""Reading a state-space network: each unit's curve, and the linear systems around it."""

from typing import Any, NamedTuple

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.system.distribution import MASSES
from volterrakit.system.feedback.dynamics import spline_columns
from volterrakit.system.feedback.system import Loop, StateSpaceSystem


class Paths(NamedTuple):
    before: Any
    after: Any
    loop: Any


def _scale(loop: Loop, unit: int) -> float:
    """A curve is shown with a standard deviation of 1 in training, and its largest bend upwards."""
    curve = loop.dynamics.curves[unit]
    values = spline_columns(len(curve), loop.quantiles[unit]) @ curve
    values -= MASSES @ values
    return float(np.copysign(np.sqrt(MASSES @ values**2) or 1, values[abs(values).argmax()]))


def unit_curves(loop: Loop, n_points: int) -> tuple[Floats, Floats]:
    z = np.linspace(loop.quantiles[:, 0], loop.quantiles[:, -1], n_points, axis=1)
    w = [
        spline_columns(len(c), z[unit]) @ c / _scale(loop, unit)
        for unit, c in enumerate(loop.dynamics.curves)
    ]
    return z, np.reshape(w, z.shape)


def unit_paths(system: StateSpaceSystem, unit: int) -> Paths:
    from scipy.signal import StateSpace

    dynamics, n = system.loop.dynamics, system.loop.dynamics.n_states
    linear = dynamics.linearised(np.zeros(dynamics.n_units))
    inputs = linear[:, n : n + dynamics.n_inputs] / system.filters.units.scale
    own = linear[:, [dynamics.n_linear + unit]] * _scale(system.loop, unit)
    outputs, z = slice(n, len(dynamics.matrix)), [len(dynamics.matrix) + unit]

    def path(source: Floats, target: Any, gains: Any = 1.0) -> Any:
        return StateSpace(
            linear[:n, :n], source[:n], gains * linear[target, :n], gains * source[target], dt=1
        )

    return Paths(
        path(inputs, z), path(own, outputs, system.output_units.scale[:, None]), path(own, z)
    )
