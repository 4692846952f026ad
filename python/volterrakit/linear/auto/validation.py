"""What each way of cross-validating a prior gives back."""

from collections.abc import Callable
from typing import NamedTuple

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work


class Validation(NamedTuple):
    # The summed squared error on each held-out fold.
    errors: Floats
    # Gives the gradient of their total in `prior.logs`.
    gradient: Callable[[], Floats]
    # The sum of the residuals of each held-out fold, which shows whether they drift.
    sums: Floats | None = None
    # Gives the residuals of each held-out fold, if the rows are in memory.
    residuals: Callable[[], list[Floats]] | None = None


class Unstable(ArithmeticError):
    """The prior is too extreme to be factorised."""


def factor_or_reject(matrix: Floats, work: Work) -> Floats:
    """The Cholesky factor, in place of `matrix`."""
    factor = linalg.cholesky(matrix, work, overwrite=True)
    if factor is None:
        raise Unstable
    return factor
