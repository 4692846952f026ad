"""What a polynomial fit leaves behind."""

from dataclasses import dataclass
from typing import NamedTuple

from volterrakit.arguments import Floats
from volterrakit.model.fitted import Fitted, Output
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.posterior import Uncertainty
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.statistics import Statistics
from volterrakit.signals.survey import Spread


class PenaltyCurve(NamedTuple):
    """The estimated mean squared error of prediction at each strength, in the user's units."""

    strengths: Floats
    scores: Floats


@dataclass(frozen=True, eq=False)
class PolynomialOutput(Output):
    # Its layout holds only the orders that were kept.
    readout: Polynomial
    # One line for the summary.
    penalty: str
    dof: float
    uncertainty: Uncertainty | None = None
    strength: float | None = None
    curve: PenaltyCurve | None = None


@dataclass(frozen=True, eq=False)
class Sums:
    """All that `partial_fit` needs of the samples seen so far."""

    folds: list[Statistics]
    x: Spread
    y: Spread


@dataclass(frozen=True, eq=False)
class PolynomialFit(Fitted):
    outputs: tuple[PolynomialOutput, ...]
    # The terms that were asked for.
    layout: Layout
    sums: Sums | None = None


def training_nmse(residual: float, variation: float) -> float:
    return float(residual / variation) if variation > 0 else 0.0
