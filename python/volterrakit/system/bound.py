"""A limit on how far a readout may depart from its linear part, outside the training range."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from volterrakit import _core
from volterrakit.base.arguments import Floats, number
from volterrakit.base.fields import Fields, array_field


@dataclass(frozen=True, eq=False)
class Bound:
    """The readout is held within `limit` of `linear @ [1, v]`, in inner units."""

    linear: Floats
    limit: float
    # For a readout that levels off: its range in training. Its linear part goes on rising past
    # that, and must not drag it along.
    range: tuple[float, float] | None = None

    def apply(self, readout: _core.Readout) -> _core.Readout:
        return readout.bounded(self.linear, self.limit, self.range or (-np.inf, np.inf))

    def to_fields(self) -> Fields:
        return {"linear": self.linear, "limit": self.limit, "range": self.range}

    @classmethod
    def from_fields(cls, fields: Fields, width: int) -> Self:
        ends = fields["range"] and (
            number("range", fields["range"][0]),
            number("range", fields["range"][1]),
        )
        return cls(
            array_field(fields, "linear", 1 + width), number("limit", fields["limit"], 0), ends
        )
