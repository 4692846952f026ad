"""What a reader finds in a file, and how arrays become channels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from volterrakit.base.files import UnreadableError

MAX_CHANNELS = 4096
MAX_UNPACKED_BYTES = 4 * 2**30

# "rate" alone is left out: in physiology it is as often a firing rate or a heart rate.
_RATE_NAMES = {"fs", "srate", "samplerate", "samplingrate"}


@dataclass
class Contents:
    """The channels of a file, the sampling rates it states, and why anything was left out."""

    channels: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    rates: set[float] = field(default_factory=set)

    def add_channel(self, name: str, samples: Any) -> None:
        if name in self.channels:
            raise UnreadableError(f"two channels would both be called {name!r}. Rename one of them")
        self.channels[name] = samples

    def add_array(self, name: str, array: np.ndarray) -> None:
        """Add a vector as one channel, and a matrix as several along its longer axis."""
        # Unlike squeeze, reshape keeps a memmap a memmap.
        array = array.reshape([length for length in array.shape if length != 1])
        if array.dtype.names:
            for part in array.dtype.names:
                self.add_array(f"{name}.{part}" if name else part, array[part])
        elif problem := _why_not_a_signal(array):
            self.skipped[name or "the array"] = problem
            if array.ndim == 0 and array.dtype.kind in "iuf":
                self._note_rate(name, float(array))
        elif array.ndim == 1:
            self.add_channel(name or "column1", array)
        else:
            signals = array if array.shape[0] < array.shape[1] else array.T
            for position, signal in enumerate(signals, start=1):
                self.add_channel(f"{name}_{position}" if name else f"column{position}", signal)

    def _note_rate(self, name: str, value: float) -> None:
        if name.rpartition(".")[2].replace("_", "").lower() in _RATE_NAMES and 0 < value < np.inf:
            self.rates.add(value)


def _why_not_a_signal(array: np.ndarray) -> str | None:
    if array.dtype.kind == "c":
        return "is complex; save its real and imaginary parts separately"
    if array.dtype.kind not in "biuf":
        return "does not hold numbers"
    if array.size == 0:
        return "is empty"
    if array.ndim == 0:
        return "is a single number"
    if array.ndim > 2:
        return f"has {array.ndim} dimensions; save it as a vector or a matrix"
    if array.ndim == 2 and min(array.shape) > MAX_CHANNELS:
        return f"has more channels than the limit of {MAX_CHANNELS:,}"
    return None


def check_size(n_bytes: int, limit: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse a file that would fill the memory, before it is unpacked."""
    if n_bytes > limit:
        raise UnreadableError(
            f"it holds {n_bytes / 2**30:,.1f} GiB, and the limit for this format is "
            f"{limit / 2**30:g} GiB. Save long recordings as .npy or .wav, which have no limit"
        )
