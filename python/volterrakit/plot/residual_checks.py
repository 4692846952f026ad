"""What a model's errors still have in common with its input, its output and their own past."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.signal import correlate

from volterrakit.base.arguments import Floats, integer
from volterrakit.plot import style
from volterrakit.plot.record import STRETCH, Record
from volterrakit.plot.style import Unit
from volterrakit.plot.view import input_name

N_DOTS = 3000
N_GROUPS = 20


def residuals(
    model: Any,
    x: Any,
    y: Any,
    *,
    rate: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    input: int = 0,
    output: int = 0,
    axes: Sequence[Axes] | None = None,
) -> Any:
    """Three checks of the errors, on an array of three axes. A long record is sampled.

    Against the prediction, a curved mean calls for a higher order. Correlation with the input or
    its square, outside the 95% bands, calls for a longer memory, more functions or less delay.
    Autocorrelation shows noise that is not white, which `kernel_std` allows for.

    Parameters
    ----------
    start, stop : int, optional
        The samples to check; those before are their history. By default, all past the warm-up.
    """
    record = Record.of(model, x, y, output, start, stop)
    index = record.view.check_input(input)
    filters = record.view.filters
    memory = max(0, filters.delays[index]) + 3 * filters.bases[index].reach // 2
    n_lags = max(2, min(max(memory, 20), (record.stop - record.start) // 4, STRETCH // 2))
    # The gaps between stretches keep any lag from reaching across them.
    gap = np.full((3, n_lags), np.nan)
    parts = []
    for stretch in record.stretches():
        inputs, recorded, predicted = record.read(*stretch)
        parts += [np.array([inputs[:, index], predicted, recorded - predicted]), gap]
    signal, predicted, errors = np.concatenate(parts, axis=1)
    known = np.isfinite(errors)
    n_known = integer("The number of samples with a value", int(known.sum()), 2)

    row = style.row_of_axes(axes, 3)
    unit = Unit.of_time(rate, n_lags)
    _against_prediction(row[0], predicted[known], errors[known])
    lags = np.arange(n_lags) * unit.factor
    name = input_name(record.view.system, index)
    own = _correlation(errors, errors, n_lags)
    square = (signal - np.nanmean(signal)) ** 2
    for values, words, colour in [(signal, "input", style.MODEL), (square, "square", style.ERROR)]:
        row[1].plot(lags, _correlation(errors, values, n_lags), color=colour, label=words)
        # Bartlett's variance for unrelated signals, which grows when both are coloured.
        overlap = 1 + 2 * float(own[1:] @ _correlation(values, values, n_lags)[1:])
        _band(row[1], np.sqrt(max(overlap, 0.1) / n_known), colour)
    style.legend(row[1], ncols=2)
    row[2].plot(lags[1:], own[1:], color=style.MODEL)
    _band(row[2], 1 / np.sqrt(n_known), style.MODEL)
    for ax, title in zip(
        row[1:], [f"Errors against past {name}", "Errors against their past"], strict=True
    ):
        style.zero_line(ax)
        style.label(ax, title, f"lag ({unit.name})", "correlation")
        unit.mark(ax.xaxis)
    return row


def _against_prediction(ax: Axes, predicted: Floats, errors: Floats) -> None:
    dots = slice(None, None, -(-len(errors) // N_DOTS))
    ax.plot(
        predicted[dots], errors[dots], ".", color=style.GUIDE, ms=2.5, alpha=0.5, rasterized=True
    )
    groups = np.array_split(np.argsort(predicted), np.clip(len(errors) // 25, 1, N_GROUPS))
    means = np.array([(predicted[group].mean(), errors[group].mean()) for group in groups])
    ax.plot(*means.T, ".-", color=style.MODEL, label="local mean")
    style.zero_line(ax)
    style.legend(ax)
    style.label(ax, "Errors against the prediction", "prediction", "error")


def _correlation(later: Floats, earlier: Floats, n_lags: int) -> Floats:
    """Of `later[t]` with `earlier[t - lag]`, from lag 0. Gaps count as the mean."""
    a, b = (np.nan_to_num(signal - np.nanmean(signal)) for signal in (later, earlier))
    sums = correlate(a, b, method="fft")[len(a) - 1 :][:n_lags]
    return sums / (np.linalg.norm(a) * np.linalg.norm(b) or 1)


def _band(ax: Axes, deviation: float, colour: str) -> None:
    ax.axhspan(-1.96 * deviation, 1.96 * deviation, color=colour, alpha=0.12, linewidth=0)
