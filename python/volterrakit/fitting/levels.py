"""What an output has besides the system's response: each record's own constant, and slow drift.

These *levels* are a polynomial in time for each record. They are fitted along with the system, and
are not part of it.

Their coefficients are random effects. So differences between records inform the system just as far
as they agree with the slopes within them, which is generalised least squares.

References
----------
Fuller and Battese, *Transformations for estimation of linear models with nested-error structure*
(1973).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.bases.basis import linear_terms
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import block_of_columns


@dataclass(frozen=True, eq=False)
class Levels:
    # Where each record lies on the timeline.
    records: Runs
    # 0 is a constant, and 1 adds a ramp.
    degree: int
    # Once estimated: `(n_records, degree + 1, n_outputs)`, in inner units.
    coefs: Floats | None = None
    # The noise's variance over that of the coefficients. With 0 they are free.
    ridge: float = 0.0

    def functions(self, times: NDArray[np.int64]) -> tuple[NDArray[np.intp], Floats]:
        """The record of each row of the timeline, and the polynomials of time there."""
        owners = self.records[:, 1].searchsorted(times, "right").clip(0, len(self.records) - 1)
        starts = self.records[owners, 0]
        lengths = rows.lengths(self.records)[owners]
        places = 2 * (times - starts + 0.5) / np.maximum(lengths, 1) - 1
        return owners, legvander(places, self.degree)

    def at(self, times: NDArray[np.int64]) -> Floats:
        assert self.coefs is not None
        owners, functions = self.functions(times)
        if len(self.coefs) == 1:
            return functions @ self.coefs[0]
        return np.einsum("nd,ndo->no", functions, self.coefs[owners])

    def sums(
        self,
        times: NDArray[np.int64],
        values: Floats,
        weights: Floats | None = None,
        products: tuple[_core.Terms, Floats] | None = None,
        threads: int = 1,
    ) -> "LevelSums":
        """Of the columns of `values`, which lie at these ascending rows of the timeline.

        With `products`, which are terms and their variables, `[1, terms]` come before those.
        """
        owners, functions = self.functions(times)
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        spans = np.column_stack([starts, np.append(starts, len(times))[1:]])
        weighted = functions if weights is None else functions * weights[:, None]

        def summed(terms: _core.Terms, variables: Floats) -> Floats:
            sums = terms.crosses(block_of_columns(variables, weighted, spans), threads)
            return sums.reshape(len(spans), self.degree + 1, sums.shape[1])

        grams = summed(linear_terms(functions.shape[1]), functions)[:, :, 1:]
        sums = summed(linear_terms(values.shape[1]), values)[:, :, 1:]
        if products:
            sums = np.dstack([summed(*products), sums])
        return LevelSums(owners[starts], grams, sums)

    def removed(
        self, times: NDArray[np.int64], values: Floats, weights: Floats | None = None
    ) -> Floats:
        """`values` less their mean and their levels, as generalised least squares counts them."""
        coefs = self.sums(times, values, weights).partial_levels(len(self.records), self.ridge)
        mean = np.average(values, axis=0, weights=weights)
        return values - mean - replace(self, coefs=coefs).at(times)


@dataclass(frozen=True, eq=False)
class LevelSums:
    """With N the polynomials of time and Z some columns: NᵀN and NᵀZ, for stretches of records."""

    owners: NDArray[np.intp]
    grams: Floats
    sums: Floats

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def up_to(self, degree: int) -> Self:
        size = degree + 1
        return type(self)(self.owners, self.grams[:, :size, :size], self.sums[:, :size])

    def merged(self) -> Self:
        """With one entry for each record."""
        order = np.argsort(self.owners, kind="stable")
        owners, starts = np.unique(self.owners[order], return_index=True)
        grams = np.add.reduceat(self.grams[order], starts)
        return type(self)(owners, grams, np.add.reduceat(self.sums[order], starts))

    def solve(self, n_records: int) -> Floats:
        """The least-squares coefficients of each record. One without rows gets zeros."""
        merged = self.merged()
        coefs = np.zeros((n_records, *self.sums.shape[1:]))
        coefs[merged.owners] = np.linalg.pinv(merged.grams, 1e-10, hermitian=True) @ merged.sums
        return coefs

    def partial_levels(self, n_records: int, ridge: float) -> Floats:
        """Γ, for which least squares on `Z - NΓ` is generalised least squares on Z.

        Along each eigenvector of NᵀN, with the eigenvalue g, it is `1 - sqrt(λ / (λ + g))` times
        the least-squares levels about the overall mean.
        """
        merged = self.merged()
        mean = merged.sums[:, 0].sum(axis=0) / merged.grams[:, 0, 0].sum()
        values, vectors = np.linalg.eigh(merged.grams)
        values = np.where(values > 1e-10 * values[:, -1:], values, np.inf)
        shares = 1 - np.sqrt(ridge / (ridge + values))
        about_mean = merged.sums - merged.grams[:, :, :1] * mean
        coefs = np.zeros((n_records, *self.sums.shape[1:]))
        coefs[merged.owners] = vectors * (shares / values)[:, None] @ vectors.mT @ about_mean
        return coefs

    def log_determinant(self, ridge: float) -> float:
        """What random levels add to the deviance: `log det(I + NᵀN / λ)`."""
        return float(np.log1p(np.linalg.eigvalsh(self.merged().grams).clip(0) / ridge).sum())

    @property
    def n_parameters(self) -> int:
        """Those beyond one shared constant."""
        return len(np.unique(self.owners)) * self.grams.shape[1] - 1
