"""From the network that was found to a system in the user's units."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.fitting.finishing import with_levels
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.poles import slowest_pole
from volterrakit.fitting.training import Training
from volterrakit.state_space.batch import Batch, mean_square
from volterrakit.state_space.search import START_ROWS
from volterrakit.state_space.setup import N_SAMPLE_STRETCHES, SAMPLE_ROWS, pole_limit
from volterrakit.state_space.target import Target
from volterrakit.system.feedback.dynamics import Dynamics
from volterrakit.system.feedback.kernels import impulse_responses
from volterrakit.system.feedback.system import StateSpaceSystem
from volterrakit.system.series import summarise

# The most lags in a kernel, unless more are asked for.
MOST_LAGS = 1000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network of its target, with what was found along with it."""

    target: Target
    dynamics: Dynamics
    losses: tuple[float, ...]
    noise: float
    levels: Levels | None

    @property
    def output_noise(self) -> float:
        """`noise` in the inner units of the outputs themselves."""
        return float(self.noise * self.target.scales.min() ** 2)


def _simulated(
    training: Training, candidate: Candidate, n_stretches: int
) -> tuple[Batch, Floats, Floats]:
    """A sample, with the errors and the rows of the outputs' own network on it."""
    batch = Batch.sampled(training, SAMPLE_ROWS, n_stretches)
    dynamics = candidate.target.summed(candidate.dynamics)
    return batch, *batch.trace(dynamics, batch.starts(dynamics, candidate.output_noise, START_ROWS))


def record_error(training: Training, candidate: Candidate) -> float:
    levelled = subtract_levels(replace(training, levels=candidate.levels))
    return mean_square(_simulated(levelled, candidate, 1)[1])


def as_system(training: Training, candidate: Candidate) -> StateSpaceSystem:
    batch, errors, trace = _simulated(subtract_levels(training), candidate, N_SAMPLE_STRETCHES)
    dynamics = candidate.target.summed(candidate.dynamics)
    filters = training.filters
    units = training.output_units
    rest = dynamics.steady((filters.rest - filters.units.centre) / filters.units.scale)
    # A sum starts where it did in training.
    sums = slice(candidate.dynamics.n_states, dynamics.n_states)
    rest[sums] = trace[0, sums]
    scale = float(np.mean((units.scale * candidate.target.scales) ** 2))
    quantiles = summarise(trace[:, : dynamics.n_linear] @ dynamics.mix.T)

    powers = np.nanvar(batch.y, axis=0)
    shares = [
        mean_square(own) / power if power else 0.0
        for own, power in zip(errors.T, powers, strict=True)
    ]
    # A pole at its limit would have gone on to be unstable.
    is_held_back = candidate.dynamics.radius > pole_limit(training) ** 1.01
    # Growth without limit looks like a drift beside a slow pole.
    has_drift = training.levels is not None and training.levels.degree > 0
    is_growing = has_drift and candidate.dynamics.radius > slowest_pole(training)
    if is_growing or min(shares) > (0.05 if is_held_back else 0.9):
        warn(
            "No stable model fits this recording well. Look for an output that drifts or grows "
            "without limit, or for an input that is missing.",
            ConvergenceWarning,
        )
    reach = _reach(candidate.dynamics)
    system = StateSpaceSystem(
        **training.facts(),
        dynamics=dynamics,
        quantiles=quantiles,
        resting_state=rest,
        noise=candidate.output_noise,
        n_lags=reach,
        loss_curve=scale * np.array(candidate.losses),
        training_nmse=tuple(shares),
    )
    if training.options.warmup is None and not training.options.from_rest:
        warmup = max(0, *system.filters.delays) + min(reach, training.warmup_cap)
        system = replace(system, warmup=warmup)
    return with_levels(system, training)


def _reach(dynamics: Dynamics) -> int:
    """The lags that hold all but 1e-6 of the energy of every linear path."""
    paths = impulse_responses(
        dynamics.linearised(np.zeros(dynamics.n_units)), dynamics.n_states, MOST_LAGS
    )
    energies = np.delete(paths, dynamics.n_inputs, axis=2).reshape(MOST_LAGS, -1) ** 2
    tails = np.cumsum(energies[::-1], axis=0)[::-1]
    return max(2, int(np.count_nonzero((tails > 1e-6 * tails[0]).any(axis=1))))
