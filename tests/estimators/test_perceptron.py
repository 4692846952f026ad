import mpmath
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss

import volterrakit as vk
from reference import networks as reference
from reference.filters import taps
from reference.networks import SIGMOIDS
from support import assert_close
from volterrakit.system import series

Perceptron = vk.ThreeLayerPerceptron
ACTIVATIONS = ["logistic", "tanh", "arctan"]
PRECISE = {"logistic": lambda u: 1 / (1 + mpmath.exp(-u)), "tanh": mpmath.tanh,
           "arctan": mpmath.atan, "linear": lambda u: u}  # fmt: skip


def fitted(rng, activation="logistic", output="linear"):
    x = rng.normal(0.3, 1.5, 800)
    u = taps(x, 2) @ [[0.5, 0.1], [0.2, -0.4]]
    y = 0.4 + 0.2 * np.tanh(u[:, 0]) + 0.15 * np.sin(u[:, 1] + 0.5)
    return x, y, Perceptron(3, activation, 2.5, output, n_lags=2).fit(x, y)


def by_the_equations(network, v):
    """Eqs. 2 to 5."""
    hidden = SIGMOIDS[network.activation][0](
        network.slope * (v @ network.weights_.T - network.offsets_)
    )
    output = None if network.output_activation == "linear" else network.output_activation
    return SIGMOIDS[output][0](network.intercept_ + hidden @ network.output_weights_)


@pytest.mark.parametrize("output", ["linear", *ACTIVATIONS])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_attributes_and_taylor_kernels_follow_the_equations(rng, activation, output):
    x, y, network = fitted(rng, activation, output)
    assert network.score(x, y) > 0.995
    assert_close(network.predict(x)[1:], by_the_equations(network, taps(x, 2))[1:])
    assert network.n_parameters_ == 3 * (2 + 2) + 1
    assert np.all(np.diff(network.importances_) <= 0)

    direction = np.array([0.6, -1.1])
    units = network.weights_ @ direction, network.offsets_, network.output_weights_

    def along(t):
        terms = [r * PRECISE[activation](2.5 * (w * t - o)) for w, o, r in zip(*units, strict=True)]
        return PRECISE[output](network.intercept_ + sum(terms))

    with mpmath.workdps(40):
        want = np.array(mpmath.taylor(along, 0, 5), float)
    kernels = [network.kernel(q, method="taylor") for q in range(6)]
    assert_close([reference.series([k], direction[None])[0] for k in kernels], want, 1e-9)


@pytest.mark.parametrize("sigmoid", ["tanh", "arctan"])
@pytest.mark.parametrize("at", [0.0, 0.3, -2.0, 25.0])
def test_taylor_coefficients_to_high_precision(sigmoid, at):
    with mpmath.workdps(80):
        want = np.array(mpmath.taylor(PRECISE[sigmoid], at, 15), float)
    np.testing.assert_allclose(series.taylor(sigmoid, np.array(at), 15), want, 1e-10, 1e-40)


@pytest.mark.parametrize("output", ["linear", "logistic"])
def test_fitted_kernels_predict_where_the_taylor_series_diverges(rng, output):
    x = rng.normal(size=2000)
    y = 0.5 + 0.3 * np.tanh(taps(x, 2) @ [1.2, 0.6] - 0.5)
    network = Perceptron(2, output_activation=output, n_lags=2).fit(x, y)

    def error(highest, **options):
        kernels = [network.kernel(q, **options) for q in range(highest + 1)]
        return vk.nmse(y[1:], reference.series(kernels, taps(x, 2))[1:])

    assert error(7, method="taylor") > 1
    assert error(7) < 0.01
    assert error(13, degree=13) < 0.001


@pytest.mark.parametrize("output", ["linear", "tanh"])
def test_kernels_about_another_level_describe_the_same_polynomial(rng, output):
    x, _, network = fitted(rng, output=output)
    about_zero, about_two = (
        [network.kernel(q, about=a, degree=4) for q in range(5)] for a in (0, 2)
    )
    rows = taps(x, 2)
    assert_close(reference.series(about_two, rows - 2), reference.series(about_zero, rows))


@pytest.mark.parametrize(("output", "tolerance"), [("linear", 1e-6), ("tanh", 2e-3)])
def test_wiener_kernels_are_gaussian_averages(rng, output, tolerance):
    network = fitted(rng, "logistic", output)[2]
    nodes, masses = hermegauss(120)
    z = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    weighted = np.outer(masses, masses).ravel() / (2 * np.pi) * by_the_equations(network, 1.5 * z)
    second = (z.T * weighted @ z - weighted.sum() * np.eye(2)) / (2 * 1.5**2)
    for q, want in enumerate([weighted.sum(), weighted @ z / 1.5, second]):
        assert_close(network.wiener_kernel(q, 1.5**2), want, tolerance)


def test_the_papers_high_order_system(rng):
    x, x_test = rng.normal(size=(2, 1024))
    network = Perceptron(n_lags=26).fit(x, reference.high_order_system(x))
    assert network.score(x_test, reference.high_order_system(x_test)) > 0.96


def test_a_noisy_system_with_no_linear_part_is_learned(rng):
    x = rng.normal(size=1500)
    y = (taps(x, 12) @ rng.normal(size=12)) ** 2
    network = Perceptron(4, n_lags=12).fit(x, y + y.std() / 2 * rng.normal(size=1500))
    assert network.score(x, y) > 0.95


def test_automatic_units_stop_at_one_sigmoid(rng):
    x = rng.normal(size=1000)
    y = np.arctan(taps(x, 3) @ [2, 1, -1]) + 0.05 * rng.normal(size=1000)
    assert_close(Perceptron("auto", "arctan", n_lags=3).fit(x, y).weights_, [[2, 1, -1]], 0.03)


def test_bad_settings_are_refused(rng):
    x, y, network = fitted(rng)
    with pytest.raises(ValueError, match="degree=8"):
        network.kernel(8)
    with pytest.raises(ValueError, match="method must be one of"):
        network.kernel(1, method="exact")
    with pytest.raises(ValueError, match="activation must be one of"):
        Perceptron(activation="relu").fit(x, y)
    with pytest.raises(ValueError, match="slope must be at least"):
        Perceptron(slope=0).fit(x, y)
    with pytest.raises(ValueError, match="gives only 0 to 1"):
        Perceptron(output_activation="sigmoid").fit(x, x)


@pytest.mark.parametrize("method", ["fit", "taylor"])
def test_the_frequency_response_is_that_of_the_same_kernel(rng, method):
    network = fitted(rng)[2]
    want = np.fft.fft(network.kernel(1, method=method), 8)[:4]
    assert_close(network.frequency_response(1, np.arange(4) / 8, method=method), want)
