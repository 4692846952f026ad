"""The covariance of a fit's coefficients, and from it the standard errors of its kernels."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from volterrakit.arguments import Floats
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.readout import Polynomial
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
    step = max(1, BATCH_VALUES // (len(layout.sizes) * (1 + layout.n_terms + len(total))))
    for start in range(0, len(values), step):
        coefs = np.zeros((len(values[start : start + step]), 1 + layout.n_terms))
        coefs[:, places] = values[start : start + step]
        entries = Polynomial(layout, coefs).entries(q, responses, offset)
        total += np.einsum("be,be->e", entries, entries)
    return total


def noise_variance(residual: float, n_rows: int, dof: float) -> float:
    """Infinite if the fit leaves nothing to estimate it from."""
    return residual / (n_rows - dof) if n_rows - dof > 1e-6 else np.inf
