"""The stage that adds an output's own past to its readout, which is how a neuron is refractory."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from volterrakit import _core
from volterrakit.base.arguments import Floats, number
from volterrakit.base.fields import Fields, array_field
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.operations import Value
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout


@dataclass(frozen=True, eq=False)
class SpikeHistory:
    """`weights` times the filtered spikes, from lag 1. Before a record there were none."""

    # Its units take the output to a number of spikes.
    filters: InputFilters
    weights: Floats
    # The weights have the covariance `RᵀR`, with R this. Networks have none.
    root: Floats | None = None
    # The most that it added to the readout of any training row.
    limit: float = 0.0

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.filters, self.weights, self.root, self.limit)

    @cached_property
    def predictor(self) -> _core.Predictor:
        width = self.filters.width
        readout = Polynomial(TermLayout((width,), ((width,),)), np.r_[0, self.weights])
        return _core.Predictor(self.filters.compiled, [(readout.compile(), 0.0, 1.0)])

    @property
    def kernel(self) -> Floats:
        """What one spike adds. Index i is lag `i + 1`."""
        return self.weights @ self.filters.bases[0].impulse_responses()

    @property
    def kernel_std(self) -> Floats | None:
        if self.root is None:
            return None
        return np.linalg.norm(self.root @ self.filters.bases[0].impulse_responses(), axis=0)

    def spikes(self, x: Floats, recorded: Floats) -> Floats:
        """A missing output counts as silence. A gap in x ends the record, and so its history."""
        known = np.where(np.isnan(recorded), self.filters.rest, recorded)
        known[np.isnan(x).any(axis=1)] = np.nan
        return known

    def columns(self, excerpt: Excerpt) -> Floats:
        """The filtered spikes at the excerpt's used rows."""
        assert excerpt.recorded is not None
        return self.filters.collect(replace(excerpt, x=self.spikes(excerpt.x, excerpt.recorded)))

    def at(self, excerpt: Excerpt) -> Floats:
        """What it adds at every row of the excerpt, `(n, 1)`."""
        assert excerpt.recorded is not None
        added = np.empty((len(excerpt.x), 1))
        self.predictor.predict(self.spikes(excerpt.x, excerpt.recorded), added, excerpt.threads)
        return added

    def emit(self, count: Value, latency: int) -> Value:
        """From the number of spikes in the bin before."""
        filters = InputFilters(self.filters.bases, (latency,), Units.unchanged(1), np.zeros(1))
        return self.weights @ filters.emit(count, "spikes")

    def to_fields(self) -> Fields:
        own = {"weights": self.weights, "root": self.root, "limit": self.limit}
        return {"filters": self.filters.to_fields()[0]} | own

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        filters = InputFilters.from_fields([fields["filters"]])
        root = None if fields["root"] is None else array_field(fields, "root", None, filters.width)
        weights = array_field(fields, "weights", filters.width)
        return cls(filters, weights, root, number("limit", fields["limit"]))
