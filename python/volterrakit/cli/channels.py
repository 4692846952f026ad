"""Choosing channels from a file, and seeing them as one array without loading them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.files import check_writable
from volterrakit.recordings.reading import Recording

BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Two real channels as one complex channel."""

    real: Any
    imaginary: Any
    dtype = np.dtype(np.complex128)

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, key: slice) -> Any:
        return self.real[key] + 1j * self.imaginary[key]


@dataclass(frozen=True, eq=False)
class Channels:
    """Some rows of equally long channels, side by side. Only the slices asked for are read."""

    signals: tuple[Any, ...]
    columns: tuple[str, ...]
    rows: range

    @classmethod
    def choose(cls, recording: Recording, keys: Sequence[str]) -> Self:
        names, signals = zip(*(_named(recording, key) for key in keys), strict=True)
        for name, signal in zip(names, signals, strict=True):
            if names.count(name) > 1:
                raise ValueError(f"The channel {name!r} is chosen twice.")
            check_lengths(names[0], len(signals[0]), name, len(signal))
        return cls(signals, names, range(len(signals[0])))

    @property
    def dtype(self) -> np.dtype[Any]:
        is_complex = any(signal.dtype.kind == "c" for signal in self.signals)
        return np.dtype(np.complex128 if is_complex else np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), len(self.signals)) if len(self.signals) > 1 else (len(self),)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: slice) -> Floats:
        rows = self.rows[key]
        parts = [
            np.asarray(s[rows.start : rows.stop : rows.step], self.dtype) for s in self.signals
        ]
        return np.column_stack(parts) if len(parts) > 1 else parts[0]

    def window(self, start: int | None, stop: int | None) -> Self:
        return replace(self, rows=self.rows[start:stop])

    def blocks(self) -> Iterator[tuple[int, Floats]]:
        """Each block's first row, and its `(n, n_channels)` values."""
        for start in range(0, len(self), BLOCK):
            yield start, self[start : start + BLOCK].reshape(-1, len(self.signals))

    def check_values(self, skip_missing: bool) -> None:
        """Refuses infinity, and gaps unless they are skipped. Samples count from 1."""
        for start, block in self.blocks():
            for row, column in np.argwhere(
                np.isinf(block) if skip_missing else ~np.isfinite(block)
            ):
                name = self.columns[column]
                sample = self.rows[start + row] + 1
                if np.isinf(block[row, column]):
                    raise ValueError(f"{name!r} is infinite at sample {sample:,}. Correct that.")
                raise ValueError(
                    f"{name!r} has no value at sample {sample:,}. Fill it in, or pass "
                    "--skip-missing to treat it as a gap."
                )

    def check_varies(self, where: str) -> None:
        low = high = np.full(len(self.signals), np.nan)
        for _, values in self.blocks():
            block = values.real + values.imag
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
            if np.all(high > low):
                return
        raise ValueError(f"{self.columns[np.argmin(high > low)]!r} does not vary {where}.")


def _named(recording: Recording, key: str) -> tuple[str, Any]:
    """A channel with its name in the file. "I,Q" joins two, unless a channel has that name."""
    is_pair = key.count(",") == 1 and key.casefold() not in map(str.casefold, recording)
    signals = (
        [recording.channel(part.strip()) for part in key.split(",")]
        if is_pair
        else [recording.channel(key)]
    )
    name_of = {id(signal): name for name, signal in recording.items()}
    names = [name_of[id(signal)] for signal in signals]
    check_lengths(names[0], len(signals[0]), names[-1], len(signals[-1]))
    return ",".join(names), Quadrature(*signals) if is_pair else signals[0]


def check_lengths(first: str, n_first: int, second: str, n_second: int) -> None:
    if n_first != n_second:
        raise ValueError(
            f"{first!r} has {n_first:,} samples, but {second!r} has {n_second:,}. They must be "
            "equally long, and start at the same moment."
        )


def check_order(option: str, names: Sequence[str], known: Sequence[str] | None, count: int) -> None:
    """Another file may name its channels otherwise, but the model's own names must not move."""
    known = known or ()
    listed = f": {', '.join(map(repr, known))}" if known else ""
    if len(names) != count:
        raise ValueError(
            f"{option} names {len(names)} channel(s), but the model has {count}{listed}."
        )
    if any(name in known and known.index(name) != i for i, name in enumerate(names)):
        raise ValueError(f"Give {option} in the model's order{listed}.")


def check_destinations(written: dict[str, Path | None], read: Sequence[Path | None]) -> None:
    """Refuses, by its option, a file that cannot be written or that the command also uses."""
    taken = {path.expanduser().resolve(): "is read by this command" for path in read if path}
    for option, path in written.items():
        if path is None:
            continue
        target = check_writable(path)
        for other, use in taken.items():
            if target == other or (target.exists() and other.exists() and target.samefile(other)):
                raise ValueError(f"{option} names {path}, which {use}. Choose another name.")
        taken[target] = f"{option} names too"
