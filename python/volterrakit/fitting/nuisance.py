"""Estimating what a given readout leaves open: the records' levels, a spike history, and the
scale of a loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.sums import Offsets
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import Output, Readout, evaluate_all

# A record without spikes has no finite level, so its steps and its readout are limited.
LEVEL_STEPS, MAX_LEVEL = 8, 12.0
# A spike is expected to change the readout by about 5, which is enough to silence the next bin.
HISTORY_RIDGE = 1 / 5**2

# The rows that the scale is estimated on, which give it to about 1%.
SCALE_ROWS = 16_000
# The efficiency of a robust fit hardly changes with its scale, so this share of it is near enough.
TOLERANCE, MOST_TURNS = 0.1, 6
# The median of |e| for standard normal e.
MEDIAN_DEVIATION = 0.6745
# In inner units. Errors below it are those of an exact fit, and all count as squares.
LEAST_SCALE = 1e-4

O = TypeVar("O", bound=Output)  # noqa: E741


def refit_levels(training: Training, readouts: Sequence[Readout]) -> Levels:
    """The training's levels, estimated again for these readouts under its loss."""
    assert training.levels is not None
    if training.loss.is_quadratic:
        return estimate_levels(training, training.levels, readouts)
    coefs = [_descend_levels(training, readout, output) for output, readout in enumerate(readouts)]
    return replace(training.levels, coefs=np.dstack(coefs))


def _descend_levels(training: Training, readout: Readout, output: int) -> Floats:
    assert training.levels is not None
    assert training.levels.coefs is not None
    loss = training.loss_of(output)
    limit = MAX_LEVEL if loss.has_link else np.inf
    coefs = training.levels.coefs[..., output : output + 1]
    for _ in range(LEVEL_STEPS):
        offsets = Offsets(replace(training.levels, coefs=coefs), training.history)
        job = _NewtonSums(loss, training.filters, training.output_units, output, offsets, readout)
        cost = 1000 * training.filters.width
        (sums,) = training.gather(job.of_levels, [training.runs], "finding levels", cost)
        step = sums.solve(len(training.levels.records)).clip(-1, 1)
        coefs = (coefs + step).clip(-limit, limit)
        if np.median(abs(step)) < 1e-3 * loss.scale:
            break
    return coefs


def refit_history(training: Training, readout: Readout) -> tuple[Training, float]:
    """With the spike history a Newton step nearer the best, and the gain of that step.

    The readout's constant and gain take part in the step, since its own fit will follow.
    """
    history = training.history
    assert history is not None
    width = history.filters.width
    offsets = Offsets(training.levels, history)
    job = _NewtonSums(training.loss, training.filters, training.output_units, 0, offsets, readout)
    (gram,) = training.gather(job.of_history, [training.runs], "fitting the history", 1000 * width)
    ridge = np.r_[np.full(width, HISTORY_RIDGE), 1e-9, 1e-9]
    descent = gram[-1, :-1] - ridge * np.r_[history.weights, 0, 0]
    step = np.linalg.solve(gram[:-1, :-1] + np.diag(ridge), descent)
    weights = history.weights + step[:width] / max(1, abs(step[:width]).max() / 2)
    return replace(training, history=replace(history, weights=weights)), float(step @ descent)


