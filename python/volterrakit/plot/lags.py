"""Kernels over lags: a curve, a map or a surface, and how they change over time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from volterrakit.analysis.tracking import Track
from volterrakit.base.arguments import Floats, choice, integer, number
from volterrakit.plot import style
from volterrakit.plot.style import Unit
from volterrakit.plot.view import Array, View, block_side
from volterrakit.system.real import About

MAX_DRAWN_ORDER = 9
# A map has at most this many lags on a side; a longer one shows every second, third, ...
MAX_SIDE = 300
MAX_BLOCKS = 8
# A recursive basis is drawn until the kernels have fallen below this share of their peaks.
VISIBLE = 0.02


def kernel(
    model: Any,
    q: int = 1,
    *,
    rate: float | None = None,
    n_lags: int | None = None,
    highest: float | None = None,
    about: About = None,
    inputs: int | Sequence[int] = 0,
    output: int = 0,
    at: int | None = None,
    kind: str = "map",
    mask: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """One kernel: order 1 as a curve, order 2 whole, and a slice of any higher order.

    The curve has a 95% band if the model has standard errors. Lags include the delay.

    Parameters
    ----------
    n_lags : int, optional
        By default, all the lags of a finite basis, and otherwise those where the kernels show.
    highest : float, optional
        Low-passes each axis at this frequency, in Hz with `rate`. Where the input had no power,
        a kernel is not determined, and what the fit put there can hide the rest.
    about : float, list of float or "mean", optional
        The operating point, as in `Model.kernel`.
    inputs : int or tuple of int
        The input on the first axis, on the second, and on the held ones. The last is repeated.
    at : int, optional
        Above order 2, the lag in samples at which the other axes are held. By default, where the
        kernel's diagonal peaks.
    kind : "map" or "surface"
        A surface needs axes with `projection="3d"`.
    mask : bool
        At order 2, greys out the entries whose 95% band holds zero. By chance, up to one in twenty
        of those that are truly zero still shows.
    """
    rate = style.rate_for(model, rate)
    view = View.of(model, output, about, style.in_cycles(highest, rate))
    q = integer("q", q, 1, MAX_DRAWN_ORDER)
    is_surface = choice("kind", kind, ["map", "surface"]) == "surface" and q > 1
    chosen = [view.check_input(index) for index in np.atleast_1d(inputs)]
    if not 1 <= len(chosen) <= min(q, 3):
        raise ValueError(f"inputs must name from 1 to {min(q, 3)} at order {q}, but is {inputs}.")
    if is_surface and ax is not None and ax.name != "3d":
        raise ValueError("A surface needs axes made with projection='3d'.")
    if choice("mask", mask, [True, False]) and (q != 2 or is_surface or view.cutoff):
        raise ValueError("mask is for a map of order 2 that is not low-passed.")
    if n_lags is None:
        n_lags = max(_visible_lags(view, index, q) for index in chosen)
    n_lags = integer("n_lags", n_lags, 1)
    unit = Unit.of_time(rate, max(map(abs, view.filters.delays)) + n_lags)
    if q == 1:
        return _kernel_curve(view, chosen[0], n_lags, unit, style.one_axes(ax))

    first, second, third = (chosen + chosen[-1:] * 2)[:3]
    held, note = _held(view, q, third, n_lags, at, unit)
    shown = np.arange(0, n_lags, _step(q, n_lags))
    across, along = (view.at_lags(index, n_lags)[:, shown] for index in (first, second))
    values = view.plane(q, across, along, held)
    x, y = ((view.filters.delays[i] + shown) * unit.factor for i in (first, second))
    colours: dict[str, Any] = {"cmap": style.DIVERGING, "norm": style.centred_scale(values)}
    if mask:
        std = view.of_output(view.system.kernel_std(2, n_lags, view.level))
        std = std.reshape((view.system.n_inputs, n_lags) * 2)[first, :, second]
        values = np.ma.masked_where(~(abs(values) > 1.96 * std[np.ix_(shown, shown)]), values)
        colours["cmap"] = colormaps[style.DIVERGING].with_extremes(bad=style.MASKED)
        note = ", grey within error of 0"
    if is_surface:
        ax = style.one_axes(ax, (5.2, 4.2), projection="3d")
        _surface(ax, x, y, values, colours)
    else:
        ax = style.one_axes(ax)
        style.draw_map(ax, x, y, values, **colours)
    names = (view.axis_label("lag", index, unit) for index in (first, second))
    style.label(ax, _title(view, q) + note, *names)
    unit.mark(ax.xaxis, ax.yaxis, most=4 if is_surface else 7)
    return ax


def kernels(
    model: Any,
    orders: Sequence[int] | None = None,
    *,
    rate: float | None = None,
    n_lags: int | None = None,
    highest: float | None = None,
    about: About = None,
    input: int = 0,
    output: int = 0,
    axes: Sequence[Axes] | None = None,
) -> Any:
    """One input's kernels side by side, on an array of axes. By default, the first three."""
    orders = View.of(model, output).system.orders[output][:3] if orders is None else orders
    row = style.row_of_axes(axes, len(orders))
    draw = partial(kernel, model, rate=rate, n_lags=n_lags, highest=highest, about=about)
    for q, ax in zip(orders, row, strict=True):
        draw(q, inputs=input, output=output, ax=ax)
    return row


