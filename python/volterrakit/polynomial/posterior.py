"""The covariance of a fit's coefficients, and from it the standard errors of its kernels."""

from dataclasses import dataclass
from math import comb
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from volterrakit.arguments import Floats
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.layout import Layout, Order
from volterrakit.work import Work

# Polynomials are expanded in batches of about this many values.
BATCH_VALUES = 2**21


class Uncertainty(Protocol):
    def variances(self, q: int, responses: Floats, offset: Floats, work: Work) -> Floats:
        """The variance of each distinct entry of `Readout.kernel`, in inner units."""


class Coordinates(Protocol):
    """The unknowns that a solver worked in."""

    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        """The summed squares of the kernel entries of each row: a constant, then the unknowns."""

    def left_out(self, q: int, responses: Floats, offset: Floats) -> Floats | float:
        """The variance, per unit of noise, of whatever the unknowns do not span."""


@dataclass(frozen=True, eq=False)
class ScaledTerms:
    """Unknown i, times `scales[i]`, is the coefficient of term `kept[i]`."""

    layout: Layout
    kept: NDArray[np.intp]
    scales: Floats

    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        places, scales = np.r_[0, 1 + self.kept], np.r_[1, self.scales]
        return summed_squares(self.layout, places, directions * scales, q, responses, offset)

    def left_out(self, q: int, responses: Floats, offset: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Posterior:
    """The unknowns have covariance `noise · RᵀR`, and the constant follows from their `means`.

    R is `matrix`; or its inverse if `is_factor`, which saves inverting until someone asks.
    """

    coordinates: Coordinates
    matrix: Floats
    is_factor: bool
    means: Floats
    # 1 / n_rows, or 0 without a constant.
    constant_variance: float
    noise: float

    def variances(self, q: int, responses: Floats, offset: Floats, work: Work) -> Floats:
        root = linalg.invert_lower(self.matrix, work) if self.is_factor else self.matrix
        directions = np.column_stack([-root @ self.means, root])
        total = self.coordinates.squares(directions, q, responses, offset)
        total += self.coordinates.left_out(q, responses, offset)
        return self.noise * (total + (self.constant_variance if q == 0 else 0))


def summed_squares(
    layout: Layout,
    places: NDArray[np.intp],
    values: Floats,
    q: int,
    responses: Floats,
    offset: Floats,
) -> Floats:
    """Each row of `values` is a polynomial's coefficients at `places`; the others are zero."""
    total = np.zeros(packed.count(responses.shape[1], q))
    orders = [o for o in layout.orders if o.degree == q or (o.degree > q and offset.any())]
    maps = [_lowering(order, places, q, offset) for order in orders]
    widest = max([len(places), len(total), *(each.shape[1] for each in maps)])
    step = max(1, BATCH_VALUES // (max(q, 1) * widest))
    for batch in np.split(values, range(step, len(values), step)):
        entries = np.zeros((len(batch), len(total)))
        if q == 0:
            entries += batch[:, places == 0].sum(axis=1, keepdims=True)
        for order, lowering in zip(orders, maps, strict=True):
            if lowering.nnz:
                entries += packed.substitute(batch @ lowering, responses[order.variables], q)
        total += np.einsum("be,be->e", entries, entries)
    return total


def _lowering(order: Order, places: NDArray[np.intp], q: int, offset: Floats) -> sparse.csr_array:
    """Maps coefficients at `places` to what one order adds to the entries of order q over v.

    It is `Polynomial.entries` as a sparse matrix, since a large model keeps few of its terms.
    """
    rows = np.flatnonzero((places >= order.span.start) & (places < order.span.stop))
    terms, mean = places[rows] - order.span.start, offset[order.variables]
    gains = comb(order.degree, q) / order.multiplicities[terms]
    lowering = sparse.csr_array((gains, (rows, terms)), (len(places), order.n_terms))
    for d in range(order.degree, q, -1):
        table = packed.insertions(len(mean), d)
        columns = np.tile(mean, len(table)), table.ravel(), len(mean) * np.arange(len(table) + 1)
        lowering = lowering @ sparse.csc_array(columns, (lowering.shape[1], len(table)))
    return lowering


def noise_variance(residual: float, n_rows: int, dof: float) -> float:
    """Infinite if the fit leaves nothing to estimate it from."""
    return residual / (n_rows - dof) if n_rows - dof > 1e-6 else np.inf
