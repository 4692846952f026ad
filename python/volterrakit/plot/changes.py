"""How a tracked system changes over time."""

import numpy as np
from matplotlib.axes import Axes

from volterrakit.analysis.tracking import Track
from volterrakit.base.arguments import integer, number
from volterrakit.plot import style
from volterrakit.plot.lags import lag_label, visible_lags
from volterrakit.plot.style import Unit
from volterrakit.plot.view import View, input_name
from volterrakit.system.real import About


def track(
    found: Track,
    q: int = 1,
    *,
    frequency: float | None = None,
    rate: float | None = None,
    n_lags: int | None = None,
    about: About = None,
    input: int = 0,
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """A kernel over time, as a map. Above order 1 it is the diagonal, where all lags are equal.

    Parameters
    ----------
    found : Track
        From `vk.track`.
    frequency : float, optional
        Draws the gain of that order at this frequency, in Hz with `rate`, in place of the kernel.
    """
    if not isinstance(found, Track):
        raise TypeError(f"This plot takes the result of vk.track, not a {type(found).__name__}.")
    fitted = [model for model in found.models if model]
    q = integer("q", q, 1, 9)
    view = View.of(fitted[len(fitted) // 2], output, about)
    index = view.check_input(input)
    time = Unit.of_time(rate, found.centres[-1])
    if frequency is None:
        n_lags = visible_lags(view, index, q) if n_lags is None else integer("n_lags", n_lags, 1)
        columns = view.at_lags(index, n_lags)
    else:
        cycles = number("frequency", frequency, 0, (rate or 1) / 2) / (rate or 1)
        columns = view.at_frequencies(index, np.array([cycles]))
    values = found.each(lambda model: View.of(model, output, about).diagonal(q, columns))
    axes: Axes = style.one_axes(ax, (6.4, 3.2))
    times = found.centres * time.factor
    words = f"time ({time.name})"
    if frequency is not None:
        axes.plot(
            times, abs(values[:, 0]), color=style.MODEL, marker="." if len(times) <= 50 else ""
        )
        axes.set_ylim(0, 1.1 * np.nanmax(abs(values)) or 1)
        where = f"{frequency:g} {'Hz' if rate else 'cycles per sample'}"
        title = f"Order {q} gain from {input_name(view.system, index)} at {where}"
        style.label(axes, view.title(title), words, "gain")
        return axes
    lags = view.filters.delays[index] + np.arange(values.shape[1])
    unit = Unit.of_time(rate, abs(lags).max())
    scale = style.centred_scale(np.nan_to_num(values))
    style.draw_map(axes, times, lags * unit.factor, values, cmap=style.DIVERGING, norm=scale)
    title = f"Order {q} kernel" + ", its diagonal," * (q > 1) + " over time"
    style.label(axes, view.title(title), words, lag_label(view, index, unit))
    unit.mark(axes.yaxis)
    return axes
