"""Kernels over frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from volterrakit.base.arguments import choice, integer
from volterrakit.plot import style
from volterrakit.plot.lags import MAX_DRAWN_ORDER
from volterrakit.plot.style import Unit
from volterrakit.plot.view import View, input_name
from volterrakit.system.real import About

N_CURVE_POINTS = 600
N_MAP_POINTS = 100
DECIBEL_RANGE = 80
# A map ends past the last frequency where the response has this share of its peak.
VISIBLE = 0.05


def frequency_response(
    model: Any,
    q: int = 1,
    *,
    rate: float | None = None,
    highest: float | None = None,
    part: str = "gain",
    about: About = None,
    inputs: int | Sequence[int] = 0,
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The frequency response of one order.

    Order 1 is a curve. Order 2 is a map over two frequencies, with their sums above the axis and
    their differences below. Higher orders are the curve `H(f, …, f)`. That is only this
    order's part of a harmonic: higher orders and the bound change it. `distortion` draws the whole.

    Parameters
    ----------
    highest : float, optional
        The last frequency, in Hz with `rate`. By default half the rate, or where a map fades.
    part : "gain" or "phase"
        The phase includes the delay.
    inputs : int or pair of int
        A pair gives a cross term of order 2.
    """
    view = View.of(model, output, about)
    q = integer("q", q, 1, MAX_DRAWN_ORDER)
    is_gain = choice("part", part, ["gain", "phase"]) == "gain"
    unit = Unit.of_frequency(rate)
    chosen = [view.check_input(index) for index in np.atleast_1d(inputs)]
    if not 1 <= len(chosen) <= 1 + (q == 2):
        raise ValueError(f"inputs must be one input, or at order 2 a pair, but is {inputs}.")
    top = style.in_cycles(highest, rate)
    axes: Axes = style.one_axes(ax)
    if q == 2:
        _map(view, chosen[0], chosen[-1], top, is_gain, unit, axes)
    else:
        _curve(view, q, chosen[0], top or 0.5, is_gain, unit, axes)
    return axes


def lowest_frequency(view: View, index: int, top: float) -> float:
    """Low enough for a response to have levelled off."""
    return min(top / 100, 0.2 / view.filters.bases[index].reach)


def _curve(view: View, q: int, index: int, top: float, is_gain: bool, unit: Unit, ax: Axes) -> None:
    freqs = np.geomspace(lowest_frequency(view, index, top), top, N_CURVE_POINTS)
    response = view.diagonal(q, view.at_frequencies(index, freqs))
    if is_gain:
        values = 20 * np.log10(np.maximum(abs(response), 1e-300))
        values = np.maximum(values, values.max() - DECIBEL_RANGE)
    else:
        # A long delay turns the phase too fast to unwrap, so it is taken out and put back.
        turn = 2 * np.pi * q * view.filters.delays[index] * freqs
        values = np.degrees(np.unwrap(np.angle(response * np.exp(1j * turn))) - turn)
    ax.semilogx(freqs * unit.factor, values, color=style.MODEL)
    ax.grid(color=style.GUIDE, alpha=0.25)
    title = view.title(f"Order {q} frequency response") + (", along f, …, f" if q > 1 else "")
    style.label(ax, title, _label(view, index, unit), "gain (dB)" if is_gain else "phase (degrees)")


def _map(
    view: View, first: int, second: int, top: float | None, is_gain: bool, unit: Unit, ax: Axes
) -> None:
    def evaluate(freqs: np.ndarray) -> np.ndarray:
        # Negating both frequencies conjugates the response, so half the plane holds all of it.
        columns = view.at_frequencies(second, np.r_[-freqs[:0:-1], freqs])
        return view.plane(2, view.at_frequencies(first, freqs), columns, columns[:, 0])

    if top is None:
        trial = np.r_[0, np.geomspace(1e-5, 0.5, N_MAP_POINTS)]
        sizes = abs(evaluate(trial))
        rows, columns = np.nonzero(sizes >= VISIBLE * sizes.max())
        top = min(0.5, 1.2 * trial[max(1, rows.max(), abs(columns - N_MAP_POINTS).max())])
    freqs = np.linspace(0, top, N_MAP_POINTS)
    response = evaluate(freqs)
    x = freqs * unit.factor
    values = abs(response) if is_gain else np.angle(response, deg=True)
    scale = {"cmap": "Blues", "vmin": 0} if is_gain else {"cmap": "twilight", "clim": (-180, 180)}
    bar = style.draw_map(ax, x, np.r_[-x[:0:-1], x], values, **scale)
    bar.set_label("gain" if is_gain else "phase (degrees)")
    labels = (_label(view, index, unit) for index in (first, second))
    style.label(ax, view.title("Order 2 frequency response"), *labels)


def _label(view: View, index: int, unit: Unit) -> str:
    name = f" of {input_name(view.system, index)}" if view.system.n_inputs > 1 else ""
    return f"frequency{name} ({unit.name})"
