"""SOAP: Adam in the eigenbases of the running means of G Gᵀ and GᵀG, for a matrix's gradient G.

References
----------
Vyas and others, *SOAP: improving and stabilizing Shampoo using Adam* (2024).
"""

import numpy as np

from volterrakit.base.arguments import Floats

# What the running means keep in each step: that of the gradient, and those of its squares.
MOMENTUM, MEMORY = 0.95, 0.99
# The steps for which the bases are kept.
BASIS_STEPS = 10


class Soap:
    def __init__(self, n_rows: int, n_columns: int) -> None:
        self.n_steps = 0
        self.mean = np.zeros((n_rows, n_columns))
        # In the bases.
        self.squares = np.zeros((n_rows, n_columns))
        self.of_rows = np.zeros((n_rows, n_rows))
        self.of_columns = np.zeros((n_columns, n_columns))
        self.left = np.eye(n_rows)
        self.right = np.eye(n_columns)

    def direction(self, gradient: Floats) -> Floats:
        """The next step, to be subtracted. Its entries are of size 1 or less."""
        self.of_rows += (1 - MEMORY) * (gradient @ gradient.T - self.of_rows)
        self.of_columns += (1 - MEMORY) * (gradient.T @ gradient - self.of_columns)
        if self.n_steps % BASIS_STEPS == 0:
            self.left = np.linalg.eigh(self.of_rows)[1]
            self.right = np.linalg.eigh(self.of_columns)[1]
        self.n_steps += 1
        self.mean += (1 - MOMENTUM) * (gradient - self.mean)
        self.squares += (1 - MEMORY) * ((self.left.T @ gradient @ self.right) ** 2 - self.squares)
        mean = self.left.T @ self.mean @ self.right / (1 - MOMENTUM**self.n_steps)
        sizes = np.sqrt(self.squares / (1 - MEMORY**self.n_steps))
        # Directions that no gradient has had a part in hold only rounding.
        scaled = mean / (sizes + 1e-7 * sizes.max(initial=0) + 1e-300)
        return self.left @ scaled.clip(-1, 1) @ self.right.T
