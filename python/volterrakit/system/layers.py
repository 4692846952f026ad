"""The two kinds of hidden layer, in inner units, and their kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.arguments import Floats
from volterrakit.base.packed import Array
from volterrakit.system import distribution, series
from volterrakit.system.composite import Composite, Fitted
from volterrakit.system.operations import Value, apply, horner

FIT_DEGREE = 7


@dataclass(frozen=True, eq=False)
class Layer:
    """Each unit forms the sum `s = biases + weights @ v`."""

    # (n_units, width)
    weights: Floats
    biases: Floats
    # Of s over the training sample, as `distribution.summarise` gives them. None if not trained.
    quantiles: Floats | None

    def sums(self, v: Floats) -> Floats:
        return self.biases + v @ self.weights.T

    @property
    def _affine(self) -> Floats:
        return np.column_stack([self.biases, self.weights])

    def _variances(self, covariance: Floats) -> Floats:
        return np.maximum(np.sum(self.weights @ covariance * self.weights, axis=1), 0)

    def _sum_of_powers(self, factors: Floats, responses: Array, q: int) -> Array:
        """Eqs. 16 and 25: `Σ_j factors[j] · (unit j's response)^⊗q`."""
        m = responses.shape[1]
        entries = np.zeros(packed.n_tuples(m, q), responses.dtype)
        for factor, response in zip(factors, self.weights @ responses, strict=True):
            entries += factor * packed.products(response, q)
        return packed.to_dense(entries, m, q)


@dataclass(frozen=True, eq=False)
class Separable(Layer):
    """The sum of one polynomial in s for each unit."""

    # (n_units, degree + 1)
    polynomials: Floats

    @property
    def n_parameters(self) -> int:
        # A unit's polynomial takes up its bias and the length of its weights.
        n_units, degree = len(self.weights), self.polynomials.shape[1] - 1
        return 1 + n_units * (self.weights.shape[1] - 1 + degree)

    def activations(self, sums: Floats) -> Floats:
        """What each unit adds to the output; units are along the last axis."""
        return np.asarray(polyval(sums, self.polynomials.T, tensor=False))

    def compile(self) -> _core.Readout:
        constant, coefs = self.polynomials[:, 0].sum(), self.polynomials[:, 1:]
        return _core.Network(self._affine, None, constant, coefs, None).readout()

    def emit(self, v: Value) -> Value:
        return horner(self.polynomials, self.weights @ v + self.biases).sum()

    def expansions(self, offset: Floats) -> Floats:
        """Each unit's output in powers of its sum's distance from that at `v = offset`."""
        return series.shifted(self.polynomials, self.sums(offset))

    def kernel(
        self, q: int, responses: Array, offset: Floats, covariance: Floats | None = None
    ) -> Array:
        powers = self.expansions(offset)
        if covariance is not None:
            powers = series.smoothed(powers, self._variances(covariance))
        factors = powers[:, q] if q < powers.shape[1] else np.zeros(len(powers))
        return self._sum_of_powers(factors, responses, q)

    def diagonal(self, q: int, responses: Array, offset: Floats) -> Array:
        factors = self.expansions(offset)[:, q : q + 1].sum(axis=1)
        return factors @ (self.weights @ responses) ** q


@dataclass(frozen=True, eq=False)
class Perceptron(Layer):
    """`f = constant + gains @ sigmoid(s)`, or a second sigmoid of f. Each is "tanh" or "arctan"."""

    sigmoid: str
    gains: Floats
    constant: float
    output_sigmoid: str | None
    # Of the units' sums over the training sample.
    means: Floats
    covariance: Floats

    @property
    def n_parameters(self) -> int:
        return 1 + self.weights.size + 2 * len(self.weights)

    def activations(self, sums: Floats) -> Floats:
        """What each unit adds to f; units are along the last axis."""
        return self.gains * series.SIGMOIDS[self.sigmoid](sums)

    def compile(self) -> _core.Readout:
        units = self._affine, self.sigmoid, self.constant, self.gains[:, None]
        return _core.Network(*units, self.output_sigmoid).readout()

    def emit(self, v: Value) -> Value:
        f = self.gains @ apply(self.sigmoid, self.weights @ v + self.biases) + self.constant
        return apply(self.output_sigmoid, f) if self.output_sigmoid else f

    def expansions(self, offset: Floats, degree: int = FIT_DEGREE) -> Floats:
        """As for `Separable`, of the polynomial fitted to each unit."""
        assert self.quantiles is not None
        pairs = zip(self.quantiles, self.sums(offset), strict=True)
        fits = [distribution.fitted_series(self.sigmoid, seen, degree, at) for seen, at in pairs]
        return self.gains[:, None] * fits

    def kernel(
        self, q: int, responses: Array, offset: Floats, covariance: Floats | None = None
    ) -> Array:
        if covariance is None:
            return self.fitted_kernel(q, responses, offset, FIT_DEGREE)
        # An average over Gaussian input exists at every order, so it needs no fitted polynomial.
        if self.output_sigmoid is not None:
            at = self.weights @ responses, self.sums(offset)
            spread = self.weights @ covariance @ self.weights.T
            return self._composite(self.output_sigmoid).wiener_kernel(q, *at, spread)
        # The trapezoidal rule is exact to rounding once its steps are well within a sigmoid's rise.
        deviations = np.sqrt(self._variances(covariance))
        z = np.linspace(-9, 9, int(min(201 + 200 * deviations.max(), 200_001)))
        masses = np.exp(-z * z / 2) * (z[1] - z[0]) / np.sqrt(2 * np.pi)
        factors = [
            masses @ series.taylor(self.sigmoid, centre + deviation * z, q)[:, q]
            for centre, deviation in zip(self.sums(offset), deviations, strict=True)
        ]
        return self._linear_kernel(self.gains * factors, responses, q)

    def taylor_kernel(self, q: int, responses: Array, offset: Floats) -> Array:
        """Eq. 16."""
        sums = self.sums(offset)
        if self.output_sigmoid is not None:
            composite = self._composite(self.output_sigmoid)
            return composite.taylor_kernel(q, self.weights @ responses, sums[None])
        factors = self.gains * series.taylor(self.sigmoid, sums, q)[:, q]
        return self._linear_kernel(factors, responses, q)

    def fitted_kernel(self, q: int, responses: Array, offset: Floats, degree: int) -> Array:
        """The kernel of the polynomial that is nearest over the training values."""
        _check_degree(q, degree)
        if self.output_sigmoid is None:
            return self._linear_kernel(self.expansions(offset, degree)[:, q], responses, q)
        polynomial, at = self._fitted(self.output_sigmoid, responses, offset, degree)
        return polynomial.kernel(q, *at)

    def diagonal(self, q: int, responses: Array, offset: Floats) -> Array:
        _check_degree(q, FIT_DEGREE)
        if self.output_sigmoid is None:
            return self.expansions(offset)[:, q] @ (self.weights @ responses) ** q
        polynomial, at = self._fitted(self.output_sigmoid, responses, offset, FIT_DEGREE)
        return polynomial.diagonal(q, *at)

    def _fitted(self, outer: str, responses: Array, offset: Floats, degree: int) -> Fitted:
        at = self.weights @ responses, self.sums(offset), self.means, self.covariance
        return self._composite(outer).fitted(*at, degree)

    def _linear_kernel(self, factors: Floats, responses: Array, q: int) -> Array:
        kernel = self._sum_of_powers(factors, responses, q)
        return kernel + self.constant if q == 0 else kernel

    def _composite(self, outer: str) -> Composite:
        return Composite(self.sigmoid, outer, self.gains, self.constant)


def _check_degree(q: int, degree: int) -> None:
    if q > degree:
        raise ValueError(
            f"Polynomials of degree {degree} fitted to the units give no kernel of order {q}. "
            f"Use kernel({q}, degree={q}) or higher."
        )
