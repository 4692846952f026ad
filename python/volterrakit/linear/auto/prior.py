"""The family of priors: kernels that decay with the lag and are smooth along it.

Over lags, `K[i, j] = exp(-(i + j) / τ - (i - j)² / 2ℓ²)`, with one block for each input. On other
bases only its diagonal is used. Order q has covariance `s_q (K / tr KR)^⊗q`, with R the second
moments of the basis outputs, so s_q is about that order's power over the noise's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from volterrakit.base import packed
from volterrakit.base.arguments import Floats
from volterrakit.fitting.statistics import Statistics
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import Order, TermLayout


@dataclass(frozen=True)
class Prior:
    decay: float
    smoothness: float
    # s_q for each order that the prior allows, ascending.
    scales: Mapping[int, float]

    @property
    def logs(self) -> Floats:
        return np.log([self.decay, self.smoothness, *self.scales.values()])

    def from_logs(self, logs: Floats) -> Self:
        decay, smoothness, *scales = np.exp(logs).tolist()
        return type(self)(decay, smoothness, dict(zip(self.scales, scales, strict=True)))


class PriorFamily:
    """Turns a `Prior` into one matrix for each order, whose Kronecker power is its covariance."""

    def __init__(self, filters: InputFilters, layout: TermLayout, moments: Floats) -> None:
        self.layout, self.moments = layout, moments
        self.memory = max(filters.widths)
        inputs = np.repeat(np.arange(len(filters.widths)), filters.widths)
        lags = np.concatenate([np.arange(width) for width in filters.widths])
        on_taps = np.repeat([basis.is_taps for basis in filters.bases], filters.widths)
        self.is_smooth = bool(np.any(on_taps & (lags > 0)))
        self._sums = np.add.outer(lags, lags)
        self._squares = np.subtract.outer(lags, lags) ** 2
        # A bank's functions count alike whatever their norms.
        energies = np.concatenate([basis.inner_products().diagonal() for basis in filters.bases])
        linked = np.equal.outer(inputs, inputs) & (on_taps | (self._squares == 0))
        self._pattern = linked / np.where(energies > 0, energies, 1)

    def describe(self, prior: Prior) -> str:
        smoothness = f", smoothness {prior.smoothness:.3g}" if self.is_smooth else ""
        return f"auto: decay {prior.decay:.3g}{smoothness}"

    def orders(self, prior: Prior) -> list[Order]:
        return [order for order in self.layout.orders if order.degree in prior.scales]

    def factors(self, prior: Prior) -> dict[int, Floats]:
        """`s_q^(1/q) K / tr KR` on the variables of each order q."""
        exponent = self._sums / prior.decay + self._squares / (2 * prior.smoothness**2)
        # The floor keeps products of these entries clear of denormal numbers.
        shape = self._pattern * np.exp(-exponent) * (exponent < 64)
        factors = {}
        for order in self.orders(prior):
            block = np.ix_(order.variables, order.variables)
            power = np.vdot(shape[block], self.moments[block]) or 1
            factors[order.degree] = (
                prior.scales[order.degree] ** (1 / order.degree) * shape[block] / power
            )
        return factors

    def chain(self, prior: Prior, slopes: Mapping[int, Floats]) -> Floats:
        """The gradient in `prior.logs`, given the gradient in each of the factors."""
        shape_slopes = self._sums / prior.decay, self._squares / prior.smoothness**2
        gradient, factors = np.zeros(2 + len(prior.scales)), self.factors(prior)
        for index, order in enumerate(self.orders(prior), 2):
            block, factor = np.ix_(order.variables, order.variables), factors[order.degree]
            in_logs, powers = slopes[order.degree] * factor, self.moments[block] * factor
            gradient[index] = in_logs.sum() / order.degree
            in_logs -= in_logs.sum() * powers / (powers.sum() or 1)
            gradient[:2] += [np.vdot(in_logs, slope[block]) for slope in shape_slopes]
        return gradient


def second_moments(filters: InputFilters, layout: TermLayout, total: Statistics) -> Floats:
    """R from the statistics. Entries that they do not hold are those of a white input."""
    moments = filters.covariance(filters.units.scale**2)
    known = [order for order in layout.orders if order.degree <= 2]
    for order in sorted(known, key=lambda order: len(order.variables))[-1:]:
        sums = total.gram[order.span, order.span]
        if order.degree == 2:
            sums = packed.to_dense(total.gram[0, order.span], len(order.variables), 2)
        rest = np.setdiff1d(np.arange(layout.width), order.variables)
        moments[np.ix_(rest, order.variables)] = moments[np.ix_(order.variables, rest)] = 0
        moments[np.ix_(order.variables, order.variables)] = sums / total.n_rows
    return moments
