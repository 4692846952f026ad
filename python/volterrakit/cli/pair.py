"""The inputs and the outputs that a command names, from one file or two."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from volterrakit.base.warn import warn
from volterrakit.cli.channels import Channels, check_lengths
from volterrakit.cli.choices import Source
from volterrakit.recordings.reading import Recording, read_recording
from volterrakit.system.summary import Row

# Two files may differ in length by this share. More suggests two rates, or two recordings.
MOST_TRIMMED = 0.05


@dataclass(frozen=True)
class Pair:
    source: Source
    x: Channels
    y: Channels
    rate: float | None

    @classmethod
    def read(cls, source: Source) -> Self:
        """Refuses channels that cannot be fitted or scored."""
        first = second = read_recording(source.file, source.rate, source.time_column)
        if source.output_file:
            second = read_recording(source.output_file, source.rate, source.time_column)
        rate = _common_rate(first, second)
        x, y = Channels.choose(first, source.inputs), Channels.choose(second, source.outputs)
        if source.output_file:
            shared = set(x.columns) & set(y.columns)
            x = _by_file(x, source.file, first, shared)
            y = _by_file(y, source.output_file, second, shared)
            x, y = _trimmed(x, y)
        elif both := [name for name in y.columns if name in x.columns]:
            raise ValueError(f"The channel {both[0]!r} is both an input and the output.")
        check_lengths(x.columns[0], len(x), y.columns[0], len(y))
        start, stop = source.samples
        if max(start + 2, stop or 0) > len(x):
            raise ValueError(
                f"The file has only {len(x):,} sample(s)."
                + " Change --samples." * any(source.samples)
            )
        x, y = x.window(start, stop), y.window(start, stop)
        for channels in x, y:
            channels.check_values(source.skip_missing)
        return cls(source, x, y, rate)

    @property
    def is_complex(self) -> bool:
        return "c" in (self.x.dtype.kind, self.y.dtype.kind)

    def describe(self) -> list[Row]:
        source, rows = self.source, self.x.rows
        count = f"{len(rows):,}" + f", from {rows.start:,}" * (rows.start > 0)
        return [
            ("file", source.file.name),
            *([("output file", source.output_file.name)] if source.output_file else []),
            ("output", ", ".join(self.y.columns)),
            ("samples", count + (f" at {self.rate:,.10g} Hz" if self.rate else "")),
        ]


def _common_rate(first: Recording, second: Recording) -> float | None:
    if first.rate and second.rate and abs(first.rate / second.rate - 1) > 1e-3:
        raise ValueError(
            f"The input is sampled at {first.rate:,.10g} Hz, but the output at "
            f"{second.rate:,.10g} Hz. Resample one of them."
        )
    return first.rate or second.rate


def _by_file(channels: Channels, file: Path, recording: Recording, shared: set[str]) -> Channels:
    """Names that are only a position, or that both files use, give way to the file's."""

    def named(name: str) -> str:
        if name not in shared and not re.fullmatch(r"(channel|column)\d+", name):
            return name
        return file.name if len(recording) == 1 else f"{file.name} {name}"

    return replace(channels, columns=tuple(map(named, channels.columns)))


def _trimmed(x: Channels, y: Channels) -> tuple[Channels, Channels]:
    shorter, longer = sorted([x, y], key=len)
    if not 0 < (excess := len(longer) - len(shorter)) <= MOST_TRIMMED * len(longer):
        return x, y
    warn(
        f"{longer.columns[0]!r} is {excess:,} sample(s) longer than {shorter.columns[0]!r}, so its "
        "end is left out."
    )
    return x.window(0, len(shorter)), y.window(0, len(shorter))
