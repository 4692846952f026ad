import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volterrakit as vk
from reference import networks as reference
from reference.filters import taps
from support import assert_close, generators

Network = vk.SeparableVolterraNetwork
FILTERS = np.array([[0.2, 0.8, 0.4, -0.4], [0.7, -0.1, -0.5, 0.5]])


def two_units(x):
    u = taps(x, 4) @ FILTERS.T
    return 1 + 2 * u[:, 0] + 0.3 * u[:, 0] ** 4 - 0.5 * u[:, 1] ** 2


def test_the_papers_high_order_system(rng):
    x, x_test = rng.normal(size=(2, 1024))
    network = Network(5, 7, n_lags=26).fit(x, reference.high_order_system(x))
    assert network.score(x_test, reference.high_order_system(x_test)) > 0.995
    assert network.n_parameters_ == 1 + 5 * (25 + 7)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_units_and_degree_are_found(rng, noise):
    x = rng.normal(size=2000)
    y = two_units(x) + noise * rng.normal(size=2000)
    network = Network("auto", "auto", n_lags=4).fit(x, y)
    tolerance = 1e-7 + noise / 5
    assert_close(network.weights_, FILTERS, tolerance)
    assert_close(network.polynomials_, [[0.5, 2, 0, 0, 0.3], [0.5, 0, -0.5, 0, 0]], tolerance)
    variances = [np.var(reference.separable(taps(x, 4)[3:], [w], [g]))
                 for w, g in zip(network.weights_, network.polynomials_, strict=True)]  # fmt: skip
    assert_close(network.importances_, variances / np.sum(variances))


def test_filters_that_are_not_smooth_are_found(rng):
    x = rng.normal(size=1500)
    y = taps(x, 30)[:, 4] * taps(x, 30)[:, 27]
    network = Network(degree=2, n_lags=30).fit(x, y + 0.05 * rng.normal(size=1500))
    assert len(network.weights_) == 2
    assert network.score(x, y) > 0.999


@pytest.mark.parametrize("basis", [vk.Taps(5), vk.Laguerre(3, 0.4), vk.Kautz(4, [0.3 + 0.3j])])
def test_attributes_and_kernels_reproduce_predict(rng, basis):
    x = rng.normal(3, 2, 400)
    network = Network(2, 3, basis=basis, initial="zero").fit(x, two_units(x / 2))
    y_hat, weights, polynomials = network.predict(x), network.weights_, network.polynomials_
    assert_close(np.linalg.norm(weights, axis=1), np.ones(2))
    assert_close(reference.separable(basis.filter(x), weights, polynomials), y_hat)
    kernels = [network.kernel(q, n_lags=40, about=0) for q in range(4)]
    assert_close(reference.series(kernels, taps(x, 40)), y_hat, 1e-9)
    responses = weights @ basis.impulse_responses(40)
    assert_close(kernels[3], reference.kernel(polynomials[:, 3], responses, 3))
    assert not network.kernel(4, n_lags=3).any()


def test_frequency_response_and_wiener_kernels(rng):
    polynomials = rng.normal(size=(2, 6))
    network, freqs = Network.from_parameters(FILTERS, polynomials), np.array([0, 0.1, -0.3])
    k = [network.kernel(q) for q in range(6)]
    phases = np.exp(-2j * np.pi * np.outer(freqs, range(4)))
    assert_close(network.frequency_response(2, freqs), phases @ k[2] @ phases.T)
    first = k[1] + 3 * 2 * np.einsum("abb", k[3]) + 15 * 4 * np.einsum("abbcc", k[5])
    assert_close(network.wiener_kernel(1, 2.0), first)
    assert_close(
        network.wiener_kernel(0, 2.0), k[0] + 2 * k[2].trace() + 12 * np.einsum("aabb", k[4])
    )


def test_odd_units_and_offsets_do_not_change_the_fit(rng):
    x = rng.normal(size=600)
    y = two_units(x) + 0.1 * rng.normal(size=600)
    plain = Network(2, 4, n_lags=4).fit(x, y)
    odd = Network(2, 4, n_lags=4).fit(1e-5 * x + 1, 1e6 * y - 1e8)
    assert_close((odd.predict(1e-5 * x + 1) + 1e8) / 1e6, plain.predict(x), 1e-6)
    assert_close(odd.kernel(2) / 1e16, plain.kernel(2, about="mean"), 1e-6)
    assert_close(odd.weights_, plain.weights_, 1e-6)


