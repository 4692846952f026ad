"""Putting a network in the coordinates that its penalty expects. Its output hardly changes."""

from dataclasses import replace

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.state_space.objective import UNIT_PENALTY, Fit, roughness
from volterrakit.system.feedback.dynamics import Dynamics, spectral_radius, spline_columns

# A unit is rescaled once an end of its range is this far from ±1.
SLACK = 0.1


def tidied(fit: Fit, rows: Floats, slowest: float, slack: float = SLACK) -> Fit:
    """`rows` holds each sample's `[s, x, 1, w]`."""
    dynamics = fit.dynamics
    for unit in range(dynamics.n_units):
        dynamics = _tidy_unit(dynamics, unit, rows, slowest, slack)
    return _whitened(replace(fit, dynamics=dynamics), rows[:, : dynamics.n_states])


def rescaled(dynamics: Dynamics, unit: int, z: Floats, size: int) -> Dynamics:
    """With these values of a unit's z moved to span ±1, and `size` coefficients in its curve."""
    mix = dynamics.mix.copy()
    curves = list(dynamics.curves)
    half = np.ptp(z) / 2
    centre = z.min() + half
    grid = np.linspace(-1, 1, 4 * size)
    values = spline_columns(len(curves[unit]), centre + half * grid) @ curves[unit]
    curves[unit] = np.linalg.lstsq(spline_columns(size, grid), values)[0].astype(np.float64)
    mix[unit, -1] -= centre
    mix[unit] /= half
    return replace(dynamics, mix=mix, curves=tuple(curves))


def _tidy_unit(
    dynamics: Dynamics, unit: int, rows: Floats, slowest: float, slack: float
) -> Dynamics:
    """z spans ±1, the curve's best straight line is in the matrix, and its scale costs least."""
    n_linear = dynamics.n_linear
    column = dynamics.n_linear + unit
    z = rows[:, :n_linear] @ dynamics.mix[unit]
    w = rows[:, column]
    if np.ptp(z) < 1e-9:
        return dynamics
    if max(abs(z.min() + 1), abs(z.max() - 1)) > slack:
        dynamics = rescaled(dynamics, unit, z, len(dynamics.curves[unit]))
        z = rows[:, :n_linear] @ dynamics.mix[unit]
    matrix = dynamics.matrix.copy()
    mix = dynamics.mix
    curve = dynamics.curves[unit]
    # A spline whose coefficients are these is the line g(z) = z.
    line = (np.arange(len(curve)) - 1) * 2 / (len(curve) - 3) - 1
    slope = (z - z.mean()) @ w / (z.var() * len(z))
    moved = matrix[:, :n_linear] + slope * np.outer(matrix[:, column], mix[unit])
    if spectral_radius(moved, dynamics.n_states) <= slowest:
        matrix[:, :n_linear] = moved
        curve = curve - slope * line
        w = w - slope * z
    matrix[:, n_linear - 1] += w.mean() * matrix[:, column]
    curve = curve - w.mean()
    bends = curve @ roughness(len(curve)) @ curve
    gains = matrix[:, column] @ matrix[:, column]
    scale = (UNIT_PENALTY * gains / bends) ** 0.25 if min(bends, gains) > 1e-30 else 1.0
    matrix[:, column] /= scale
    curves = (*dynamics.curves[:unit], curve * scale, *dynamics.curves[unit + 1 :])
    return replace(dynamics, matrix=matrix, curves=curves)


def _whitened(fit: Fit, states: Floats) -> Fit:
    """The old state is `mean + root @ new`, and the new has no mean and a covariance of I."""
    dynamics = fit.dynamics
    n = fit.dynamics.n_states
    mean = states.mean(axis=0)
    centred = states - mean
    values, vectors = np.linalg.eigh(centred.T @ centred / len(states))
    sizes = np.sqrt(np.maximum(values, 1e-10 * values.max(initial=0) + 1e-20))
    root = vectors * sizes @ vectors.T
    inverse = vectors / sizes @ vectors.T
    matrix = dynamics.matrix.copy()
    mix = dynamics.mix.copy()
    constant = dynamics.n_linear - 1
    for each in matrix, mix:
        each[:, constant] += each[:, :n] @ mean
        each[:, :n] = each[:, :n] @ root
    matrix[:n, constant] -= mean
    matrix[:n] = inverse @ matrix[:n]
    return replace(
        fit,
        dynamics=replace(dynamics, matrix=matrix, mix=mix),
        starts=(fit.starts - mean) @ inverse,
    )
