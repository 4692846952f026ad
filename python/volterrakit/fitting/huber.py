"""Huber's loss, for noise with heavy tails.

References
----------
Huber, *Robust estimation of a location parameter* (1964), and *Robust Statistics* (1981).
"""

from typing import Any

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.loss import Loss

# In standard deviations. With Gaussian noise, it keeps 95% of the efficiency of least squares.
THRESHOLD = 1.345


class HuberLoss(Loss):
    """`e²` for an error e within `δ = 1.345 scale`, and `2 δ |e| - δ²` beyond it."""

    name = "huber"
    has_scale = True

    @property
    def threshold(self) -> float:
        return THRESHOLD * self.scale

    def value(self, y: Floats, f: Any) -> Floats:
        size = abs(f - y)
        within = np.minimum(size, self.threshold)
        return within * (2 * size - within)

    def derivatives(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        """The curvature is that of the parabola which touches the loss from above.

        Newton's method is then iteratively reweighted least squares, and no step overshoots.
        """
        weights = self.threshold / np.maximum(abs(f - y), self.threshold)
        return weights * (f - y), weights

    def best_constant(self, y: Floats, weights: Floats | None) -> float:
        """The median, which is near enough to start from and to compare with."""
        return float(np.median(y))

    def dispersion(self, y: Floats, f: Floats, weights: Floats | float, dof: float) -> float:
        """Huber's covariance is `E ψ² / (E ψ')²` times that of unit noise, with ψ the gradient."""
        gradients, curvatures = self.derivatives(y, f)
        variance = np.sum(weights * gradients**2) / max(len(y) - dof, 1)
        share_within = max(np.mean(curvatures == 1), 1 / len(y))
        return float(variance * curvatures.mean() / share_within**2)

    @property
    def compiled(self) -> tuple[str, float]:
        return self.name, self.threshold