@given(generators, st.integers(1, 6), st.integers(1, 9), st.integers(1, 7))
def test_loss_and_gradient_of_given_parameters(rng, n_units, n_lags, degree):
    x, y = rng.normal(size=(2, 300))
    weights, polynomials = (
        rng.normal(size=(n_units, n_lags)),
        rng.normal(size=(n_units, degree + 1)),
    )
    network = Network.from_parameters(weights, polynomials)
    assert np.array_equal(network.weights_, weights)
    assert np.array_equal(network.polynomials_, polynomials)
    assert_close(network.predict(x), reference.separable(taps(x, n_lags), weights, polynomials))

    def loss_at(step):
        moved = weights + step * d_weights, polynomials + step * d_polynomials
        return np.mean((reference.separable(taps(x, n_lags), *moved) - y)[n_lags - 1 :] ** 2)

    d_weights, d_polynomials = rng.normal(size=weights.shape), rng.normal(size=polynomials.shape)
    loss, (by_weights, by_polynomials) = network.loss_and_gradient(x, y)
    assert loss == pytest.approx(loss_at(0))
    # An imaginary step gives the derivative without a difference, and so to full precision.
    slope = np.vdot(by_weights, d_weights) + np.vdot(by_polynomials, d_polynomials)
    assert slope == pytest.approx(loss_at(1e-30j).imag * 1e30)


def test_loss_of_a_trained_network_is_its_training_error(rng):
    x = rng.normal(2, 3, 500)
    y = two_units(x / 3) + rng.normal(size=500)
    network = Network(2, 2, basis=vk.Laguerre(3, 0.3), delay=1).fit(x, y)
    loss = np.mean((network.predict(x) - y)[network.warmup_ :] ** 2)
    assert network.loss_and_gradient(x, y)[0] == pytest.approx(loss)
    assert network.loss_curve_[-1] == pytest.approx(loss)
    x[2] = np.nan
    with pytest.raises(ValueError, match="NaN at index 2"):
        network.loss_and_gradient(x, y)


def test_pruning_keeps_the_units_that_are_needed(rng):
    x = rng.normal(size=1500)
    y = two_units(x) + 0.05 * rng.normal(size=1500)
    large = Network(5, 4, n_lags=4).fit(x, y)
    before = large.predict(x)
    small = large.prune(x, y, 2)
    assert_close(small.weights_, FILTERS, 0.01)
    assert (small.n_units, large.n_units) == (2, 5)
    assert np.array_equal(large.predict(x), before)
    assert small.prune(x, y, 1).score(x, y) < small.score(x, y) - 0.005
    with pytest.raises(ValueError, match="n_units must be at most 5"):
        large.prune(x, y, 6)


def test_unit_curves_are_the_polynomials_over_the_training_range(rng):
    x = rng.normal(1, 2, 500)
    network = Network(2, 4, n_lags=4).fit(x, two_units(x))
    u, added = network.unit_curves(50)
    seen = taps(x, 4)[3:] @ network.weights_.T
    assert_close(u[:, [0, -1]].T, [seen.min(axis=0), seen.max(axis=0)])
    want = np.polyval(network.polynomials_[0, ::-1], u[0])
    assert_close(added[0], want - want.mean())


def test_shares_and_summary(rng):
    x = rng.normal(size=5000)
    x = x - x.mean()
    network = Network(1, 2, n_lags=1).fit(x, x + x**2)
    rows = dict(network.summary().rows)
    assert rows["units"] == "1 of degree 2"
    assert rows["order 1 share"] == f"{x.var() / (x.var() + np.var(x**2)):.1%}"


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match="a row for each of the 2 unit"):
        Network.from_parameters(FILTERS, [[0, 1]])
    with pytest.raises(ValueError, match="weights holds NaN"):
        Network.from_parameters([[np.nan]], [[0, 1]])
    with pytest.raises(ValueError, match="was not trained"):
        Network.from_parameters([[1]], [[0, 1]]).unit_curves()


@pytest.mark.parametrize("index", [1, 150])
@pytest.mark.parametrize("name", ["x", "y"])
def test_the_gradient_refuses_a_bad_sample_in_the_warm_up_or_after_it(rng, name, index):
    signals = dict(zip("xy", rng.normal(size=(2, 300)), strict=True))
    signals[name][index] = np.nan
    network = Network.from_parameters(np.ones((1, 5)), [[0, 1]])
    with pytest.raises(ValueError, match=f"{name} holds NaN at index {index}"):
        network.loss_and_gradient(**signals)