def _visible_lags(view: View, index: int, q: int) -> int:
    basis = view.filters.bases[index]
    if view.has_given_length(index):
        by_order = basis.sizes[q - 1 :] if isinstance(basis.sizes, list) else []
        return max(by_order, default=0) or basis.reach
    columns = view.at_lags(index, basis.reach)
    step = _step(q, basis.reach)
    coarse = columns[:, ::step]
    # The diagonal alone would miss products of far-apart lags, so a whole plane is searched.
    if q == 1:
        sizes = abs(view.diagonal(1, coarse))
    else:
        held = coarse[:, abs(view.diagonal(q, coarse)).argmax()]
        sizes = abs(view.plane(q, coarse, coarse, held)).max(axis=1)
    last = step * np.flatnonzero(sizes >= VISIBLE * sizes.max())[-1]
    return int(min(basis.reach, 1.2 * last + step + 4))


def _title(view: View, q: int) -> str:
    return view.title(f"{'Low-passed order' if view.cutoff else 'Order'} {q} kernel")


def _step(q: int, n_lags: int) -> int:
    return 1 if q == 1 else -(-n_lags // min(MAX_SIDE, MAX_BLOCKS * block_side(q)))


def _held(
    view: View, q: int, index: int, n_lags: int, at: int | None, unit: Unit
) -> tuple[Floats, str]:
    """The column for the axes past the second, and the words for it."""
    delay = view.filters.delays[index]
    if q == 2:
        return view.at_lags(index, 1)[:, 0], ""
    if at is None:
        step = _step(q, n_lags)
        diagonal = view.diagonal(q, view.at_lags(index, n_lags)[:, ::step])
        at = delay + step * int(abs(diagonal).argmax())
    column = view.at_lags(index, integer("at", at, delay) - delay + 1)[:, -1]
    which = view.of_input("3rd lag" if q == 3 else "other lags", index)
    value = f"{at}" if unit.name == "samples" else f"{at * unit.factor:.3g} {unit.name}"
    return column, f", {which} at {value}"


def _kernel_curve(view: View, index: int, n_lags: int, unit: Unit, ax: Axes) -> Axes:
    lags = (view.filters.delays[index] + np.arange(n_lags)) * unit.factor
    values = view.whole(1, view.at_lags(index, n_lags))
    std = _standard_errors(view, n_lags)
    style.draw_curve(ax, lags, values, None if std is None else std.reshape(-1, n_lags)[index])
    style.label(ax, _title(view, 1), view.axis_label("lag", index, unit), "")
    unit.mark(ax.xaxis)
    return ax


def _standard_errors(view: View, n_lags: int) -> Floats | None:
    if view.cutoff:
        return None
    try:
        return view.of_output(view.system.kernel_std(1, n_lags, view.level))
    except ValueError:
        # The model has none, the order was dropped, or a saved model lacks this level.
        return None


def _surface(ax: Any, x: Array, y: Array, values: Floats, colours: dict[str, Any]) -> None:
    mesh = {"rcount": 60, "ccount": 60, "edgecolor": "#00000040", "linewidth": 0.2}
    ax.plot_surface(*np.meshgrid(x, y, indexing="ij"), values, **colours, **mesh)
    ax.view_init(elev=28, azim=35)
    ax.set_box_aspect(None, zoom=0.9)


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
    rate = style.rate_for(found.models, rate)
    fitted = [model for model in found.models if model]
    q = integer("q", q, 1, MAX_DRAWN_ORDER)
    view = View.of(fitted[len(fitted) // 2], output, about)
    index = view.check_input(input)
    time = Unit.of_time(rate, found.centres[-1])
    if frequency is None:
        n_lags = _visible_lags(view, index, q) if n_lags is None else integer("n_lags", n_lags, 1)
        columns = view.at_lags(index, n_lags)
    else:
        cycles = number("frequency", frequency, 0, (rate or 1) / 2) / (rate or 1)
        columns = view.at_frequencies(index, np.array([cycles]))
    values = found.each(lambda model: View.of(model, output, about).diagonal(q, columns))
    axes = style.one_axes(ax, (6.4, 3.2))
    times = found.centres * time.factor
    time_label = f"time ({time.name})"
    if frequency is not None:
        marker = "." if len(times) <= 50 else ""
        axes.plot(times, abs(values[:, 0]), color=style.MODEL, marker=marker)
        axes.set_ylim(0, 1.1 * np.nanmax(abs(values)) or 1)
        where = f"{frequency:g} {'Hz' if rate else 'cycles per sample'}"
        title = f"Order {q} gain from {view.input_name(index)} at {where}"
        style.label(axes, view.title(title), time_label, "gain")
        return axes
    lags = view.filters.delays[index] + np.arange(values.shape[1])
    unit = Unit.of_time(rate, abs(lags).max())
    scale = style.centred_scale(np.nan_to_num(values))
    style.draw_map(axes, times, lags * unit.factor, values, cmap=style.DIVERGING, norm=scale)
    title = f"Order {q} kernel, its diagonal, over time" if q > 1 else "Order 1 kernel over time"
    style.label(axes, view.title(title), time_label, view.axis_label("lag", index, unit))
    unit.mark(axes.yaxis)
    return axes
