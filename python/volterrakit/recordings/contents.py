"""What a reader finds in a file, and how arrays become channels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.units import in_hertz

MAX_CHANNELS = 4096
MAX_UNPACKED_BYTES = 4 * 2**30

# "rate" alone is left out: in physiology it is as often a firing rate or a heart rate.
_RATE_NAMES = {"fs", "srate", "sfreq", "samplerate", "samplingrate", "samplingfrequency"}
NEEDS_EXTRA = "needs the formats extra. In volterrakit's source folder: pip install '.[formats]'"


class Heading(NamedTuple):
    """A column's name and unit. Those of one table or struct share a prefix and a suffix."""

    label: str
    unit: str = ""
    prefix: str = ""
    suffix: str = ""


class Timebase(NamedTuple):
    """When a channel was sampled. `start` is in seconds, from 1970 if it is on a calendar."""

    rate: float | None
    start: Fraction = Fraction(0)
    calendar: str = ""
    # On a calendar: each row's time after `start`, or NaN.
    seconds: np.ndarray = np.empty(0)


@dataclass
class Contents:
    """The channels of a file, the sampling rates it states, and why anything was left out."""

    channels: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    rates: set[float] = field(default_factory=set)
    # Columns that may hold dates or times: arrays of them, or text with a cell on each line.
    stamps: dict[str, Any] = field(default_factory=dict)
    headings: dict[str, Heading] = field(default_factory=dict)
    # The rows of NaN that stand between blocks.
    breaks: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # Why the rows cannot be trusted unless a time column bears them out.
    doubt: str = ""
    # Why the rows are not the same moments in every channel.
    conflict: str = ""
    timebases: dict[str, Timebase] = field(default_factory=dict)
    # MATLAB has its own way to count days.
    is_matlab: bool = False

    def add_channel(self, name: str, samples: Any, heading: Heading | None = None) -> None:
        if name in self.channels:
            raise UnreadableError(f"two channels would both be called {name!r}. Rename one of them")
        self.channels[name] = samples
        self.headings[name] = heading or _heading(name)

    def add_text(self, name: str, stamps: Any, heading: Heading) -> None:
        self.skipped[name] = "holds text, dates or times"
        self.stamps[name] = stamps
        self.headings[name] = heading

    def add_table(self, prefix: str, table: "Contents") -> None:
        """Add a table's columns, each with `prefix` before its name."""
        for name, heading in table.headings.items():
            add = self.add_channel if name in table.channels else self.add_text
            values = table.channels.get(name, table.stamps.get(name))
            add(prefix + name, values, heading._replace(prefix=prefix))
        self.skipped |= {prefix + name: why for name, why in table.skipped.items()}
        self.rates |= table.rates
        self.doubt = self.doubt or table.doubt
        self.conflict = self.conflict or table.conflict

    def add_array(self, name: str, array: np.ndarray, trial_axis: int = 0, unit: str = "") -> None:
        """Add a vector as one channel, and a matrix as several along its longer axis.

        An array of three dimensions is a stack of such matrices, one for each trial.
        """
        if array.ndim != 3 or array.shape[trial_axis] in (1, max(array.shape)):
            # Unlike squeeze, reshape keeps a memmap a memmap.
            array = array.reshape([length for length in array.shape if length != 1])
        if array.dtype.names:
            for part in array.dtype.names:
                self.add_array(f"{name}.{part}" if name else part, array[part], trial_axis)
        elif array.dtype.kind in "mM" and array.ndim == 1:
            self.add_text(name, np.array(array), _heading(name))
        elif problem := _why_not_a_signal(array, trial_axis):
            self.skipped[name or "the array"] = problem
            if array.ndim == 0:
                self.note_rate(name, array, unit)
        elif array.ndim == 1:
            name = name or "column1"
            self.add_channel(name, array, _heading(name)._replace(unit=unit))
        elif array.ndim == 3:
            check_size(8 * array.size)
            trials = np.moveaxis(array, trial_axis, 0)
            is_upright = trials.shape[1] > trials.shape[2]
            self.add_array(name, join_blocks(trials if is_upright else trials.swapaxes(1, 2)))
        else:
            signals = array if array.shape[0] < array.shape[1] else array.T
            for position, signal in enumerate(signals, start=1):
                self.add_channel(f"{name}_{position}" if name else f"column{position}", signal)

    def note_rate(self, name: str, value: Any, unit: str = "") -> None:
        """Keep `value` if it is a positive number that is named as a sampling rate."""
        value = np.squeeze(value)
        is_number = value.ndim == 0 and value.dtype.kind in "iuf"
        if is_rate_name(name) and is_number:
            self.rates |= in_hertz(float(value), unit)


def is_rate_name(name: str) -> bool:
    return re.sub(r".*\.|_\d+$|[_ ]|hz$", "", name.lower()) in _RATE_NAMES


def _heading(name: str) -> Heading:
    """In "run.t_2", the struct is "run" and the element is the second."""
    prefix, dot, leaf = name.rpartition(".")
    label = re.sub(r"(?:_\d+)+$", "", leaf)
    return Heading(label, "", prefix + dot, leaf[len(label) :])


def exceeds_floats(values: np.ndarray) -> bool:
    """Whether they are integers whose last digits a float would lose, as Unix nanoseconds are."""
    return values.dtype.kind in "iu" and int(values.max(initial=0)) > 2**53


def join_blocks(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """One record, with a row of NaN between the blocks."""
    parts = [part for block in blocks for part in (block, np.full((1, *block.shape[1:]), np.nan))]
    return np.concatenate(parts[:-1])


def _why_not_a_signal(array: np.ndarray, trial_axis: int) -> str | None:
    if array.dtype.kind not in "biufc":
        return "does not hold numbers"
    if array.size == 0:
        return "is empty"
    if array.ndim == 0:
        return "is a single number"
    if array.ndim > 3:
        return f"has {array.ndim} dimensions, and trials, samples and channels make three"
    *_, second, longest = sorted([0, *array.shape])
    if array.ndim == 3 and longest in (second, array.shape[trial_axis]):
        return (
            f"has the shape {array.shape}, which does not show its time axis. Save it with trials "
            f"along the {'last' if trial_axis else 'first'} axis and time along the longest"
        )
    if array.ndim == 2 and second > MAX_CHANNELS:
        return f"has more channels than the limit of {MAX_CHANNELS:,}"
    return None


def check_size(n_bytes: int, limit: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse a file that would fill the memory, before it is unpacked."""
    if n_bytes > limit:
        raise UnreadableError(
            f"it holds {n_bytes / 2**30:,.1f} GiB, and the limit for this format is "
            f"{limit / 2**30:g} GiB. Save long recordings as .npy or .wav, which have no limit"
        )
