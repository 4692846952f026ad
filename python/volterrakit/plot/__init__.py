"""Figures of fitted models.

Each function draws on the matplotlib axes that it is given, or on a new figure, and returns them.
With `rate`, the sampling rate in Hz, lags and times are in seconds and frequencies in Hz. Inputs
and outputs are chosen by their position, from 0.
"""

from volterrakit.plot.boundary import trigger_boundary
from volterrakit.plot.filters import modes, units
from volterrakit.plot.fit import penalty_curve, prediction
from volterrakit.plot.lags import kernel, kernels
from volterrakit.plot.residual_checks import residuals
from volterrakit.plot.spectra import frequency_response

__all__ = [
    "frequency_response",
    "kernel",
    "kernels",
    "modes",
    "penalty_curve",
    "prediction",
    "residuals",
    "trigger_boundary",
    "units",
]
