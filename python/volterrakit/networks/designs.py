"""The two kinds of network, with their settings checked, and their outputs once trained."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.training import Training
from volterrakit.networks.objective import Point
from volterrakit.signals.scan import Units
from volterrakit.system import series
from volterrakit.system.filters import InputFilters
from volterrakit.system.layers import Perceptron, Separable
from volterrakit.system.network_outputs import (
    ACTIVATIONS,
    NetworkOutput,
    PerceptronOutput,
    SeparableOutput,
)


@dataclass(frozen=True)
class Design(ABC):
    # None is automatic.
    n_units: int | None
    degree: int | None

    @property
    def sigmoids(self) -> tuple[str | None, str | None]:
        """That of the units, and that of the output."""
        return None, None

    def output_units(self, training: Training) -> Units:
        return training.output_units

    @abstractmethod
    def output(
        self, point: Point, affine: Floats, v: Floats, filters: InputFilters
    ) -> NetworkOutput:
        """The readout of a point, whose biases and weights are `affine`. `v` is a sample."""


class SeparableDesign(Design):
    def output(
        self, point: Point, affine: Floats, v: Floats, filters: InputFilters
    ) -> NetworkOutput:
        polynomials = point.polynomials
        polynomials[:, 0] += point.constant / len(point)
        # A unit is the same with its sum negated. The largest weight is made positive.
        weights = affine[:, 1:] / filters.scales
        signs = np.sign(np.take_along_axis(weights, abs(weights).argmax(axis=1)[:, None], axis=1))
        affine = affine * signs
        polynomials = series.shifted(polynomials, 0, signs[:, 0])
        quantiles = series.summarise(affine[:, 0] + v @ affine[:, 1:].T)
        readout = Separable(affine[:, 1:], affine[:, 0], quantiles, polynomials)
        return SeparableOutput(readout, None, {}, np.linalg.norm(weights, axis=1))


@dataclass(frozen=True)
class PerceptronDesign(Design):
    activation: str
    slope: float
    output_activation: str

    @property
    def sigmoids(self) -> tuple[str, str | None]:
        outer = ACTIVATIONS.get(self.output_activation)
        return ACTIVATIONS[self.activation].sigmoid, outer.sigmoid if outer else None

    def output_units(self, training: Training) -> Units:
        outer = ACTIVATIONS.get(self.output_activation)
        y = training.scan.y
        if outer is None:
            return training.output_units
        # Noise may carry single samples outside the range, but not far, and not the bulk of them.
        farthest = np.maximum(y.high - outer.centre, outer.centre - y.low)
        bulk = np.hypot(y.mean - outer.centre, y.std)
        if np.any(farthest > 2 * outer.reach) or np.any(bulk > 1.1 * outer.reach):
            raise ValueError(
                f"y runs from {y.low.min():g} to {y.high.max():g}, but output_activation="
                f"{self.output_activation!r} gives only {outer.centre - outer.reach:.3g} to "
                f"{outer.centre + outer.reach:.3g}. Rescale y, or use 'linear'."
            )
        return Units(np.full_like(y.mean, outer.centre), np.full_like(y.mean, outer.scale))

    def output(
        self, point: Point, affine: Floats, v: Floats, filters: InputFilters
    ) -> NetworkOutput:
        # Both inner sigmoids are odd, so every output weight can be made positive.
        affine = affine * np.where(point.coefs < 0, -1, 1)
        hidden, outer = self.sigmoids
        sums = affine[:, 0] + v @ affine[:, 1:].T
        deviations = sums - sums.mean(axis=0)
        readout = Perceptron(
            affine[:, 1:],
            affine[:, 0],
            series.summarise(sums),
            hidden,
            abs(point.coefs[:, 0]),
            float(point.constant),
            outer,
            sums.mean(axis=0),
            deviations.T @ deviations / len(sums),
        )
        stretches = np.full(len(point), self.slope * ACTIVATIONS[self.activation].scale)
        return PerceptronOutput(
            readout,
            None,
            {},
            stretches,
            activation=self.activation,
            output_activation=self.output_activation,
        )
