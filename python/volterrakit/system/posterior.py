"""The covariance of a fit's coefficients, and from it the standard errors of its kernels."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats, number
from volterrakit.base.fields import Fields, array_field, flag_field, optional_number
from volterrakit.base.work import Work
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import ScaledTerms, Unknowns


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
        size, noise = len(unknowns.gains), optional_number(fields, "noise")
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
