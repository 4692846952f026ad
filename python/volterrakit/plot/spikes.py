"""Models of spikes and counts against what was recorded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d
from scipy.stats import kstwo

from volterrakit.base.arguments import Floats, integer, number
from volterrakit.estimators.spiking import SpikingModel
from volterrakit.plot import style
from volterrakit.plot.record import Record
from volterrakit.plot.style import Unit
from volterrakit.system.links import Threshold
from volterrakit.system.real import system_of

# A raster shows this many bins unless it is told otherwise, and no more marks than this.
RASTER_BINS, MAX_MARKS = 1000, 10**7
# Trials that are drawn, and trials that the rate is averaged over.
MAX_TRIALS, RATE_TRIALS = 200, 200
# The intervals are checked in this many bins, and drawn at this many points.
CHECKED_BINS, N_POINTS = 2**22, 500


def raster(
    model: Any,
    x: Any,
    y: Any,
    *,
    rate: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    n_trials: int = 20,
    smoothing: float = 3.0,
    random_state: Any = 0,
    axes: Sequence[Axes] | None = None,
) -> Any:
    """The recorded spikes over simulated trials, and below them both firing rates: two axes.

    Parameters
    ----------
    start, stop : int, optional
        The bins to draw. By default, the first 1,000 past the warm-up.
    smoothing : float
        The standard deviation, in bins, of the Gaussian that both rates are smoothed with.
    """
    if not isinstance(model, SpikingModel):
        raise _no_spikes(model)
    n_trials = integer("n_trials", n_trials, 1, MAX_TRIALS)
    smoothing = number("smoothing", smoothing, 0.01, 1e4)
    record = Record.of(model, x, y, 0, start, stop)
    system, first = record.view.system, record.start
    last = record.stop if stop is not None else min(record.stop, first + RASTER_BINS)
    if (last - first) * MAX_TRIALS > MAX_MARKS:
        raise ValueError(
            f"A raster shows at most {MAX_MARKS // MAX_TRIALS:,} bins. Set start and stop."
        )
    lead = min(first, system.memory)
    inputs = record.x[first - lead : last + system.lookahead]
    assert system.link is not None
    drawn = model.simulate(inputs, RATE_TRIALS, random_state)[:, lead : lead + last - first]
    trials, recorded = (
        np.nan_to_num(each) for each in (system.link.observed(drawn), record.read(first, last)[1])
    )

    unit = Unit.of_time(rate, last)
    times = np.arange(first, last) * unit.factor
    top, bottom = style.grid_of_axes(axes, (2, 1), (9.0, 4.6), sharex=True, height_ratios=[3, 2])[
        :, 0
    ]
    marks = [times[own > 0] for own in trials[:n_trials]]
    top.eventplot(
        marks,
        lineoffsets=np.arange(1, n_trials + 1),
        linelengths=0.8,
        color=style.MODEL,
        linewidth=0.9,
    )
    height = max(1.0, n_trials / 10)
    top.eventplot(
        times[recorded > 0],
        lineoffsets=n_trials + 1 + height / 2,
        linelengths=height,
        color=style.RECORDING,
        linewidth=1.1,
    )
    top.set_yticks([(1 + n_trials) / 2, n_trials + 1 + height / 2], ["simulated", "recorded"])
    top.set_ylim(0, n_trials + 1.5 + height)
    top.tick_params(axis="y", length=0)
    style.label(top, "", "", "")
    shown = [
        (recorded, "recorded", "#a0a0a0", 2.2),
        (trials.mean(axis=0), "simulated", style.MODEL, 1.2),
    ]
    for counts, name, colour, width in shown:
        smooth = gaussian_filter1d(counts * (rate or 1.0), smoothing)
        bottom.plot(times, smooth, color=colour, linewidth=width, label=name)
    bottom.set_xlim(times[0], times[-1])
    style.legend(bottom, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    style.label(bottom, "", f"time ({unit.name})", "spikes per " + ("second" if rate else "bin"))
    return np.array([top, bottom])


def time_rescaling(
    model: Any,
    x: Any,
    y: Any,
    *,
    start: int | None = None,
    stop: int | None = None,
    random_state: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """The intervals between spikes, in a time that runs at the model's rate, against their theory.

    A model that holds the neuron gives a curve within the 95% band of the Kolmogorov–Smirnov test.
    Each spike is placed at random within its bin, so that wide bins do not bend the curve. It
    checks up to four million bins.
    """
    system = _spiking_system(model)
    record = Record.of(model, x, y, 0, start, stop)
    _, counts, means = record.read(record.start, min(record.stop, record.start + CHECKED_BINS))
    known = np.isfinite(counts + means)
    rng = np.random.default_rng(random_state)
    intervals = rescaled_intervals(
        counts[known], means[known], isinstance(system.link, Threshold), rng
    )
    if (n := len(intervals)) < 2:
        raise ValueError("These samples hold too few spikes to check their intervals.")
    found = np.sort(-np.expm1(-intervals))
    expected = (np.arange(n) + 0.5) / n
    distance = abs(found - expected).max() + 0.5 / n
    band = kstwo.ppf(0.95, n)
    shown = np.unique(np.linspace(0, n - 1, N_POINTS).astype(int))
    axes: Axes = style.one_axes(ax, (3.9, 3.9))
    ends = np.array([0, 1])
    axes.fill_between(
        ends, ends - band, ends + band, color=style.GUIDE, alpha=0.3, linewidth=0, label="95% band"
    )
    axes.plot(expected[shown], found[shown], color=style.MODEL, label=f"{n:,} intervals")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    style.legend(axes, loc="upper left")
    title = f"Time rescaling\nlargest gap {distance:.3f}, band {band:.3f}"
    style.label(axes, title, "expected quantile", "rescaled interval's quantile")
    return axes


def rescaled_intervals(
    counts: Floats, means: Floats, is_binary: bool, rng: np.random.Generator
) -> Floats:
    """Under the model these are independent and exponential, with a mean of 1."""
    bins = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
    shares = rng.random(len(bins))
    if not is_binary:
        return np.diff(np.sort(np.cumsum(means)[bins] - shares * means[bins]))
    # A bin with the chance p holds the rate -ln(1 - p), and ends at its first spike.
    chances = np.minimum(means, 1 - 1e-15)
    chances[bins] *= shares
    return np.diff(np.cumsum(-np.log1p(-chances))[bins])


def spike_history(model: Any, *, rate: float | None = None, ax: Axes | None = None) -> Axes:
    """What a spike adds to the model's output at each later lag, with a 95% band if it has one."""
    system = _spiking_system(model)
    if system.history is None:
        raise ValueError("This model has no spike history. Fit it with spike_history=.")
    kernel, std = system.history.kernel, system.history.kernel_std
    unit = Unit.of_time(rate, len(kernel))
    axes = style.one_axes(ax)
    style.draw_curve(axes, unit.factor * np.arange(1, len(kernel) + 1), kernel, std)
    readout = "log-odds" if isinstance(system.link, Threshold) else "log of the rate"
    style.label(
        axes, "Spike history", f"time since a spike ({unit.name})", f"change in the {readout}"
    )
    unit.mark(axes.xaxis)
    return axes


def _spiking_system(model: Any) -> Any:
    if (system := system_of(model)).link is None:
        raise _no_spikes(model)
    return system


def _no_spikes(model: Any) -> TypeError:
    name = type(model).__name__
    return TypeError(f"Only a ThresholdClassifier or a CountRegressor has spikes, not a {name}.")
