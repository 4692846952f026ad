"""Marmarelis and Zhao's networks, written as their equations. `v` holds the basis outputs."""

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.signal import lfilter
from scipy.special import expit, factorial, huber, xlogy

# Each sigmoid with its derivative.
SIGMOIDS = {
    None: (lambda u: u, np.ones_like),
    "tanh": (np.tanh, lambda u: np.cosh(u) ** -2.0),
    "arctan": (np.arctan, lambda u: 1 / (1 + u**2)),
    "logistic": (expit, lambda u: expit(u) * expit(-u)),
}


def with_constant(v):
    return np.column_stack([np.ones(len(v)), v])


def hidden_layer(v, weights, sigmoid, constant, coefs):
    """Eqs. 1, 2, 5 and 24: the units' values s, the sum f, and its derivative by each u."""
    function, derivative = SIGMOIDS[sigmoid]
    u, q = with_constant(v) @ weights.T, np.arange(1, coefs.shape[1] + 1)
    s = function(u)
    f = constant + np.sum(coefs * s[..., None] ** q, axis=(1, 2))
    return s, f, np.sum(coefs * q * s[..., None] ** (q - 1), axis=2) * derivative(u)


def predict(v, weights, sigmoid, constant, coefs, output):
    """Eq. 4."""
    return SIGMOIDS[output][0](hidden_layer(v, weights, sigmoid, constant, coefs)[1])


def bounded(values, v, linear, limit, ends):
    """Within `limit` of the linear part, but never moved to outside `ends` for that."""
    line = with_constant(v) @ linear
    return values.clip(np.minimum(line - limit, ends[1]), np.maximum(line + limit, ends[0]))


def errors(f, y, output, loss, weights=1.0):
    """The summed loss, and for each sample half its derivative and half its curvature in f."""
    kind, threshold = loss
    if kind == "logistic":
        parts = 2 * (np.logaddexp(0, f) - y * f), expit(f) - y, expit(f) * expit(-f)
    elif kind == "poisson":
        parts = 2 * (np.exp(f) - y + xlogy(y, y) - y * f), np.exp(f) - y, np.exp(f)
    else:
        function, derivative = SIGMOIDS[output]
        residual = function(f) - y
        parts = residual**2, residual * derivative(f), derivative(f) ** 2
    if kind == "huber":
        share = np.where(abs(residual) > threshold, threshold / (abs(residual) + 1e-300), 1)
        parts = 2 * huber(threshold, residual), share * parts[1], share * parts[2]
    losses, gradients, curvatures = (weights * part for part in parts)
    return losses.sum(), gradients, curvatures


def jacobian(features, slopes, moves):
    by_weights = slopes[:, :, None] * moves[:, None, :]
    return with_constant(
        np.hstack([part.reshape(len(part), -1) for part in (features, by_weights)])
    )


def loss_and_gradient(v, y, weights, sigmoid, constant, coefs, output, kind, shares=1.0):
    s, f, slopes = hidden_layer(v, weights, sigmoid, constant, coefs)
    loss, pull, _ = errors(f, y, output, kind, shares)
    powers = s[..., None] ** np.arange(1, coefs.shape[1] + 1)
    return loss, 2 * pull @ jacobian(powers, slopes, with_constant(v))


def normal_equations(v, y, weights, sigmoid, constant, coefs, output, kind, directions, shares=1.0):
    """The loss, half its gradient and JᵀWJ, by Hermite coefficients and along the directions."""
    s, f, slopes = hidden_layer(v, weights, sigmoid, constant, coefs)
    loss, pull, curvature = errors(f, y, output, kind, shares)
    degree = coefs.shape[1]
    hermite = hermevander(s, degree) / np.sqrt(factorial(np.arange(degree + 1)))
    columns = jacobian(hermite[..., 1:], slopes, with_constant(v) @ directions.T)
    return loss, pull @ columns, columns.T @ (curvature[:, None] * columns)


def separable(v, weights, polynomials):
    """Eqs. 18 and 24."""
    return sum(np.polyval(g[::-1], v @ w) for w, g in zip(weights, polynomials, strict=True))


def kernel(factors, responses, q):
    """Eqs. 16 and 25."""
    total = 0
    for term, response in zip(factors, responses, strict=True):
        for _ in range(q):
            term = np.multiply.outer(term, response)
        total = total + term
    return total


def series(kernels, rows):
    """Eq. 6, on rows of lagged inputs."""
    y = np.zeros(len(rows))
    for term in kernels:
        term = np.broadcast_to(term, (len(rows), *np.shape(term)))
        while term.ndim > 1:
            term = np.einsum("n...i,ni->n...", term, rows)
        y += term
    return y


def high_order_system(x):
    """Eqs. 26 to 28."""
    v1 = lfilter([0, 0.5], [1, -1.2, 0.6], x)
    v2 = lfilter([0, 0.1, 0.1], [1, -1.8, 1.1, -0.2], x)
    return (v1 + 0.8 * v2**2 - 0.6 * v1**2 * v2) * np.sin((v1 + v2) / 5)


def extremes(values, v, y, linear, count):
    """The largest departures, descending, with their errors; the range and the squared error."""
    departures = abs(values - linear[0] - v @ linear[1:])
    rows = np.column_stack([departures, y - values])[np.argsort(-departures)[:count]]
    return rows, [values.min(), values.max(), np.sum((y - values) ** 2)]
