"""The centred, scaled units that models compute in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.fields import Fields, column_field
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import ChannelMoments


@dataclass(frozen=True, eq=False)
class Units:
    """Models compute on `(signal - centre) / scale`, channel by channel."""

    centre: Floats
    scale: Floats

    @classmethod
    def unchanged(cls, n_channels: int) -> Self:
        return cls(np.zeros(n_channels), np.ones(n_channels))

    def pairs(self) -> list[tuple[float, float]]:
        return list(zip(self.centre.tolist(), self.scale.tolist(), strict=True))

    def of_channels(self, chosen: slice) -> Self:
        return type(self)(self.centre[chosen], self.scale[chosen])

    def to_fields(self) -> list[Fields]:
        return [{"centre": centre, "scale": scale} for centre, scale in self.pairs()]

    @classmethod
    def from_fields(cls, channels: list[Fields]) -> Self:
        return cls(column_field(channels, "centre"), column_field(channels, "scale", least=1e-300))


def standard_units(name: str, moments: ChannelMoments, centred: bool) -> Units:
    """Units in which each channel has unit power, and zero mean if it is `centred`."""
    centres, scales = [], []
    for mean, std, low, high in moments.channels:
        if moments.count and low != high and not 1e-150 < std < 1e150:
            raise ValueError(f"{name} is too large or too small to square in float64. Rescale it.")
        # The mean of a constant can be off by a rounding error, which would be fitted as a signal.
        level = low if low == high else mean
        centres.append(level if centred else 0.0)
        scales.append((std if centred else math.hypot(std, level)) or 1.0)
    return Units(np.array(centres), np.array(scales))


def inner_outputs(excerpt: Excerpt, units: Units) -> Floats:
    """The outputs at the excerpt's rows, in inner units."""
    return (rows.take(excerpt.y, excerpt.runs) - units.centre) / units.scale
