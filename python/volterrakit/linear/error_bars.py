"""Error bars that hold when the noise is not white.

With H the penalised Gram matrix and Σ the noise's covariance, the unknowns have the covariance
`H⁻¹ XᵀΣX H⁻¹`, plus the prior's share `H⁻¹ Λ H⁻¹`. XᵀΣX is estimated on a sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.noise import Noise, positions, spaced
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Stretches, block_of_columns
from volterrakit.signals.units import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.posterior import Posterior
from volterrakit.system.unknowns import Unknowns

NOISE_ROWS = 8192
# Up to this many unknowns XᵀΣX is formed. For more, this many seeded draws of the noise stand in
# for it, which gives each standard error to about 4%.
N_DRAWS = 256


@dataclass(frozen=True, eq=False)
class NoiseSample:
    """Stretches of the rows, in memory. `v` and `y` are in inner units."""

    stretches: Stretches
    filters: InputFilters
    output_units: Units
    levels: Levels | None
    work: Work
    training: Training | None

    @classmethod
    def of(cls, training: Training) -> Self:
        sample = training.stretches(min(NOISE_ROWS, 2**24 // training.filters.width))
        stages = training.filters, training.output_units, training.levels
        return cls(sample, *stages, training.work, training)

    @cached_property
    def detached(self) -> Self:
        """A copy that does not hold on to the recording."""
        return replace(self, training=None)

    @cached_property
    def v(self) -> Floats:
        return self.filters.collect(self.stretches.excerpt)

    @cached_property
    def y(self) -> Floats:
        return inner_outputs(self.stretches.excerpt, self.output_units)

    @cached_property
    def weights(self) -> Floats | None:
        return self.stretches.excerpt.used_weights

    @property
    def times(self) -> NDArray[np.int64]:
        """Their rows of the timeline."""
        return self.stretches.used

    @cached_property
    def folds(self) -> Sequence[Runs]:
        """Of the sample's own rows. They are the fit's folds if it has all the rows."""
        every = rows.as_runs([0, len(self.v)])
        if self.training is None or len(self.v) < self.training.n_rows:
            return cut_folds(every, Activity.of_rows(self.v)).held
        return rows.cut(
            every, np.cumsum([rows.count(fold) for fold in self.training.folds.held[:-1]])
        )

    def noise(self, predicted: Floats, output: int) -> Noise:
        residuals = self.y[:, [output]] - predicted[:, None]
        return Noise.of(self.centred(residuals)[:, 0], self.times)

    @property
    def roots(self) -> Floats | float:
        """Of the weights, as a column."""
        return 1.0 if self.weights is None else np.sqrt(self.weights)[:, None]

    def centred(self, columns: Floats) -> Floats:
        """Without their levels or their mean, and times `roots`."""
        if self.levels:
            return self.levels.removed(self.times, columns, self.weights) * self.roots
        return (columns - np.average(columns, axis=0, weights=self.weights)) * self.roots

    def by_fold(self, unknowns: Unknowns) -> Iterator[Floats]:
        """The unknowns' regressors without their gains, on each fold."""
        terms, variables = unknowns.compile(), unknowns.variables(self.v)
        for fold in self.folds:
            yield terms.regressors(
                block_of_columns(variables, variables[:, :0], fold), self.work.threads
            )

    def columns(self, unknowns: Unknowns) -> Iterator[tuple[slice, Floats]]:
        """The unknowns' regressors, in blocks of rows."""
        terms, step = unknowns.compile(), max(64, 2**21 // len(unknowns.gains))
        for start in range(0, len(self.v), step):
            variables = unknowns.variables(self.v[start : start + step])
            block = block_of_columns(variables, variables[:, :0])
            yield (
                slice(start, start + step),
                terms.regressors(block, self.work.threads) * unknowns.gains,
            )


@dataclass(frozen=True, eq=False)
class Colouring:
    """Roots of XᵀX and of XᵀΣX on a sample, for noise of unit variance."""

    noise: Noise
    white: Floats
    coloured: Floats
    work: Work

    @classmethod
    def of(cls, noise: Noise, unknowns: Unknowns, sample: NoiseSample) -> Self:
        places, work = positions(sample.times), sample.work
        if len(unknowns.gains) <= N_DRAWS:
            columns = sample.centred(
                np.concatenate([block for _, block in sample.columns(unknowns)])
            )
            both = columns, noise.colour(spaced(columns, sample.times))
            white, coloured = (_root(each.T @ each, work) for each in both)
            return cls(noise, white, coloured, work)
        draws = np.random.default_rng(0).standard_normal((places[-1] + 1, N_DRAWS)) / np.sqrt(
            N_DRAWS
        )
        draws = np.hstack([draws[places], noise.colour(draws)[places]])
        draws = sample.centred(draws / sample.roots) * sample.roots
        sums = sum(
            linalg.multiply(draws[span].T, block, work) for span, block in sample.columns(unknowns)
        )
        white, coloured = np.split(np.asarray(sums), 2)
        return cls(noise, white, coloured, work)


def allow_for_noise(
    posterior: Posterior,
    colouring: Colouring,
    penalty: Floats | None,
    doubt: float,
    n_rows: int,
) -> Posterior:
    """`posterior` takes the noise to be white. `penalty` is Λ, and `doubt` scales its share."""
    noise, white, coloured = colouring.noise, colouring.white, colouring.coloured
    plain, directions = posterior.times_covariance(white), posterior.times_covariance(coloured)
    prior = np.zeros((0, len(white.T))) if penalty is None else _root(penalty, colouring.work)
    shrunk = posterior.times_covariance(prior)
    # tr(H⁻¹XᵀX) over all rows is known, which says how much of them the sample stands for.
    dof, seen = len(white.T) - np.vdot(prior, shrunk), np.vdot(white, plain) + 1e-300
    inflation = np.vdot(coloured, directions) / seen
    # A tuned prior was set against the noise that each unknown sees, so its share grows with that.
    ratios = (
        np.sum(coloured**2, axis=0) / (np.sum(white**2, axis=0) + 1e-300)
        if doubt > 1
        else np.ones(len(prior))
    )
    matrix = np.vstack(
        [
            directions * np.sqrt(max(dof, 0) / seen),
            shrunk * np.sqrt(np.maximum(ratios, doubt))[:, None],
        ]
    )
    # The fit has absorbed more of such noise than its parameters would of white.
    absorbed = (
        (n_rows - dof) / max(n_rows - dof * inflation, (n_rows - dof) / 4) if n_rows > dof else 1.0
    )
    slow = min(noise.slow_power / noise.variance, n_rows)
    return replace(
        posterior,
        matrix=matrix,
        is_factor=False,
        constant_variance=slow * posterior.constant_variance,
        noise=absorbed * posterior.noise,
    )


def allow_for_doubt(posterior: Posterior, doubt: float) -> Posterior:
    """For white noise and Λ = I, the covariance is `H⁻¹ + (doubt - 1) H⁻²`."""
    root = posterior.matrix
    inner = linalg.add_to_diagonal((doubt - 1) * root @ root.T, 1.0)
    return replace(posterior, matrix=np.linalg.cholesky(inner).T @ root)


def _root(matrix: Floats, work: Work) -> Floats:
    """R with `RᵀR = matrix`, which may be singular."""
    return linalg.guarded_cholesky(matrix, 1e-13 * matrix.diagonal() + 1e-300, work)[0].T
