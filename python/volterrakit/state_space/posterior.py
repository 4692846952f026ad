"""The covariance of a network's parameters: the sandwich `H⁻¹ (JᵀΣJ + Λ) H⁻¹`.

H is the penalised Gauss–Newton matrix, Λ the penalty and Σ the covariance of the errors. Draws of
the errors stand in for Σ, so J is never formed. The penalty holds the directions that only change
the state's coordinates, and those move no result.
"""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.state_space.objective import BatchFit, ErrorObjective, penalty_matrix
from volterrakit.system.disturbance import Autoregression

# They give each standard error to about 4%.
N_DRAWS = 256


def parameter_root(
    objective: ErrorObjective,
    fit: BatchFit,
    noise: float,
    errors: Sequence[Autoregression],
    share: float,
) -> Floats:
    """R, where RᵀR is the covariance of all but the gain. The batch is this `share` of the rows."""
    batch = objective.batch
    dynamics = fit.dynamics
    free = objective.free(fit)
    penalty = share * penalty_matrix(dynamics, noise, fit.starts.size)[np.ix_(free, free)]
    matrix = objective.sums(fit)[0][np.ix_(free, free)] + penalty
    rng = np.random.default_rng(0)
    gradients = np.empty((N_DRAWS, len(matrix)))
    for gradient in gradients:
        white = rng.normal(size=(len(errors), len(batch)))
        pairs = zip(errors, white, strict=True)
        drawn = np.column_stack([lfilter([e.innovation**0.5], e.whitener, w) for e, w in pairs])
        drawn[~batch.is_known] = np.nan
        gradient[:] = batch.pull_back(dynamics, fit.starts, drawn)[free]
    # The penalty is a prior whose variance is `noise` over it.
    values, vectors = np.linalg.eigh(noise * penalty)
    gradients += rng.normal(size=gradients.shape) @ (vectors * np.sqrt(values.clip(0))).T
    factor, _ = linalg.guarded_cholesky(matrix, 1e-14 * matrix.diagonal(), objective.work)
    changes = np.zeros((N_DRAWS, len(free)))
    changes[:, free] = linalg.solve(factor, gradients) * np.sqrt(share / N_DRAWS)
    size = len(dynamics.flat) - (0 if dynamics.gain is None else dynamics.gain.size)
    return np.asarray(np.linalg.qr(changes[:, :size], mode="r"))
