"""Error bars that hold when the noise is not white.

With H the penalised Gram matrix and Σ the noise's covariance, the unknowns have the covariance
`H⁻¹ XᵀΣX H⁻¹`, plus the prior's share `H⁻¹ Λ H⁻¹`. XᵀΣX is estimated on a sample.
This is White's sandwich estimator, with Σ from an autoregression.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.noise import Noise, positions, spaced
from volterrakit.fitting.sample import Sample
from volterrakit.system.posterior import Posterior
from volterrakit.system.unknowns import Columns

# Up to this many unknowns XᵀΣX is formed. For more, this many seeded draws of the noise stand in
# for it, which gives each standard error to about 4%.
N_DRAWS = 256


@dataclass(frozen=True, eq=False)
class SandwichTerms:
    """Roots of XᵀX and of XᵀΣX on a sample, for noise of unit variance."""

    noise: Noise
    white: Floats
    coloured: Floats
    work: Work

    @classmethod
    def of(
        cls, noise: Noise, sample: Sample, blocks: Iterable[tuple[slice, Floats]], size: int
    ) -> Self:
        """`blocks` hold the sample's `size` regressors."""
        work = Work(sample.threads)
        if size <= N_DRAWS:
            columns = sample.centred(np.concatenate([block for _, block in blocks]))
            both = columns, noise.colour(spaced(columns, sample.times))
            white, coloured = (_root(part.T.conj() @ part, work) for part in both)
            return cls(noise, white, coloured, work)
        places = positions(sample.times)
        draws = np.random.default_rng(0).standard_normal((places[-1] + 1, N_DRAWS))
        draws /= np.sqrt(N_DRAWS)
        draws = np.hstack([draws[places], noise.colour(draws)[places]])
        draws = sample.centred(draws / sample.roots) * sample.roots
        sums = sum(linalg.multiply(draws[span].T, block, work) for span, block in blocks)
        white, coloured = np.split(np.asarray(sums), 2)
        return cls(noise, white, coloured, work)

    def covariance_root(
        self,
        times_inverse: Callable[[Floats], Floats],
        penalty: Floats | None,
        doubt: float,
        n_rows: int,
    ) -> tuple[Floats, float]:
        """R, and a factor on the residuals' variance, which with RᵀR give the covariance.

        `times_inverse` multiplies rows by H⁻¹. `penalty` is Λ, and `doubt` scales its share.
        """
        white, coloured = self.white, self.coloured
        directions = times_inverse(coloured)
        prior = np.zeros((0, len(white.T))) if penalty is None else _root(penalty, self.work)
        shrunk = times_inverse(prior)
        # tr(H⁻¹XᵀX) over all rows is known, which says how much of them the sample stands for.
        dof = len(white.T) - np.vdot(prior, shrunk).real
        seen = np.vdot(white, times_inverse(white)).real + 1e-300
        # A tuned prior was set against the noise that each unknown sees, so its share grows with it.
        ratios = np.ones(len(prior))
        if doubt > 1:
            ratios = np.sum(coloured**2, axis=0) / (np.sum(white**2, axis=0) + 1e-300)
        of_noise = directions * np.sqrt(max(dof, 0) / seen)
        root = np.vstack([of_noise, shrunk * np.sqrt(np.maximum(ratios, doubt))[:, None]])
        if not n_rows > dof:
            return root, 1.0
        # The fit has absorbed more of such noise than its parameters would of white.
        variance_inflation = np.vdot(coloured, directions).real / seen
        return root, (n_rows - dof) / max(n_rows - dof * variance_inflation, (n_rows - dof) / 4)


def allow_for_noise(
    posterior: Posterior, terms: SandwichTerms, penalty: Floats | None, doubt: float, n_rows: int
) -> Posterior:
    """`posterior` takes the noise to be white."""
    root, absorbed = terms.covariance_root(posterior.times_covariance, penalty, doubt, n_rows)
    slow = min(terms.noise.slow_power / terms.noise.variance, n_rows)
    return replace(
        posterior,
        matrix=root,
        is_factor=False,
        constant_variance=slow * posterior.constant_variance,
        noise=absorbed * posterior.noise,
    )


def sandwich_terms(noise: Noise, sample: Sample, unknowns: Columns) -> SandwichTerms | None:
    """None for white noise, which needs none."""
    if noise.is_white:
        return None
    return SandwichTerms.of(noise, sample, sample.by_block(unknowns), len(unknowns.gains))


def allow_for_doubt(posterior: Posterior, doubt: float) -> Posterior:
    """For white noise and Λ = I, the covariance is `H⁻¹ + (doubt - 1) H⁻²`."""
    root = posterior.matrix
    inner = linalg.add_to_diagonal((doubt - 1) * root @ root.T, 1.0)
    return replace(posterior, matrix=np.linalg.cholesky(inner).T @ root)


def _root(matrix: Floats, work: Work) -> Floats:
    """R with `RᵀR = matrix`, which may be singular."""
    return linalg.guarded_cholesky(matrix, 1e-13 * matrix.diagonal() + 1e-300, work)[0].T.conj()
