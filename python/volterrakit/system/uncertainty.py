"""The covariance of a fit's coefficients, and the tables that a large saved model keeps instead.

With r(a) the basis functions at lag a, the variance of k1(a) is linear in r(a) r(a)ᵀ, and that of
k2(a, b) is linear in r(a) r(a)ᵀ and in r(b) r(b)ᵀ. A few *anchor* lags span all of these matrices:
2L - 1 for L Laguerre functions, however long their reach. So the variances at the anchors give
those at every lag.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from volterrakit.base import linalg, packed
from volterrakit.base.arguments import (
    MAX_ENTRIES,
    Fields,
    Floats,
    array_field,
    flag_field,
    integer,
    number,
    optional_number,
)
from volterrakit.base.work import Work
from volterrakit.bases import Basis
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import ScaledTerms, Unknowns

# A plain file keeps covariances of up to this many values in all (8 MB), and otherwise tables.
MOST_SAVED_VALUES = 2**20
NO_COVARIANCE = (
    "This model's file keeps only the kernels' standard errors, since the model is large or an "
    "earlier release saved it. Fit it again, and save it with resumable=True."
)
KEPT_ORDERS = (0, 1, 2)
# A lag is spanned once the anchors leave this share of the squared norm of its r rᵀ.
SPANNED = 1e-13


@dataclass(frozen=True, eq=False)
class Posterior:
    """The unknowns have covariance `noise · RᵀR`, and the constant follows from their `means`.

    R is `matrix`; or its inverse if `is_factor`, which saves inverting until someone asks.
    """

    field_name: ClassVar[str] = "posterior"

    unknowns: Unknowns
    matrix: Floats
    is_factor: bool
    means: Floats
    # 1 / n_rows, or 0 without a constant.
    constant_variance: float
    noise: float

    def variances(self, q: int, responses: Floats, offset: Floats, work: Work) -> Floats:
        """The variance of each distinct entry of `Readout.kernel`, in inner units."""
        root = self.inverted(work).matrix
        directions = np.column_stack([-root @ self.means, root])
        total = self.unknowns.squares(directions, q, responses, offset)
        total += self.unknowns.left_out(q, responses, offset)
        return self.noise * (total + (self.constant_variance if q == 0 else 0))

    def variances_at(self, v: Floats, work: Work) -> Floats:
        """The variance of the readout at each row of basis outputs, in inner units."""
        columns = self.unknowns.at(v, work.threads)
        spread = linalg.multiply(columns - self.means, self.inverted(work).matrix.T, work)
        total = np.einsum("nd,nd->n", spread, spread) + self.unknowns.left_out_at(v, columns)
        return self.noise * (total + self.constant_variance)

    def times_covariance(self, vectors: Floats) -> Floats:
        """Each row times `RᵀR`."""
        return (
            linalg.solve(self.matrix, vectors)
            if self.is_factor
            else vectors @ self.matrix.T @ self.matrix
        )

    def inverted(self, work: Work) -> Self:
        if not self.is_factor:
            return self
        return replace(self, matrix=linalg.invert_lower(self.matrix, work), is_factor=False)

    def to_fields(self) -> Fields:
        return {
            **self.unknowns.to_fields(),
            "matrix": self.matrix,
            "is_factor": self.is_factor,
            "means": self.means,
            "constant_variance": self.constant_variance,
            "noise": self.noise if np.isfinite(self.noise) else None,
        }

    @classmethod
    def from_fields(cls, fields: Fields, layout: TermLayout) -> Self:
        unknowns = (Eigenterms if "products" in fields else ScaledTerms).from_fields(fields, layout)
        size = len(unknowns.gains)
        noise = optional_number(fields, "noise")
        return cls(
            unknowns,
            array_field(
                fields, "matrix", size if fields["is_factor"] else None, size, finite=False
            ),
            flag_field(fields, "is_factor"),
            array_field(fields, "means", size),
            number("constant_variance", fields["constant_variance"], 0),
            np.inf if noise is None else noise,
        )


Lags = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Table:
    """One order's variances at each ascending tuple of anchors, about each level."""

    # For each input.
    anchors: list[Lags]
    # (n_levels, n_tuples), or one row for the highest order, which no level changes.
    variances: Floats


