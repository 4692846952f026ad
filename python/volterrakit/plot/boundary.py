"""Where a threshold fires, in a plane through the space of recent inputs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.signal import fftconvolve

from volterrakit.analysis.modes import principal_modes
from volterrakit.base.arguments import Floats, integer
from volterrakit.plot import style
from volterrakit.plot.record import Record
from volterrakit.plot.view import input_name
from volterrakit.system.links import Threshold
from volterrakit.system.real import system_of

N_GRID = 150
# Of each class.
N_DOTS = 1500


def trigger_boundary(
    classifier: Any,
    x: Any,
    y: Any,
    *,
    lags: tuple[int, int] | None = None,
    input: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The trigger boundary in the plane of two principal modes, over a sample of the record.

    The boundary is cut where all else is at its mean, while the dots are projected onto the plane.
    So if more than two modes or other inputs matter, some dots lie on the wrong side.

    Parameters
    ----------
    lags : pair of int, optional
        Use the input at these two lags, delay included, in place of the modes.
    """
    if not isinstance(link := system_of(classifier).link, Threshold):
        raise TypeError(f"Only a ThresholdClassifier has a boundary, not {classifier!r}.")
    record = Record.of(classifier, x, y, 0, None, None)
    view = record.view
    index = view.check_input(input)
    system = view.system
    functions, names = _plane(record, index, lags)
    # A lag is shown in the input's own units, and a mode's output about its mean.
    origin = 0.0 if lags is None else system.input_mean[index]
    points, spikes = _project(record, index, functions)

    low, high = points.min(axis=1), points.max(axis=1)
    sides = np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), N_GRID).T
    grid = np.array(np.meshgrid(*sides))
    directions = view.at_lags(index, functions.shape[1]) @ functions.T
    v = system.filters.steady(system.input_mean) + grid.reshape(2, -1).T @ directions.T
    margins = (view.fit.compile().evaluate(v, 1) - link.boundary).reshape(N_GRID, N_GRID)

    axes: Axes = style.one_axes(ax, (4.6, 4.3))
    for fired, name, colour in [(0, "silent", style.GUIDE), (1, "spike", style.ERROR)]:
        own = origin + points[:, spikes == fired]
        dots = own[:, :: max(1, -(-own.shape[1] // N_DOTS))]
        axes.plot(*dots, ".", color=colour, ms=3, alpha=0.6, label=name, zorder=1, rasterized=True)
    if margins.min() < 0 < margins.max():
        axes.contour(*(origin + grid), margins, [0], colors=style.MODEL, linewidths=2)
        axes.plot([], [], color=style.MODEL, linewidth=2, label="boundary")
    style.legend(axes, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.16), markerscale=2.5)
    style.label(axes, "Trigger boundary\nwith all else at its mean", *names)
    return axes


def _plane(record: Record, index: int, lags: tuple[int, int] | None) -> tuple[Floats, list[str]]:
    """Two orthonormal functions over the lags, and their names."""
    system = record.view.system
    basis, delay = system.filters.bases[index], system.filters.delays[index]
    name = input_name(system, index)
    if basis.size < 2:
        raise ValueError("A plane needs two lags or functions, but this input has one.")
    if lags is None:
        found = principal_modes(record.view.system, 2)
        functions = (found[index] if isinstance(found, list) else found).functions
        return functions, [f"{name} through mode {i}" for i in (1, 2)]
    chosen = [integer("each of lags", lag, delay, delay + basis.reach - 1) for lag in lags]
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise ValueError(f"lags must be two different lags, but is {lags}.")
    functions = np.equal.outer(chosen, delay + np.arange(basis.reach)).astype(np.float64)
    return functions, [f"{name} at lag {lag}" for lag in chosen]


def _project(record: Record, index: int, functions: Floats) -> tuple[Floats, Floats]:
    """The functions' outputs, `(2, n)`, and the spikes, at the sampled rows that have both."""
    system = record.view.system
    ahead = max(0, -system.filters.delays[index])
    filters = np.pad(functions, [(0, 0), (system.filters.delays[index] + ahead, 0)])
    parts = []
    for start, stop in record.stretches():
        lead = min(start, filters.shape[1])
        x, spikes, probability = record.read(start - lead, stop)
        centred = np.nan_to_num(x[:, index] - system.input_mean[index])
        outputs = fftconvolve(filters, centred[None], axes=1)
        outputs = np.pad(outputs, [(0, 0), (0, ahead)])[:, ahead : ahead + len(x)]
        parts.append(np.vstack([outputs, spikes, probability])[:, lead:])
    rows = np.hstack(parts)
    rows = rows[:, np.isfinite(rows).all(axis=0)]
    return rows[:2], rows[2]
