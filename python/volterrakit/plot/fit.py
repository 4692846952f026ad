"""How well a model predicts, and how that depends on its penalty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from volterrakit.base.arguments import Floats
from volterrakit.plot import style
from volterrakit.plot.record import Record
from volterrakit.plot.style import Unit
from volterrakit.plot.view import View
from volterrakit.system.links import Threshold
from volterrakit.system.polynomial_output import PolynomialOutput

# A longer record is drawn as the range of each of N_BINS stretches.
MAX_POINTS = 3000
N_BINS = 800
BLOCK = 2**20


def prediction(
    model: Any,
    x: Any,
    y: Any,
    *,
    rate: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    output: int = 0,
    name: str = "output",
    ax: Axes | None = None,
) -> Axes:
    """The recorded output, the prediction and their difference.

    A long record is read in blocks and drawn as envelopes, so no peak is lost. For a threshold,
    it shows the spikes and their predicted probability.

    Parameters
    ----------
    start, stop : int, optional
        The samples to draw; those before are their history. By default, all past the warm-up.
    name : str
        What to call the output.
    """
    record = Record.of(model, x, y, output, start, stop)
    length = record.stop - record.start
    unit = Unit.of_time(rate, record.stop)
    width = 1 if length <= MAX_POINTS else -(-length // N_BINS)
    blocks = record.blocks(width * max(1, BLOCK // width))
    ranges = [_ranges(np.array([y, y_hat, y - y_hat]), width) for _, y, y_hat in blocks]
    recorded, predicted, error = np.concatenate(ranges, axis=-1)
    times = (record.start + width * np.arange(recorded.shape[1]) + (width - 1) / 2) * unit.factor

    axes: Axes = style.one_axes(ax, style.WIDE)
    if isinstance(link := record.view.system.link, Threshold):
        spikes = times[recorded[1] > 0]
        axes.vlines(spikes, 1.04, 1.14, color=style.RECORDING, linewidth=0.6, label="spikes")
        _trace(axes, times, predicted, width, link.mean_name, style.MODEL, 1.0)
    else:
        _trace(axes, times, recorded, width, "recorded", "#b4b4b4", 2.6)
        _trace(axes, times, predicted, width, "predicted", style.MODEL, 1.0)
        base = _baseline(np.fmin.reduce(recorded[0]), np.fmax.reduce(recorded[1]))
        words = f"error {'+' if base > 0 else '−'} {abs(base):.10g}" if base else "error"
        _trace(axes, times, error + base, width, words, style.ERROR, 0.8)
    axes.margins(x=0)
    style.legend(axes, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    style.label(axes, "", f"time ({unit.name})", style.as_text(name))
    return axes


def _baseline(low: float, high: float) -> float:
    """Where to draw the error: at zero, unless that would squash a signal that is far from it."""
    span = high - low
    if not span > 0 or low - span < 0 < high + span:
        return 0.0
    return round(float(low - span / 4), 1 - int(np.floor(np.log10(span))))


def _ranges(signals: Floats, width: int) -> Floats:
    """`(n_signals, 2, n_bins)`: the least and the greatest of each bin, past its gaps."""
    edges = np.arange(0, signals.shape[1], width)
    return np.stack([end.reduceat(signals, edges, axis=1) for end in (np.fmin, np.fmax)], axis=1)


def _trace(
    ax: Axes, times: Floats, ranges: Floats, width: int, name: str, colour: str, weight: float
) -> None:
    if width == 1:
        ax.plot(times, ranges[0], color=colour, linewidth=weight, label=name)
    else:
        ax.fill_between(times, *ranges, color=colour, linewidth=weight / 2, alpha=0.85, label=name)


def penalty_curve(model: Any, *, output: int = 0, ax: Axes | None = None) -> Axes:
    """The estimated error at each strength of a `KernelPenalty`, and the strength chosen."""
    fit = View.of(model, output).fit
    if not isinstance(fit, PolynomialOutput) or fit.curve is None or fit.strength is None:
        raise ValueError("A penalty curve needs a KernelPenalty with strength 'gcv' or 'cv'.")
    curve, strength = fit.curve, fit.strength
    order = np.argsort(curve.strengths)
    axes: Axes = style.one_axes(ax)
    axes.semilogx(curve.strengths[order], curve.scores[order], color=style.MODEL)
    axes.axvline(strength, color=style.ERROR, linestyle="--", label=f"chosen: {strength:.3g}")
    style.legend(axes)
    style.label(axes, "Penalty curve", "strength λ", "estimated mean squared error")
    return axes