@dataclass(frozen=True, eq=False)
class ErrorTables:
    field_name: ClassVar[str] = "standard_errors"

    filters: InputFilters
    layout: TermLayout
    # (n_levels, n_inputs), in the user's units.
    levels: Floats
    tables: dict[int, Table]

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        filters: InputFilters,
        layout: TermLayout,
        levels: Floats,
        work: Work,
    ) -> Self:
        source = posterior.inverted(work)
        tables = {}
        for q in _orders(layout):
            pairs = zip(filters.bases, _sizes(layout, q), strict=True)
            anchors = [_choose_anchors(basis, size) for basis, size in pairs]
            blocks = map(_functions_at, filters.bases, anchors)
            responses = block_diag(*blocks) / filters.scales[:, None] if q else filters.responses(1)
            offsets = map(filters.steady, levels[: 1 if q == layout.degrees[-1] else None])
            rows = [source.variances(q, responses, offset, work) for offset in offsets]
            tables[q] = Table(anchors, np.array(rows))
        return cls(filters, layout, levels, tables)

    def variances(self, q: int, responses: Floats, offset: Floats, work: Work) -> Floats:
        if q and np.iscomplexobj(responses):
            raise ValueError(NO_COVARIANCE)
        if q not in self.tables:
            raise ValueError(f"Standard errors were saved up to order 2, not {q}. {NO_COVARIANCE}")
        table = self.tables[q]
        values = table.variances[0 if q == self.layout.degrees[-1] else self._level(offset)]
        if q == 0:
            return values
        if not np.isfinite(values).all():
            return np.full(packed.n_tuples(responses.shape[1], q), np.inf)
        filters = self.filters
        sizes = _sizes(self.layout, q)
        columns = np.split(responses * filters.scales[:, None], np.cumsum(filters.widths)[:-1])
        inputs = zip(filters.bases, table.anchors, columns, sizes, strict=True)
        weights = [_interpolation(basis, lags, block[:size]) for basis, lags, block, size in inputs]
        return packed.substitute(values, np.vstack(weights), q)

    def moved_to(self, filters: InputFilters) -> Self:
        def moved(table: Table) -> Table:
            pairs = zip(table.anchors, self.filters.bases, strict=True)
            return replace(table, anchors=[lags - basis.dead_time for lags, basis in pairs])

        return replace(self, filters=filters, tables={q: moved(t) for q, t in self.tables.items()})

    def _level(self, offset: Floats) -> int:
        for index, level in enumerate(self.levels):
            if np.allclose(self.filters.steady(level), offset, rtol=1e-12, atol=1e-12):
                return index
        raise ValueError(
            f"Standard errors were saved about the operating point, 0 and 'mean'. {NO_COVARIANCE}"
        )

    def to_fields(self) -> Fields:
        orders = {
            str(q): {"anchors": [lags.tolist() for lags in t.anchors], "variances": t.variances}
            for q, t in self.tables.items()
        }
        return {"levels": self.levels, "orders": orders}

    @classmethod
    def from_fields(cls, fields: Fields, filters: InputFilters, layout: TermLayout) -> Self:
        levels = array_field(fields, "levels", None, len(filters.bases))
        tables = {}
        for q in _orders(layout):
            table = fields["orders"][str(q)]
            anchors = [
                np.array([integer("an anchor", lag, 0, MAX_ENTRIES) for lag in lags], np.intp)
                for lags, _ in zip(table["anchors"], filters.bases, strict=True)
            ]
            n_tuples = packed.n_tuples(sum(map(len, anchors)), q) if q else 1
            shape = 1 if q == layout.degrees[-1] else len(levels), n_tuples
            tables[q] = Table(anchors, array_field(table, "variances", *shape, finite=False))
        return cls(filters, layout, levels, tables)


def _orders(layout: TermLayout) -> list[int]:
    return [q for q in KEPT_ORDERS if q == 0 or q in layout.degrees]


def _sizes(layout: TermLayout, q: int) -> Any:
    """The functions of each input that reach the kernel of order q, from it or a higher order."""
    return np.max(layout.sizes[q - 1 :], axis=0) if q else np.zeros(len(layout.widths), int)


def _functions_at(basis: Basis, lags: Lags) -> Floats:
    return basis.impulse_responses(int(lags.max(initial=0)) + 1)[:, lags]


def _normalised(functions: Floats) -> tuple[Floats, Floats]:
    """Columns of unit norm, and their squared norms. Faint lags then count as much as others."""
    energies = np.sum(functions**2, axis=0)
    return functions / np.sqrt(np.where(energies > 1e-200, energies, np.inf)), energies


def _choose_anchors(basis: Basis, size: int) -> Lags:
    """The pivots of a Cholesky factorisation of the inner products `(r(a) · r(b))²`."""
    if basis.is_taps or size == 0:
        return np.arange(size)
    n_lags = basis.reach if basis.is_finite else 2 * (basis.reach + size)
    n_lags = min(n_lags, MAX_ENTRIES // basis.size)
    columns, _ = _normalised(basis.impulse_responses(n_lags)[:size])
    left = np.sum(columns**2, axis=0) ** 2
    factor = np.empty((0, n_lags))
    anchors = []
    while left.max() > SPANNED:
        lag = int(left.argmax())
        row = ((columns[:, lag] @ columns) ** 2 - factor[:, lag] @ factor) / np.sqrt(left[lag])
        left = left - row**2
        factor = np.vstack([factor, row])
        left[lag] = 0
        anchors.append(lag)
    return np.sort(np.array(anchors, np.intp))


def _interpolation(basis: Basis, anchors: Lags, columns: Floats) -> Floats:
    """W, `(n_anchors, n_columns)`, that brings `Σ_s W[s, c] r(s) r(s)ᵀ` nearest to each `c cᵀ`.

    That is exact for a lag. For an orthonormal span of the lags it is exact in sum, which is all
    that `principal_modes` uses.
    """
    if basis.is_taps or not len(anchors):
        return columns[anchors] ** 2
    known, energies = _normalised(_functions_at(basis, anchors)[: len(columns)])
    return np.linalg.solve((known.T @ known) ** 2, (known.T @ columns) ** 2) / energies[:, None]
