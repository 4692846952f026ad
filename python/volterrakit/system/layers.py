"""The two kinds of hidden layer, in inner units, and their kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtri

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.arguments import MAX_ENTRIES, Floats
from volterrakit.base.packed import Array
from volterrakit.system import series
from volterrakit.system.operations import Value, apply, horner
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout

# A fitted polynomial keeps this many terms, chosen from at most this many.
FITTED_TERMS = 400
CANDIDATE_TERMS = 200_000

FIT_DEGREE = 7

# A polynomial, and the responses, offset and covariance to take its kernels at.
Fitted = tuple[Polynomial, tuple[Array, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Composite:
    """`outer(constant + gains @ inner(s))`. `responses` give the change in each unit's sum s."""

    inner: str
    outer: str
    gains: Floats
    constant: float

    def taylor_kernel(self, q: int, responses: Array, sums: Floats) -> Array:
        """The Taylor kernel, averaged over the points in the rows of `sums`."""
        step = max(1, 2**20 // packed.n_tuples(len(self.gains), q))
        coefs = np.zeros(1)
        for part in np.split(sums, range(step, len(sums), step)):
            inner = self.gains[:, None] * series.taylor(self.inner, part, q)
            outer = series.taylor(self.outer, self.constant + inner[..., 0].sum(-1), q)
            coefs = coefs + _compose(outer, inner).sum(axis=0)
        entries = coefs / len(sums) / _core.multiplicities(len(self.gains), q)
        return packed.to_dense(packed.substitute(entries, responses, q), responses.shape[1], q)

    def wiener_kernel(self, q: int, responses: Array, sums: Floats, covariance: Floats) -> Array:
        root = _root(covariance)
        return self.taylor_kernel(q, responses, sums + _gaussian_points(len(root.T)) @ root.T)

    def fitted(
        self, responses: Array, sums: Floats, means: Floats, covariance: Floats, degree: int
    ) -> Fitted:
        """The polynomial that is nearest over Gaussian s with these moments.

        Composing a polynomial for each sigmoid will not do: its degree is the product of theirs,
        and its first orders predict nothing without the rest.
        """
        root = _root(covariance)
        z = _gaussian_points(len(root.T))
        inner = self.gains[:, None] * series.taylor(self.inner, means + z @ root.T, 1)
        outer = series.taylor(self.outer, self.constant + inner[..., 0].sum(axis=1), 1)
        # z is turned so that the output varies most along its first axes. Terms on those are kept.
        _, strengths, turn = np.linalg.svd(outer[:, 1:] * inner[..., 1] @ root, full_matrices=False)
        n_axes = len(turn)
        while packed.n_tuples(n_axes + 1, degree) > CANDIDATE_TERMS:
            n_axes -= 1
        turn = turn[:n_axes]
        shares = strengths[:n_axes] / (strengths[0] or 1)
        layout = TermLayout((n_axes,), ((n_axes,),) * degree)
        powers = np.zeros((1 + layout.n_terms, n_axes), np.uint8)
        for order in layout.orders:
            powers[order.span] = np.sum(order.factors[..., None] == np.arange(n_axes), axis=1)
        kept = np.argsort(powers @ -np.log(0.7 * shares + 1e-9), kind="stable")[:FITTED_TERMS]

        columns = np.ones((len(z), len(kept)))
        for values, exponents in zip(turn @ z.T, powers[kept].T, strict=True):
            columns *= hermevander(values, degree)[:, exponents]
        norms = np.linalg.norm(columns, axis=0)
        columns /= norms
        gram = columns.T @ columns + 1e-12 * np.eye(len(kept))
        coefs = np.zeros(len(powers))
        coefs[kept] = np.linalg.solve(gram, outer[:, 0] @ columns) / norms
        # Averaging a power over a Gaussian of variance -1 gives its Hermite polynomial.
        to_z = turn @ np.linalg.pinv(root)
        at = to_z @ responses, to_z @ (sums - means), -np.eye(n_axes)
        return Polynomial(layout, coefs), at


def _compose(outer: Floats, inner: Floats) -> Floats:
    """The packed coefficients of degree q in t of `Σ_k outer[k] (Σ_j Σ_p inner[j, p] t_j^p)^k`.

    Here p runs from 1, and k and p up to q. By the multinomial theorem, the term with powers n_j
    is `Σ_k outer[k] k! [z^k] Π_j B_j(n_j)`, where `B_j(n) = [t^n] exp(z Σ_p inner[j, p] t^p)`.
    """
    *leading, n_units, size = inner.shape
    q = size - 1
    if packed.n_tuples(n_units, q) * max(size, n_units) > MAX_ENTRIES // 10:
        raise ValueError(
            f"With an output sigmoid, the kernel of order {q} mixes {n_units} units in "
            f"{packed.n_tuples(n_units, q):,} ways, which is too many. Use a lower order."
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
        factor = bell[..., unit, (terms == unit).sum(axis=1), :]
        before = product
        product = np.zeros_like(before)
        for k in range(size):
            product[..., k:] += factor[..., k, None] * before[..., : size - k]
    factorials = np.cumprod(np.r_[1.0, 1:size])
    return np.einsum("...tk,...k->...t", product, outer * factorials)


def _root(covariance: Floats) -> Floats:
    """R with `R @ R.T = covariance`: its columns are the axes that vary, the longest first."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0)))[:, values >= 1e-12 * values[-1]][:, ::-1]


def _gaussian_points(n_axes: int) -> Floats:
    """Evenly spread standard normal points, the same on every call."""
    from scipy.stats import qmc

    points = ndtri(qmc.Sobol(n_axes, seed=0).random_base2(13).clip(1e-12))
    return np.concatenate([points, -points])


@dataclass(frozen=True, eq=False)
class Layer:
    """Each unit forms the sum `s = biases + weights @ v`."""

    # (n_units, width)
    weights: Floats
    biases: Floats
    # Of s over the training sample, as `series.summarise` gives them. None if not trained.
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
        n_units = len(self.weights)
        degree = self.polynomials.shape[1] - 1
        return 1 + n_units * (self.weights.shape[1] - 1 + degree)

    def activations(self, sums: Floats) -> Floats:
        """What each unit adds to the output; units are along the last axis."""
        return np.asarray(polyval(sums, self.polynomials.T, tensor=False))

    def compile(self) -> _core.Readout:
        constant = self.polynomials[:, 0].sum()
        coefs = self.polynomials[:, 1:]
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
        fits = [series.fitted_series(self.sigmoid, seen, degree, at) for seen, at in pairs]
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
