"""The last steps, on all the rows of a long recording. Only sums come back from each block."""

from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.descent import Iterate, QuadraticModel, levenberg_marquardt
from volterrakit.fitting.training import Training
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.objective import damping_scales, penalty_matrix, row_cost
from volterrakit.state_space.target import Target
from volterrakit.system.feedback.dynamics import Dynamics
from volterrakit.system.filters import InputFilters

STRETCH, LEAD_ROWS = 4096, 100
# It takes as many steps as this many multiply-adds allow, within these limits.
BUDGET, LEAST_STEPS, MOST_STEPS = 1e11, 3, 40
TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class _Sums:
    # Of `[Jacobian, errors]`, with what each stretch's starting state explains taken out.
    gram: Floats
    count: int

    def __add__(self, other: Self) -> Self:
        return type(self)(self.gram + other.gram, self.count + other.count)


@dataclass(frozen=True, eq=False)
class _SumsJob:
    filters: InputFilters
    units: Units
    target: Target
    dynamics: Dynamics
    noise: float

    def __call__(self, excerpt: Excerpt) -> _Sums:
        whole = self.target.of(Batch.of_excerpt(self.filters, self.units, excerpt))
        dynamics = self.dynamics
        n = self.dynamics.n_states
        batch = whole.cut(STRETCH)
        with np.errstate(all="ignore"):
            trace = whole.trace(dynamics, whole.starts(dynamics, self.noise, LEAD_ROWS))[1]
            starts = np.ascontiguousarray(trace[batch.bounds[:-1], :n])
            gram, borders = dynamics.compiled.normal_equations(
                batch.x, batch.bounds, starts, (batch.y, batch.roots), True, batch.threads
            )
            own = borders[..., :n] * (1 + 1e-12 * np.eye(n))
            across = borders[..., n:]
            explained = np.linalg.solve(own + self.noise * np.eye(n), across)
            gram -= np.tensordot(across, explained, ((0, 1), (0, 1)))
        return _Sums(gram, int(np.count_nonzero(~np.isnan(batch.y))))


@dataclass(frozen=True, eq=False)
class _Point(Iterate):
    gram: Floats


def finished(
    training: Training, target: Target, dynamics: Dynamics, noise: float, slowest: float
) -> tuple[Dynamics, list[float]]:
    """Also gives the mean squared error after each step."""
    cost = row_cost(dynamics)
    penalty = noise * penalty_matrix(dynamics)
    depth = max(training.filters.delays) + 1

    def reach(flat: Floats) -> _Point:
        trial = dynamics.with_flat(flat).stabilised(slowest)
        flat = trial.flat
        job = _SumsJob(training.filters, training.output_units, target, trial, noise)
        (sums,) = training.samples.gather(
            job,
            [training.runs],
            training.work,
            "finishing",
            depth=depth,
            cost=cost,
            least_rows=8 * STRETCH,
        )
        loss = float(sums.gram[-1, -1])
        return _Point(flat, loss / sums.count, loss + float(flat @ penalty @ flat), sums.gram)

    def expand(point: _Point) -> QuadraticModel[_Point]:
        flat = point.parameters
        matrix = point.gram[:-1, :-1] + penalty
        slopes = point.gram[-1, :-1] + penalty @ flat
        scales = damping_scales(dynamics, matrix.diagonal())
        return QuadraticModel(
            point.cost,
            slopes,
            matrix,
            scales,
            lambda change: reach(flat + change),
            TOLERANCE * point.cost / 10,
        )

    n_steps = int(np.clip(BUDGET / (cost * training.n_rows), LEAST_STEPS, MOST_STEPS))
    descent = levenberg_marquardt(reach(dynamics.flat), expand, training.work, 1e-6, TOLERANCE)
    points = [(point.parameters, point.loss) for point in islice(descent, 1 + n_steps)]
    return dynamics.with_flat(points[-1][0]), [loss for _, loss in points[1:]]
