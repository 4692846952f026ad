"""What a fit minimises: the loss of a readout f against an output y, summed over the rows.

Sums over a recording use the same formulas in `loss.rs`.

References
----------
McCullagh and Nelder, *Generalized Linear Models*, for links and deviances.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, kl_div, logit

from volterrakit.base.arguments import Floats


@dataclass(frozen=True)
class Loss(ABC):
    # Its name in Rust, in the settings and in a model file.
    name: ClassVar[str]
    # Whether one pass of sums decides a linear model.
    is_quadratic: ClassVar[bool] = False
    # Whether f is a function of the output's mean, and not that mean itself.
    has_link: ClassVar[bool] = False
    # Whether its shape depends on the size of the errors, which is then `scale`.
    has_scale: ClassVar[bool] = False

    scale: float = 1.0

    @abstractmethod
    def value(self, y: Floats, f: Any) -> Floats: ...

    @abstractmethod
    def derivatives(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        """Half the gradient in f, and half the curvature that a Newton step takes."""

    def link(self, mean: Any) -> Any:
        """The f at which the output has this mean."""
        return mean

    def best_constant(self, y: Floats, weights: Floats | None) -> float:
        return float(self.link(np.average(y, weights=weights)))

    def dispersion(self, y: Floats, f: Floats, weights: Floats | float, dof: float) -> float:
        """The covariance of a fit's parameters, over the inverse of half its curvature."""
        return 1.0

    def neg_log_likelihood(self, mean_loss: float) -> float:
        """Twice that of a row, up to a constant. Without a link, the noise's size is free."""
        # Below this error, a larger model has nothing left to explain.
        return mean_loss if self.has_link else float(np.log(mean_loss + 1e-14))

    @property
    def compiled(self) -> tuple[str, float]:
        """The name and the parameter of its formula in Rust."""
        return self.name, self.scale


class SquaredLoss(Loss):
    """`(f - y)²`"""

    name = "squared"
    is_quadratic = True

    def value(self, y: Floats, f: Any) -> Floats:
        return (y - f) ** 2

    def derivatives(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        return f - y, np.ones_like(f)


class LogisticLoss(Loss):
    """The deviance `2 (ln(1 + e^f) - y f)` of the log-odds f, for y of 0 or 1."""

    name = "logistic"
    has_link = True

    def value(self, y: Floats, f: Any) -> Floats:
        return 2 * (np.logaddexp(0, f) - y * f)

    def derivatives(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        mean = expit(f)
        return mean - y, mean * (1 - mean)

    def link(self, mean: Any) -> Any:
        return logit(mean)


class PoissonLoss(Loss):
    """The deviance `2 (e^f - y + y (ln y - f))` of the log f of a count's mean."""

    name = "poisson"
    has_link = True

    def value(self, y: Floats, f: Any) -> Floats:
        return 2 * kl_div(y, np.exp(f))

    def derivatives(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(np.minimum(f, 100))
        return mean - y, mean

    def link(self, mean: Any) -> Any:
        return np.log(mean)

    def dispersion(self, y: Floats, f: Floats, weights: Floats | float, dof: float) -> float:
        """Pearson's statistic. Sparse counts would let a few rows decide it, so they count less."""
        errors, mean = self.derivatives(y, f)
        shares = weights / (1 + mean)
        ratio = shares @ errors**2 / (shares @ mean)
        return max(1.0, float(ratio * len(y) / max(len(y) - dof, 1)))


SQUARED = SquaredLoss()
