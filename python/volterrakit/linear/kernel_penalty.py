"""Nowak's penalty: checking the user's R, and turning it into a matrix over the coefficients."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from sklearn.base import BaseEstimator

from volterrakit import _core
from volterrakit.base import linalg
from volterrakit.base.arguments import Floats, choice, finite_array, number
from volterrakit.base.work import Work
from volterrakit.bases import Basis
from volterrakit.linear.penalty import QuadraticPenalty
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import Order, TermLayout

# Asymmetry and negative eigenvalues up to this share of the largest entry are taken as rounding.
TOLERANCE = 1e-8


class KernelPenalty(BaseEstimator):
    """A quadratic penalty on the kernels, as in Nowak's eq. 12.

    The fit minimises the mean squared error plus `strength` times the sum over orders of
    `hᵀ (R ⊗ … ⊗ R) h`, with h the order's flattened kernel in the user's units.

    Parameters
    ----------
    matrix : array of shape (n_lags, n_lags), or a list with one for each order
        R, symmetric and positive semidefinite; see `volterrakit.penalties`. None in the list
        leaves that order free. R serves each input, unless its size is `n_inputs * n_lags`.
    strength : float, "gcv" or "cv"
        Nowak's λ, or how to choose it: generalised cross-validation, which trusts the noise to be
        white, or cross-validation on five contiguous blocks.
    form : "product" or "sum"
        "sum" penalises each axis of a kernel in turn, and so leaves far less of it free.
    """

    def __init__(
        self, matrix: ArrayLike | list[Any], strength: float | str = "gcv", form: str = "product"
    ) -> None:
        self.matrix = matrix
        self.strength = strength
        self.form = form


class KernelForm(QuadraticPenalty):
    """A `KernelPenalty` with its settings checked."""

    phrase = "with a KernelPenalty"

    def __init__(self, settings: KernelPenalty) -> None:
        self.given = deepcopy(settings.matrix)
        if isinstance(settings.strength, str):
            label = "strength, unless it is a number,"
            self.strength = choice(label, settings.strength, ["gcv", "cv"])
        else:
            self.strength = number("strength", settings.strength, least=0)
        self.form = choice("form", settings.form, ["product", "sum"])
        self.name = f"kernel penalty, {self.form} form"

    def check(self, layout: TermLayout, bases: tuple[Basis, ...], work: Work) -> None:
        matrices = self._by_order(layout)
        if all(matrices[order.degree] is None for order in layout.orders):
            raise ValueError("matrix penalises none of this model's orders. Use penalty=None.")
        for order in layout.orders:
            matrix = matrices[order.degree]
            if matrix is not None:
                _lags_of(matrix, order, layout, bases)
                _check_semidefinite(matrix, work)

    def matrix(self, layout: TermLayout, filters: InputFilters, work: Work) -> Floats:
        matrices = self._by_order(layout)
        blocks = []
        for order in layout.orders:
            matrix = matrices[order.degree]
            if matrix is None:
                blocks.append(np.zeros((order.n_terms, order.n_terms)))
                continue
            n_lags = _lags_of(matrix, order, layout, filters.bases)
            responses = filters.responses(n_lags)[order.variables]
            # With an R for each input, the rows are cut into one stretch for each.
            weighted = responses.reshape(-1, len(matrix)) @ (matrix + matrix.T) / 2
            projected = weighted.reshape(responses.shape) @ responses.T
            if self.form == "product":
                arguments: tuple[Any, ...] = (projected, order.degree, work.threads)
            else:
                # The Kronecker sum is the derivative of (I + εR) ⊗ … ⊗ (I + εR).
                identity = filters.covariance(np.ones(len(filters.bases)))
                identity = identity[np.ix_(order.variables, order.variables)]
                arguments = (identity, order.degree, work.threads, projected)
            blocks.append(work.run(100 * order.n_terms**2, _core.packed_power, *arguments))
        return block_diag(*blocks)

    def _by_order(self, layout: TermLayout) -> dict[int, Floats | None]:
        n_orders = len(layout.sizes)
        given = self.given
        if not isinstance(given, list | tuple) or any(np.ndim(item) == 1 for item in given):
            given = [given] * n_orders
        if len(given) != n_orders:
            raise ValueError(
                f"matrix lists {len(given)} penalties, but order is {n_orders}. Give one for each "
                "order, with None to leave an order free."
            )
        return {
            degree: None if item is None else finite_array("matrix", item, ndim=2)
            for degree, item in enumerate(given, 1)
        }


def _lags_of(matrix: Floats, order: Order, layout: TermLayout, bases: tuple[Basis, ...]) -> int:
    """The lags of each input that R spans."""
    size = len(matrix)
    sizes = layout.sizes[order.degree - 1]
    if matrix.shape != (size, size):
        raise ValueError(f"matrix must be square, but has shape {matrix.shape}.")
    if not all(basis.is_finite for basis in bases):
        if size < max(sizes):
            raise ValueError(
                f"matrix is {size}×{size}, but it is over lags, and {max(sizes)} functions span "
                "more lags than that. Make it as long as the basis's reach."
            )
        known = not any(basis.is_automatic for basis in bases)
        joint = known and size == len(bases) * max(basis.reach for basis in bases)
        return size // len(bases) if joint else size
    lags = [n if b.is_taps else b.reach for b, n in zip(bases, sizes, strict=True)]
    lengths = [max(lags), max(basis.reach for basis in bases)]
    if size in lengths:
        return size
    if size in [len(bases) * length for length in lengths]:
        return size // len(bases)
    joint_size = f", or {len(bases) * max(lags)} over all inputs" if len(bases) > 1 else ""
    raise ValueError(
        f"matrix is {size}×{size}, but order {order.degree} has {max(lags)} lags. "
        f"Its size must be {max(lags)}{joint_size}."
    )


def _check_semidefinite(matrix: Floats, work: Work) -> None:
    largest = abs(matrix).max()
    if largest == 0:
        raise ValueError("matrix is all zeros. Use None in its place to leave an order free.")
    if abs(matrix - matrix.T).max() > TOLERANCE * largest:
        raise ValueError("matrix must be symmetric. For a penalty on D @ h, pass D.T @ D.")
    if linalg.cholesky(linalg.add_to_diagonal(matrix / largest, TOLERANCE), work) is None:
        raise ValueError(
            "matrix must be positive semidefinite, but has a negative eigenvalue, so it would "
            "reward large kernels. For a penalty on D @ h, pass D.T @ D."
        )