@dataclass(frozen=True, eq=False)
class _NewtonSums:
    """The sums of a Newton step in one output's offsets."""

    loss: Loss
    filters: InputFilters
    units: Units
    output: int
    offsets: Offsets
    readout: Readout

    def _working_response(self, excerpt: Excerpt) -> tuple[Floats, Floats, Floats]:
        """The readout, the change in it that would meet each output, and the weight of that."""
        f = self.readout.compile().evaluate(self.filters.collect(excerpt), excerpt.threads)
        y = inner_outputs(excerpt, self.units)[:, [self.output]]
        offsets = rows.take(self.offsets.at(excerpt), excerpt.runs)
        gradients, curvatures = self.loss.derivatives(y, f + offsets)
        curvatures += 1e-12
        shares = excerpt.used_weights
        weights = curvatures[:, 0] * (1 if shares is None else shares)
        return f, -gradients / curvatures, weights

    def of_levels(self, excerpt: Excerpt) -> LevelSums:
        assert self.offsets.levels is not None
        _, changes, weights = self._working_response(excerpt)
        return self.offsets.levels.sums(excerpt.times, changes, weights)

    def of_history(self, excerpt: Excerpt) -> Floats:
        """The weighted Gram matrix of `[history, 1, readout, change]`."""
        assert self.offsets.history is not None
        f, changes, weights = self._working_response(excerpt)
        columns = np.hstack([self.offsets.history.columns(excerpt), np.ones_like(f), f, changes])
        return columns.T @ (weights[:, None] * columns)


def estimate_levels(training: Training, levels: Levels, readouts: Sequence[Readout]) -> Levels:
    """The levels of what these readouts leave of the outputs, on all the rows."""
    job = partial(_residual_sums, training.filters, training.output_units, levels, readouts)
    (sums,) = training.gather(job, [training.runs], "finding levels", 1000 * training.filters.width)
    return replace(levels, coefs=sums.solve(len(levels.records)))


def _residual_sums(
    filters: InputFilters,
    units: Units,
    levels: Levels,
    readouts: Sequence[Readout],
    excerpt: Excerpt,
) -> LevelSums:
    predicted = evaluate_all(readouts, filters.collect(excerpt), excerpt.threads)
    residuals = inner_outputs(excerpt, units) - predicted
    return levels.sums(excerpt.times, residuals, excerpt.used_weights)


def subtract_levels(training: Training) -> Training:
    """With the estimated levels taken out of the output, for work that cannot fit them itself.

    With a link they are no part of the output, and stay to offset the readout.
    """
    if training.levels is None or training.loss.has_link:
        return training
    edit = partial(_subtract, training.levels, training.output_units.scale)
    return replace(training, samples=training.samples.edited(edit), levels=None)


def _subtract(levels: Levels, scales: Floats, excerpt: Excerpt) -> Excerpt:
    times = excerpt.start + np.arange(len(excerpt.y))
    return replace(excerpt, y=excerpt.y - scales * levels.at(times))


def fit_with_scales(
    training: Training, fit: Callable[[Training], tuple[list[O], Training]]
) -> tuple[list[O], Training]:
    """What `fit` gives, once the scale that it was given is that of its own errors."""
    if not training.loss.has_scale:
        return fit(training)
    scales = np.ones(training.samples.n_outputs)
    for _ in range(MOST_TURNS):
        training = replace(training, scales=scales)
        outputs, _ = fit(training)
        readouts = [output.readout for output in outputs]
        if training.levels:
            training = replace(training, levels=refit_levels(training, readouts))
        sample = subtract_levels(training).sample(SCALE_ROWS)
        errors = sample.y - evaluate_all(readouts, sample.v, sample.threads)
        n_fitted = np.array([output.effective_parameters for output in outputs])
        before = scales
        scales = np.array(list(map(robust_deviation, errors.T, n_fitted / training.n_rows)))
        if np.allclose(scales, before, rtol=TOLERANCE, atol=0):
            break
    # The summary gives the squared error, whatever the loss.
    powers = np.average(errors**2, axis=0, weights=sample.weights)
    shares = powers / np.maximum(sample.y.var(axis=0), 1e-300)
    pairs = zip(outputs, shares.tolist(), strict=True)
    return [replace(output, nmse=share) for output, share in pairs], training


def robust_deviation(errors: Floats, fitted_share: float) -> float:
    """From the median of |e|, less as many of the smallest as the parameters could have zeroed."""
    median = np.quantile(abs(errors), (1 + min(fitted_share, 1)) / 2)
    return max(float(median) / MEDIAN_DEVIATION, LEAST_SCALE)
