"""The last stage of a system: from its readout to what is observed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from volterrakit.base.arguments import Floats, number
from volterrakit.base.fields import Fields
from volterrakit.system.output import Row

Conversion = Callable[[Floats], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Threshold:
    """The readout is the log-odds of a spike, and a spike is predicted above `boundary`."""

    # The values of the output for silence and for a spike.
    classes: NDArray[Any]
    boundary: float

    def mean(self, log_odds: Floats) -> Floats:
        return expit(log_odds)

    def observed(self, y: Floats) -> Floats:
        """The output as 0 or 1, in the units of `mean`."""
        return np.where(np.isnan(y), np.nan, y == self.classes[1])

    def spikes(self, has_gaps: bool, log_odds: Floats) -> NDArray[Any]:
        spikes = np.where(log_odds > self.boundary, self.classes[1], self.classes[0])
        return np.where(np.isnan(log_odds), np.nan, spikes) if has_gaps else spikes

    def describe(self) -> list[Row]:
        words = f"probability {expit(self.boundary):.4g}, log-odds {self.boundary:.4g}"
        return [("threshold", words)]

    def to_fields(self) -> Fields:
        classes = {"classes": self.classes.tolist(), "class_type": self.classes.dtype.name}
        return classes | {"boundary": self.boundary}

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        dtype = np.dtype(fields["class_type"])
        if dtype.kind not in "biuf" or np.shape(fields["classes"]) != (2,):
            raise ValueError("classes must be two numbers")
        return cls(np.array(fields["classes"], dtype), number("boundary", fields["boundary"]))
