"""Fitting under a loss that has a scale. The model, its levels and the scale are found in turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.offsets import refit_levels, subtract_levels
from volterrakit.fitting.training import Training
from volterrakit.system.output import Output, evaluate_all

# The rows that the scale is estimated on, which give it to about 1%.
SCALE_ROWS = 16_000
# The efficiency of a robust fit hardly changes with its scale, so this share of it is near enough.
TOLERANCE, MOST_TURNS = 0.1, 6
# The median of |e| for standard normal e.
MEDIAN_DEVIATION = 0.6745
# In inner units. Errors below it are those of an exact fit, and all count as squares.
LEAST_SCALE = 1e-4

O = TypeVar("O", bound=Output)  # noqa: E741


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
