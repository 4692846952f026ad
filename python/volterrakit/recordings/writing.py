"""Write channels to a file, block by block."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from volterrakit.base.files import replacing
from volterrakit.recordings.cells import is_value
from volterrakit.recordings.clocks import names_a_time

# Past this, a wav header cannot count the bytes, and RF64 takes over.
_MAX_WAV_BYTES = 2**32 - 2**16
# How far rounding to whole hertz may move a rate, as a share of it: less than a clock's own error.
_RATE_ERROR = 1e-4


def write_csv(file: BinaryIO, names: Sequence[str], blocks: Iterable[Sequence[np.ndarray]]) -> None:
    """Write blocks of columns with every digit. A complex column becomes two, I and Q."""
    for index, columns in enumerate(blocks):
        pairs = [pair for named in zip(names, columns, strict=True) for pair in _as_real(*named)]
        if index == 0:
            heading = io.StringIO()
            csv.writer(heading, lineterminator="\n").writerow(_as_text(name) for name, _ in pairs)
            file.write(heading.getvalue().encode(errors="replace"))
        values = np.column_stack([values for _, values in pairs]).astype(float)
        # %r gives the shortest digits that read back as the same float.
        row = ",".join(["%r"] * len(pairs)) + "\n"
        file.write((row * len(values) % tuple(values.ravel().tolist())).encode())
    file.flush()


def write_npy(path: Path, samples: np.ndarray, block: int) -> None:
    """Write an array, which may be on disk, `block` rows at a time."""
    with replacing(path) as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(samples))
        for start in range(0, len(samples), block):
            file.write(samples[start : start + block].tobytes())


def wav_rate(rate: float | None) -> int:
    """The rate as a wav header holds it."""
    if rate is None:
        raise ValueError(
            "A wav file needs a sampling rate, and the input has none. "
            "Give one with --rate, or write .csv or .npy."
        )
    if not (rate < 2**31 and abs(round(rate) - rate) < _RATE_ERROR * rate):
        raise ValueError(
            f"A wav file holds whole rates below {2**31:,} Hz, and the input's is {rate:,.10g} Hz. "
            "Write .csv or .npy."
        )
    return round(rate)


def write_wav(path: Path, samples: np.ndarray, block: int, rate: int) -> None:
    """Write 32-bit floats, unscaled and unclipped. A complex column becomes two channels."""
    import soundfile

    n_channels = samples[0].size * (2 if np.iscomplexobj(samples) else 1)
    container = "WAV" if 4 * n_channels * len(samples) < _MAX_WAV_BYTES else "RF64"
    with replacing(path) as file:
        # Given a descriptor, libsndfile reports a failed write. Through a file object, it cannot.
        options = {"subtype": "FLOAT", "format": container, "closefd": False}
        try:
            with soundfile.SoundFile(file.fileno(), "w", rate, n_channels, **options) as wav:
                for start in range(0, len(samples), block):
                    wav.write(samples[start : start + block].view(float).reshape(-1, n_channels))
        except soundfile.LibsndfileError as error:
            raise OSError(f"Cannot write {os.fspath(path)}: {error.error_string}") from error


def _as_real(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if np.iscomplexobj(values):
        return [(f"{name} I", values.real), (f"{name} Q", values.imag)]
    return [(name, values)]


def _as_text(name: str) -> str:
    """A heading that no spreadsheet runs as a formula, and no reader takes for a sample or time."""
    words = "".join(c if c.isprintable() and c not in ";|" else " " for c in name).strip()
    is_plain = words[:1].isalpha() and not is_value(words) and not names_a_time(words)
    return words if is_plain else f"input {words}"
