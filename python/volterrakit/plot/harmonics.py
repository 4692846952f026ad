"""Harmonic distortion, against frequency and against level."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from volterrakit.base.arguments import Floats, number
from volterrakit.plot import style
from volterrakit.plot.spectra import lowest_frequency
from volterrakit.plot.style import Unit
from volterrakit.plot.view import Array, View, input_name
from volterrakit.system.distortion import LOWEST, MAX_HARMONICS, total_distortion

N_FREQUENCIES, N_LEVELS = 80, 25
# In dB: how far the axis reaches below the highest distortion, and where rounding takes over.
SPAN, FLOOR = 80, -200


def distortion(
    model: Any,
    amplitude: float | None = None,
    *,
    frequency: float | None = None,
    rate: float | None = None,
    highest: float | None = None,
    input: int = 0,
    output: int = 0,
    axes: Sequence[Axes] | None = None,
) -> Any:
    """Two panels of THD and harmonics 2 to 5, in dB from the fundamental.

    The first is against frequency. The second is against amplitude, up to twice that of the first.
    One input is driven, and any others stay at their operating point. A harmonic is dotted where
    it lies above half the sampling rate, and so aliases.

    Parameters
    ----------
    amplitude : float, optional
        For the first panel. By default, that of a sinusoid as strong as the training input.
    frequency : float, optional
        For the second panel, in Hz with `rate`. By default, where the fundamental is strongest.
    highest : float, optional
        The last frequency. By default half the rate.
    """
    view = View.of(model, output)
    unit = Unit.of_frequency(rate)
    system = view.system
    index = view.check_input(input)
    top = style.in_cycles(highest, rate) or 0.5
    usual = np.sqrt(2) * system.input_std[index] or 1.0
    amplitude = usual if amplitude is None else number("amplitude", amplitude, 0)

    def spectra(freqs: Any, level: float) -> Array:
        driven = level * (np.arange(system.n_inputs) == index)
        return view.own(system.harmonics(freqs, driven, MAX_HARMONICS))

    freqs = np.geomspace(max(LOWEST, lowest_frequency(view, index, top)), top, N_FREQUENCIES)
    by_frequency = spectra(freqs, amplitude)
    strongest = freqs[np.nan_to_num(abs(by_frequency[:, 0])).argmax()]
    held = style.in_cycles(frequency, rate, "frequency") or strongest
    levels = amplitude * np.geomspace(0.02, 2, N_LEVELS)
    by_level = np.vstack([spectra(held, level) for level in levels])

    panels = style.row_of_axes(axes, 2)
    name = input_name(system, index)
    title = view.title("Distortion") + f", at amplitude {amplitude:.3g}"
    _draw(panels[0], freqs * unit.factor, freqs, by_frequency, title, f"frequency ({unit.name})")
    title = view.title("Distortion") + f", at {held * unit.factor:.3g} {unit.name}"
    _draw(panels[1], levels, np.full(N_LEVELS, held), by_level, title, f"amplitude of {name}")
    style.legend(panels[1], loc="upper left")
    return panels


def _draw(ax: Axes, x: Floats, freqs: Floats, spectra: Array, title: str, label: str) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = [total_distortion(spectra), *abs(spectra[:, 1:5] / spectra[:, :1]).T]
        total, *each = np.maximum(20 * np.log10(shares), FLOOR)
    ax.semilogx(x, total, color=style.RECORDING, linewidth=2.5, label="THD")
    for k, values in enumerate(each, 2):
        colour = f"C{k - 2}"
        in_band = np.where(k * freqs <= 0.5, values, np.nan)
        ax.semilogx(x, values, ":", color=colour, linewidth=1)
        ax.semilogx(x, in_band, color=colour, linewidth=1.2, label=f"harmonic {k}")
    peak = total[np.isfinite(total)].max(initial=FLOOR)
    ax.set_ylim(peak - SPAN, peak + 5)
    ax.grid(color=style.GUIDE, alpha=0.25)
    style.label(ax, title, label, "from the fundamental (dB)")
