"""The unknowns that a polynomial was solved for, and the kernels that they stand for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.arguments import Fields, Floats, array_field, index_field
from volterrakit.signals.samples import Excerpt, block_of_columns
from volterrakit.signals.scan import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.polynomial import LowRank
from volterrakit.system.terms import Order, TermLayout

# Polynomials are expanded in batches of about this many values.
BATCH_VALUES = 2**21


class Columns(ABC):
    """Column i is `gains[i]` times a product of variables, which are linear in v."""

    gains: Floats

    @abstractmethod
    def products(self) -> tuple[int, list[NDArray[np.uint32]]]:
        """The number of variables, and groups of rows that each list one product's."""

    def compile(self) -> _core.Terms:
        return _core.Terms(*self.products())

    @abstractmethod
    def variables(self, v: Floats) -> Floats:
        """The variables at each row of basis outputs."""

    def at(self, v: Floats, threads: int) -> Floats:
        """The columns at each row of basis outputs."""
        variables = self.variables(v)
        block = block_of_columns(variables, variables[:, :0])
        return self.compile().regressors(block, threads) * self.gains

    def collect(self, filters: InputFilters, excerpt: Excerpt) -> Floats:
        """What `variables` takes, at the excerpt's rows."""
        return filters.collect(excerpt)

    def block(self, filters: InputFilters, excerpt: Excerpt, units: Units) -> _core.Block:
        """The variables and the outputs at the excerpt's rows."""
        variables = self.variables(self.collect(filters, excerpt))
        return block_of_columns(
            variables, inner_outputs(excerpt, units), None, excerpt.used_weights
        )


class SomeColumns(Columns):
    def __init__(self, whole: Columns, is_kept: NDArray[np.bool_]) -> None:
        groups = whole.products()[1]
        masks = np.split(is_kept, np.cumsum(list(map(len, groups)))[:-1])
        self.groups = [group[mask] for group, mask in zip(groups, masks, strict=True)]
        self.whole = whole
        self.gains = whole.gains[is_kept]
        self.width = 1 + max(int(group.max(initial=0)) for group in self.groups)

    def products(self) -> tuple[int, list[NDArray[np.uint32]]]:
        return self.width, self.groups

    def variables(self, v: Floats) -> Floats:
        return self.whole.variables(v)[:, : self.width]


class Unknowns(Columns):
    """Each unknown multiplies one column, and together they make a polynomial in v."""

    @property
    @abstractmethod
    def degrees(self) -> NDArray[np.intp]:
        """The order of each unknown."""

    @abstractmethod
    def coefficients(self, values: Floats) -> Floats:
        """The coefficients of the terms in v, without the constant."""

    @abstractmethod
    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        """The summed squares of the kernel entries of each row: a constant, then the unknowns."""

    def low_rank(self, constant: float, values: Floats, layout: TermLayout) -> LowRank | None:
        """A quicker form of their polynomial, if there is one."""
        return None

    def left_out(self, q: int, responses: Floats, offset: Floats) -> Floats | float:
        """The variance, per unit of noise, of whatever the unknowns do not span."""
        return 0.0

    def left_out_at(self, v: Floats, columns: Floats) -> Floats | float:
        """The same for the value at each row of basis outputs, given the `columns` there."""
        return 0.0

    @abstractmethod
    def to_fields(self) -> Fields: ...


@dataclass(frozen=True, eq=False)
class ScaledTerms(Unknowns):
    """Unknown i, times `gains[i]`, is the coefficient of term `kept[i]`."""

    layout: TermLayout
    kept: NDArray[np.intp]
    gains: Floats

    @classmethod
    def every(cls, layout: TermLayout) -> Self:
        return cls(layout, np.arange(layout.n_terms), np.ones(layout.n_terms))

    @property
    def degrees(self) -> NDArray[np.intp]:
        return self.layout.term_degrees[self.kept]

    def products(self) -> tuple[int, list[NDArray[np.uint32]]]:
        degrees = self.degrees
        orders = self.layout.orders
        groups = [o.factors[self.kept[degrees == o.degree] + 1 - o.span.start] for o in orders]
        return self.layout.width, groups

    def variables(self, v: Floats) -> Floats:
        return v

    def block(self, filters: InputFilters, excerpt: Excerpt, units: Units) -> _core.Block:
        return filters.block(excerpt, units)

    def coefficients(self, values: Floats) -> Floats:
        return np.bincount(self.kept, self.gains * values, self.layout.n_terms).astype(np.float64)

    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        places = np.r_[0, 1 + self.kept]
        gains = np.r_[1, self.gains]
        return summed_squares(self.layout, places, directions * gains, q, responses, offset)

    def to_fields(self) -> Fields:
        return {"kept": self.kept, "gains": self.gains}

    @classmethod
    def from_fields(cls, fields: Fields, layout: TermLayout) -> Self:
        kept = index_field(fields, "kept", layout.n_terms, None)
        return cls(layout, kept, array_field(fields, "gains", len(kept)))


def summed_squares(
    layout: TermLayout,
    places: NDArray[np.intp],
    values: Floats,
    q: int,
    responses: Floats,
    offset: Floats,
) -> Floats:
    """Each row of `values` is a polynomial's coefficients at `places`; the others are zero.

    With complex `responses`, the squares are those of the entries' magnitudes.
    """
    total = np.zeros(packed.n_tuples(responses.shape[1], q))
    orders = [o for o in layout.orders if o.degree == q or (o.degree > q and offset.any())]
    maps = [_lowering(order, places, q, offset) for order in orders]
    widest = max([len(places), len(total), *(each.shape[1] for each in maps)])
    step = max(1, BATCH_VALUES // (max(q, 1) * widest))
    for batch in np.split(values, range(step, len(values), step)):
        entries = np.zeros((len(batch), len(total)), responses.dtype)
        if q == 0:
            entries += batch[:, places == 0].sum(axis=1, keepdims=True)
        for order, lowering in zip(orders, maps, strict=True):
            if lowering.nnz:
                entries += packed.substitute(batch @ lowering, responses[order.variables], q)
        total += np.einsum("be,be->e", entries, entries.conj()).real
    return total


def _lowering(order: Order, places: NDArray[np.intp], q: int, offset: Floats) -> sparse.csr_array:
    """Maps coefficients at `places` to what one order adds to the entries of order q over v.

    It is `Polynomial.entries` as a sparse matrix, since a large model keeps few of its terms.
    """
    rows = np.flatnonzero((places >= order.span.start) & (places < order.span.stop))
    terms = places[rows] - order.span.start
    mean = offset[order.variables]
    gains = comb(order.degree, q) / order.multiplicities[terms]
    lowering = sparse.csr_array((gains, (rows, terms)), (len(places), order.n_terms))
    for d in range(order.degree, q, -1):
        table = packed.insertions(len(mean), d)
        columns = np.tile(mean, len(table)), table.ravel(), len(mean) * np.arange(len(table) + 1)
        lowering = lowering @ sparse.csc_array(columns, (lowering.shape[1], len(table)))
    return lowering
