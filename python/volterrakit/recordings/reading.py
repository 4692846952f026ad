"""Read a recording from a file as named channels."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from volterrakit.base.files import UnreadableError
from volterrakit.recordings import binary
from volterrakit.recordings.audio import read_audio
from volterrakit.recordings.contents import Contents, Timebase
from volterrakit.recordings.matlab import read_matlab
from volterrakit.recordings.text import read_text
from volterrakit.recordings.timing import settle_timing
from volterrakit.recordings.xlsx import read_xlsx

# Loggers give text any suffix they like, so text is what remains.
READERS: dict[str, Callable[[Path], Contents]] = {
    **dict.fromkeys([".wav", ".flac", ".aif", ".aifc", ".aiff"], read_audio),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], binary.read_hdf5),
    **dict.fromkeys([".xlsx", ".xlsm"], read_xlsx),
    **dict.fromkeys([".edf", ".bdf"], binary.read_edf),
    ".mat": read_matlab,
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".parquet": binary.read_parquet,
    ".tdms": binary.read_tdms,
}


class Recording(Mapping[str, Any]):
    """A read-only mapping from channel name to 1-D array, in the file's order.

    Attributes
    ----------
    rate : float or None
        The sampling rate in Hz, where the file gives one.
    skipped : dict
        The reason for each column, variable or sheet that is not a channel.
    """

    def __init__(
        self,
        channels: Mapping[str, Any],
        rate: float | None = None,
        skipped: Mapping[str, str] | None = None,
    ) -> None:
        self._channels = dict(channels)
        self.rate = rate
        self.skipped = dict(skipped or {})

    def __getitem__(self, name: str) -> Any:
        if name not in self._channels:
            raise KeyError(self._explain_missing(name))
        return self._channels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)

    def __repr__(self) -> str:
        parts = [f"{name!r}: {len(samples):,} samples" for name, samples in self.items()]
        if self.rate is not None:
            parts.append(f"rate={self.rate:.10g} Hz")
        if self.skipped:
            parts.append(f"skipped={list(self.skipped)}")
        return f"Recording({', '.join(parts)})"

    def channel(self, key: str | int) -> Any:
        """Return a channel by its name, in any letter case, or by its position, counted from 1.

        An exact name comes first, even one made of digits.
        """
        if isinstance(key, str) and key in self._channels:
            return self._channels[key]
        wanted = str(key).strip().casefold()
        names = list(self)
        matches = [name for name in names if name.casefold() == wanted and isinstance(key, str)]
        if len(matches) > 1:
            raise ValueError(f"{key!r} could be any of {matches}. {self._list_channels()}")
        if matches:
            return self[matches[0]]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return self[names[int(wanted) - 1]]
        raise ValueError(self._explain_missing(key))

    def _explain_missing(self, key: object) -> str:
        for name, reason in self.skipped.items():
            if name.casefold() == str(key).casefold():
                return f"{name!r} is not a channel: it {reason}. {self._list_channels()}"
        return f"There is no channel {key!r}. {self._list_channels()}"

    def _list_channels(self) -> str:
        listed = ", ".join(f"{position}: {name!r}" for position, name in enumerate(self, start=1))
        return f"The channels are {listed}."


def read_recording(
    path: str | os.PathLike[str], rate: float | None = None, time: str | None = "auto"
) -> Recording:
    """Read the channels of a text, xlsx, MATLAB, NumPy, HDF5, audio, EDF, Parquet or TDMS file.

    Empty cells and dropped rows become NaN, and one NaN joins the blocks or trials of a file.
    Integer audio is scaled to ±1. The samples of an npy file, and of a long audio file, stay on
    disk until they are used.

    Parameters
    ----------
    path : str or path
        Its suffix chooses the format.
    rate : float, optional
        The sampling rate in Hz. A file with a time column is resampled to it.
    time : str or None
        The column that gives the rate and puts the samples on an even grid. "auto" takes one that
        is named as a time and runs one way. None takes the rows as they are.

    Raises
    ------
    ValueError
        If the file is damaged, holds no channel, can be read in more than one way, or has a
        variable time step and no `rate` is given.
    OSError
        If the file does not exist or may not be opened.

    Examples
    --------
    >>> np.savez("pump.npz", Voltage=[1.0, 2.0], level=[0.5, 0.7])
    >>> read_recording("pump.npz").channel("voltage").tolist()
    [1.0, 2.0]
    """
    return read_with_timebases(path, rate, time)[0]


def read_with_timebases(
    path: str | os.PathLike[str], rate: float | None, time: str | None, is_output: bool = False
) -> tuple[Recording, dict[str, Timebase]]:
    """Also says when each channel was sampled, so that channels can be paired by time."""
    is_positive = isinstance(rate, Real) and not isinstance(rate, bool) and 0 < rate < math.inf
    if rate is not None and not is_positive:
        raise ValueError(f"rate must be a positive number of Hz, or None, not {rate!r}.")
    if not isinstance(time, str | None):
        raise TypeError(f'time must be the name of a column, "auto" or None, not {time!r}.')
    path = Path(path).expanduser()
    n_bytes = path.stat().st_size
    try:
        if not path.is_file():
            raise UnreadableError("it is not a regular file")
        if n_bytes == 0:
            raise UnreadableError("the file is empty")
        contents = READERS.get(path.suffix.lower(), read_text)(path)
        if not contents.channels:
            reasons = "".join(f". {name!r} {why}" for name, why in contents.skipped.items())
            raise UnreadableError(f"it holds no channel{reasons}")
        rate = settle_timing(contents, float(rate) if rate else None, time, is_output)
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        # Each library has its own errors for a damaged file, from IndexError to zlib.error.
        cause = str(error).rstrip(".")
        if not isinstance(error, UnreadableError):
            kind = path.suffix or "text"
            cause = f"it is not a whole {kind} file of a kind that can be read ({cause})"
        raise ValueError(f"Cannot read {path}: {cause}.") from error
    return Recording(contents.channels, rate, contents.skipped), contents.timebases
