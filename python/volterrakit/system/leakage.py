"""The spectrum of a complex signal, and how much of it leaks into the next channel."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from volterrakit.base.arguments import Floats, number, skips_missing
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.baseband import as_baseband, to_complex
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.signals.scan import scan_samples

SEGMENT, LONGEST_SEGMENT = 2048, 2**20
# The window spreads a tone over 4 frequencies each way, so a channel needs many more.
CHANNEL_BINS, LEAST_BINS = 256, 16


def aclr(y: Any, bandwidth: float, spacing: float | None = None, missing: str = "raise") -> float:
    """The adjacent channel leakage ratio: the stronger neighbour's power over the main channel's.

    It is in dB, and lower is better, which is the opposite sign to that of 3GPP.

    Channels are `bandwidth` wide, and are centred on 0 and on
    `±spacing`, which is the bandwidth by default. Both are in cycles per sample.

    Examples
    --------
    >>> turns = 2j * np.pi * np.arange(10_000)
    >>> round(aclr(np.exp(0.03 * turns) + 0.01 * np.exp(-0.2 * turns), bandwidth=0.2), 1)
    -40.0
    """
    bandwidth = number("bandwidth", bandwidth, 1e-9)
    spacing = bandwidth if spacing is None else number("spacing", spacing, bandwidth)
    if spacing + bandwidth / 2 > 0.5 + 1e-9:
        raise ValueError(
            f"The adjacent channels end at {spacing + bandwidth / 2:g} cycles per sample, past "
            "0.5. Divide frequencies by the sampling rate, or sample faster."
        )
    length = int(np.clip(CHANNEL_BINS / bandwidth, SEGMENT, LONGEST_SEGMENT))
    freqs, power = power_spectrum("y", y, length, skips_missing(missing))
    if bandwidth * len(freqs) < LEAST_BINS:
        raise ValueError(
            f"y is too short to resolve this bandwidth: it needs {LEAST_BINS / bandwidth:,.0f} "
            "samples without a break."
        )
    # A frequency on a channel's edge counts in part.
    main, *sides = (
        power @ np.clip((bandwidth / 2 - abs(freqs - centre)) * len(freqs) + 0.5, 0, 1)
        for centre in (0, -spacing, spacing)
    )
    if not main:
        raise ValueError("y has no power in the main channel.")
    return float(10 * np.log10(max(*sides, 1e-30 * main) / main))


def power_spectrum(
    name: str, y: Any, length: int = SEGMENT, skip_missing: bool = False
) -> tuple[Floats, Floats]:
    """Ascending frequencies and Welch's power density, from segments of at most `length`."""
    from scipy.signal.windows import blackmanharris

    samples = Samples(as_baseband(name, y))
    work = Work()
    segments = scan_samples(samples, skip_missing, work).segments(samples)
    if not len(segments):
        raise ValueError(f"{name} is NaN throughout.")
    window = blackmanharris(min(length, rows.lengths(segments).max()), sym=False)
    # A segment is known by its last row. This window is narrow, so they overlap by three quarters.
    hop = max(1, len(window) // 4)
    depth = len(window) - 1
    ends = np.concatenate([np.arange(start + depth, end, hop) for start, end in segments])
    job = partial(_summed_power, window)
    runs = rows.singles(ends)
    (power,) = samples.gather(job, [runs], work, "measuring", depth=depth, cost=20_000)
    density = power / len(ends) / (window @ window)
    return np.fft.fftshift(np.fft.fftfreq(len(window))), np.fft.fftshift(density)


def _summed_power(window: Floats, excerpt: Excerpt) -> Floats:
    starts = rows.indices(excerpt.runs) - len(window) + 1
    segments = sliding_window_view(to_complex(excerpt.x), len(window))[starts]
    return np.sum(abs(np.fft.fft(segments * window)) ** 2, axis=0)
