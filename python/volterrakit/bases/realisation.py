"""Linear systems in state-space form."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from volterrakit.base.arguments import Floats


class Realisation(NamedTuple):
    """`s(n + 1) = a s(n) + b x(n)` and `y(n) = c s(n) + d x(n)`."""

    a: Floats
    b: Floats
    c: Floats
    d: Floats

    @classmethod
    def of_matrix(cls, matrix: Floats, n_states: int) -> Self:
        """From the matrix that takes `[s(n), x(n)]` to `[s(n + 1), y(n)]`."""
        (a, b), (c, d) = (np.hsplit(half, [n_states]) for half in np.vsplit(matrix, [n_states]))
        return cls(a, b, c, d)

    @classmethod
    def of_responses(cls, responses: Floats) -> Self:
        """Finite responses to one input, `(n_outputs, n_lags)`. The state is its past."""
        n = responses.shape[1] - 1
        return cls(np.eye(n, k=-1), np.eye(n, 1), responses[:, 1:], responses[:, :1])

    @classmethod
    def side_by_side(cls, parts: Iterable[Self]) -> Self:
        return cls(*(block_diag(*blocks) for blocks in zip(*parts, strict=True)))

    def then(self, after: Self) -> Self:
        """This system, with its outputs fed to another."""
        a = block_diag(self.a, after.a)
        a[len(self.a) :, : len(self.a)] = after.b @ self.c
        b = np.vstack([self.b, after.b @ self.d])
        c = np.hstack([after.d @ self.c, after.c])
        return type(self)(a, b, c, after.d @ self.d)
