"""The disturbance: what a system leaves of its output, as a process that can be forecast."""

from dataclasses import dataclass, replace
from typing import Self

from volterrakit.base.arguments import Fields, Floats, array_field, number


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Of one output's errors e: `e(n) + a1 e(n - 1) + … + ap e(n - p)` is white noise."""

    # [1, a1, ..., ap]
    whitener: Floats
    # The variance of that white noise, in the output's inner units.
    innovation: float

    def scaled(self, ratio: float) -> Self:
        """For errors with `ratio` times the variance."""
        return replace(self, innovation=float(ratio * self.innovation))

    def to_fields(self) -> Fields:
        return {"whitener": self.whitener, "innovation": self.innovation}

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        whitener = array_field(fields, "whitener", None)
        if not len(whitener) or whitener[0] != 1:
            raise ValueError("the whitener of its autoregression does not start with 1")
        return cls(whitener, number("innovation", fields["innovation"], 0))
