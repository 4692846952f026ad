"""The two kinds of hidden layer, in inner units, and their kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtri

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.basis import MAX_ENTRIES
from volterrakit.networks import distribution, series
from volterrakit.polynomial import packed
from volterrakit.polynomial.packed import Array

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
        entries = np.zeros(packed.count(m, q), responses.dtype)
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


@dataclass(frozen=True, eq=False)
class Perceptron(Layer):
    """`f = constant + gains @ sigmoid(s)`, or a second sigmoid of f. Each is "tanh" or "arctan"."""

    sigmoid: str
    gains: Floats
    constant: float
    output_sigmoid: str | None
    # Of f over the training sample.
    total_quantiles: Floats

    @property
    def n_parameters(self) -> int:
        return 1 + self.weights.size + 2 * len(self.weights)

    def activations(self, sums: Floats) -> Floats:
        """What each unit adds to f; units are along the last axis."""
        return self.gains * series.SIGMOIDS[self.sigmoid](sums)

    def compile(self) -> _core.Readout:
        units = self._affine, self.sigmoid, self.constant, self.gains[:, None]
        return _core.Network(*units, self.output_sigmoid).readout()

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
            spread = _gaussian_points(self.weights @ covariance @ self.weights.T)
            return self._mean_taylor_kernel(q, responses, self.sums(offset) + spread)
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
            return self._mean_taylor_kernel(q, responses, sums[None])
        factors = self.gains * series.taylor(self.sigmoid, sums, q)[:, q]
        return self._linear_kernel(factors, responses, q)

    def fitted_kernel(self, q: int, responses: Array, offset: Floats, degree: int) -> Array:
        """The kernel once each sigmoid is replaced by a polynomial."""
        if q > degree:
            raise ValueError(
                f"Polynomials of degree {degree} fitted to the units give no kernel of order {q}. "
                f"Use kernel({q}, degree={q}) or higher."
            )
        inner = self.expansions(offset, degree)[:, : q + 1]
        if self.output_sigmoid is None:
            return self._linear_kernel(inner[:, q], responses, q)
        total = self.constant + inner[:, 0].sum()
        outer = distribution.fitted_series(self.output_sigmoid, self.total_quantiles, degree, total)
        return self._over_units(_compose(outer[: q + 1], inner), responses, q)

    def _linear_kernel(self, factors: Floats, responses: Array, q: int) -> Array:
        kernel = self._sum_of_powers(factors, responses, q)
        return kernel + self.constant if q == 0 else kernel

    def _mean_taylor_kernel(self, q: int, responses: Array, sums: Floats) -> Array:
        """With an output sigmoid: the Taylor kernel, averaged over the rows of `sums`."""
        assert self.output_sigmoid is not None
        step = max(1, 2**20 // packed.count(len(self.gains), q))
        coefs = np.zeros(1)
        for part in np.split(sums, range(step, len(sums), step)):
            inner = self.gains[:, None] * series.taylor(self.sigmoid, part, q)
            outer = series.taylor(self.output_sigmoid, self.constant + inner[..., 0].sum(-1), q)
            coefs = coefs + _compose(outer, inner).sum(axis=0)
        return self._over_units(coefs / len(sums), responses, q)

    def _over_units(self, coefs: Floats, responses: Array, q: int) -> Array:
        """The kernel of a homogeneous polynomial in the units' sums."""
        entries = coefs / _core.multiplicities(len(self.gains), q)
        entries = packed.substitute(entries, self.weights @ responses, q)
        return packed.to_dense(entries, responses.shape[1], q)


def _compose(outer: Floats, inner: Floats) -> Floats:
    """The packed coefficients of degree q in t of `Σ_k outer[k] (Σ_j Σ_p inner[j, p] t_j^p)^k`.

    Here p runs from 1, and k and p up to q. By the multinomial theorem, the term with powers n_j
    is `Σ_k outer[k] k! [z^k] Π_j B_j(n_j)`, where `B_j(n) = [t^n] exp(z Σ_p inner[j, p] t^p)`.
    """
    *leading, n_units, size = inner.shape
    q = size - 1
    if packed.count(n_units, q) * max(size, n_units) > MAX_ENTRIES // 10:
        raise ValueError(
            f"With an output sigmoid, the kernel of order {q} mixes {n_units} units in "
            f"{packed.count(n_units, q):,} ways, which is too many. Use a lower order."
        )
    # From n B(n) = z Σ_p p inner[p] B(n - p). Axes: unit, n, power of z.
    bell = np.zeros((*leading, n_units, size, size))
    bell[..., 0, 0] = 1
    for n in range(1, size):
        for p in range(1, n + 1):
            bell[..., n, 1:] += p / n * inner[..., p, None] * bell[..., n - p, :-1]
    terms = packed.tuples(n_units, q)
    product = np.zeros((*leading, len(terms), size))
    product[..., 0] = 1
    for unit in range(n_units):
        factor, before = bell[..., unit, (terms == unit).sum(axis=1), :], product
        product = np.zeros_like(before)
        for k in range(size):
            product[..., k:] += factor[..., k, None] * before[..., : size - k]
    factorials = np.cumprod(np.r_[1.0, 1:size])
    return np.einsum("...tk,...k->...t", product, outer * factorials)


def _gaussian_points(covariance: Floats) -> Floats:
    """Evenly spread points of a centred Gaussian, the same on every call."""
    from scipy.stats import qmc

    values, vectors = np.linalg.eigh(covariance)
    uniform = qmc.Sobol(len(covariance), seed=0).random_base2(13)
    points = ndtri(uniform.clip(1e-12)) @ (vectors * np.sqrt(values.clip(0)))[:, ::-1].T
    return np.concatenate([points, -points])
