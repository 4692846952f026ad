"""Networks that are trained by stochastic gradients."""

import pickle
from dataclasses import replace

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import assert_close
from volterrakit.signals.error_filter import ErrorFilter
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.large import descent, gradients, pool, start, trainer
from volterrakit.state_space.large.soap import Soap


def smooth(x, pole):
    return lfilter([1 - pole], [1, -pole], x, axis=0)


def two_stages(x):
    return smooth(np.tanh(3 * smooth(np.tanh(2 * smooth(x, 0.5) + 0.3), 0.8) - 1), 0.4)


X, X_TEST = np.random.default_rng(0).normal(size=(2, 8000))
Y = two_stages(X)


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "MOST_STEPS", 500)
        patch.setattr(pool, "LEAST_LENGTH", 60)
        yield


@pytest.fixture(scope="module")
def network(short_training):
    return vk.StateSpaceNetwork(8, 12, n_jobs=2).fit(X, Y)


def error_of(model):
    return vk.nmse(two_stages(X_TEST)[100:], model.predict(X_TEST)[100:])


def test_it_learns_what_a_linear_model_cannot(network):
    assert (network.n_states_, network.n_units_, network.noise_) == (8, 12, "output")
    assert error_of(network) < 0.01 < 0.1 < error_of(vk.VolterraRegressor(1).fit(X, Y))
    assert network.loss_curve_[-1] < network.loss_curve_[0] / 10


def test_threads_and_storage_change_nothing(network):
    alone = vk.StateSpaceNetwork(8, 12, n_jobs=1).fit(X, Y)
    assert np.array_equal(alone.predict(X_TEST), network.predict(X_TEST))
    lazy = vk.StateSpaceNetwork(8, 12).fit(da.from_array(X, 3000), da.from_array(Y, 3000))
    assert error_of(lazy) < 0.01


def test_it_is_a_full_member(network, tmp_path):
    y_hat = network.predict(X_TEST)
    network.save(tmp_path / "a.vk")
    for copy in vk.load(tmp_path / "a.vk"), pickle.loads(pickle.dumps(network)):
        assert np.array_equal(copy.predict(X_TEST), y_hat)
    stream = network.stream()
    assert_close(np.concatenate([stream.process(p) for p in np.array_split(X_TEST, 3)]), y_hat)
    pulse = 1e-5 * np.eye(30)[0]
    rest = np.zeros(3000)
    response = (
        network.predict(pulse, history=rest) - network.predict(0 * pulse, history=rest)
    ) / 1e-5
    assert_close(network.kernel(1, 30), response, 1e-4)
    assert_close(network.linearize().impulse(n=30)[1][0][:, 0], response, 1e-4)
    gain = network.frequency_response(1, [0.0])
    assert_close(gain.real, [network.kernel(1, 2000).sum()], 1e-3)
    assert network.kernel(2, 10).shape == (10, 10)
    plant = network.dynamics()
    assert_close(
        plant.step(plant.steady_state(0), 1)[1], network.predict([1.0], history=rest), 1e-8
    )
    y = two_stages(X_TEST)
    assert vk.nmse(y[100:], network.forecast(X_TEST, y)[100:]) < error_of(network)


def test_it_stays_bounded_and_settles(network):
    wild = network.predict(np.r_[30 * X_TEST, np.zeros(5000)])
    assert abs(wild).max() < 100 * abs(Y).max()
    assert np.ptp(wild[-500:]) < 1e-4


def test_the_plot_names_only_the_strongest_units(network):
    axes = vk.plot.units(network)
    assert axes[1].get_title("left") == "The curves: 4 strongest of 12"
    assert len(axes[0].get_legend().texts) == 4
    plt.close("all")


def test_short_records_gaps_and_weights():
    x = np.split(X.copy(), 40)
    y = np.split(Y.copy(), 40)
    weights = [np.ones(200) for _ in x]
    x[3][50] = y[5][70:90] = np.nan
    y[7] += 100
    weights[7][:] = 0
    model = vk.StateSpaceNetwork(8, 12, missing="skip", baseline="shared").fit(x, y, weights)
    assert error_of(model) < 0.03


def test_a_tiny_record_gives_a_bounded_model():
    model = vk.StateSpaceNetwork(40, 9).fit(X[:60], X[:60] + 0.1 * X[:60] ** 2)
    assert (model.n_states_, model.n_units_) == (40, 9)
    assert abs(model.predict(X_TEST)).max() < 1e3


def test_with_no_sizes_a_linear_plant_of_many_modes_stays_linear(rng, monkeypatch):
    monkeypatch.setattr(trainer, "MOST_STATES", 8)
    monkeypatch.setattr(trainer, "LONG_ROWS", 5000)
    poles = 0.95 * np.exp(1j * np.linspace(0.3, 2.8, 7))
    y = sum(lfilter([1], np.poly([pole, pole.conjugate()]).real, X) for pole in poles)
    model = vk.StateSpaceNetwork().fit(X, y + 0.05 * y.std() * rng.normal(size=len(y)))
    assert model.n_units_ == 0
    assert model.n_states_ >= 14
    assert model.score(X, y) > 0.997


def test_identify_takes_a_large_network_where_the_search_stalls(monkeypatch):
    monkeypatch.setattr(trainer, "LONG_ROWS", 5000)
    monkeypatch.setattr("volterrakit.state_space.search.BUDGET", 0)
    found = vk.identify(X, Y, effort="quick")
    assert (found.winner.family, found.verdict) == ("ssn", "nonlinear")
    assert found.model.n_units_ > 8
    assert error_of(found.model) < 0.01


@pytest.fixture
def batch():
    return Batch(X[:, None], Y[:, None] / Y.std(), np.arange(len(X)), 1, bounds=[0, len(X)])


@pytest.fixture
def first(batch, rng):
    return start.widened(start.linear_start(batch, 2, 0.99), batch, 5, 4, 10, rng)


def test_the_start_has_the_linear_output_and_states_of_unit_variance(batch, first):
    linear = start.linear_start(batch, 2, 0.99)
    want = linear.run(batch.v, np.zeros(2))[0]
    assert_close(first.run(batch.v, np.zeros(5))[0][500:], want[500:], 1e-8)
    assert_close(start.trace_of(first, batch)[:, :5].std(axis=0), np.ones(5), 1e-2)


@pytest.mark.parametrize("error_filter", [None, ([1, -0.9], [1, 0.3])])
def test_a_gradient_is_that_of_the_weighted_filtered_errors(batch, first, rng, error_filter):
    short = batch.take(np.array([[0, 50]])).with_filter(ErrorFilter.of(error_filter))
    short = replace(short, weights=rng.random(50) + 0.5)
    short.y[20:23] = np.nan
    source = gradients.Gradients(short, first, 50, 0, rng)
    source.pieces = iter([(0, 0, 50)] * 16)
    n_weights = first.matrix.size + first.mix.size
    _, gradient = source.next(first.flat[:n_weights])
    starts = np.zeros((1, 5))
    want = short.pull_back(first, starts, short.errors(first, starts))[:n_weights]
    assert_close(gradient, want / 50, 1e-4)
    assert_close(short.normal_equations(first, starts)[0][-1, :n_weights], want)


def test_a_descent_that_diverges_backs_off(batch, first, rng):
    source = gradients.Gradients(batch, first, 50, 50, rng)
    settled, before = descent.descend(first, source, 400, 0.003, 0.99, lambda _: None)
    real_next = source.next
    seen = []

    def spoilt(weights):
        seen.append(weights.copy())
        loss, gradient = real_next(weights)
        return (np.nan, np.nan * gradient) if len(seen) == 20 else (loss, gradient)

    source.next = spoilt
    dynamics, losses = descent.descend(settled, source, 200, 0.003, 0.99, lambda _: None)
    assert np.array_equal(seen[20], seen[0])
    assert losses[-1] < 2 * before[-1]
    assert dynamics.radius <= 0.99


def test_soap_solves_a_badly_conditioned_problem(rng):
    left, right = (
        np.linalg.qr(rng.normal(size=(n, n)))[0] * np.geomspace(1, 0.01, n) for n in (6, 9)
    )
    weights = rng.normal(size=(6, 9))
    soap = Soap(6, 9)
    for step in range(1000):
        noisy = left.T @ weights @ right + 1e-9 * rng.normal(size=(6, 9))
        weights -= 0.05 * (1 - step / 1000) * soap.direction(left @ noisy @ right.T)
    assert abs(weights).max() < 0.05


def test_an_interrupted_fit_leaves_the_model_as_it_was(network, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = pickle.loads(pickle.dumps(network))
    monkeypatch.setattr(Soap, "direction", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -Y)
    assert np.array_equal(model.predict(X), network.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (vk.StateSpaceNetwork(129), "128"),
        (vk.StateSpaceNetwork(8, 257), "256"),
        (vk.StateSpaceNetwork(0, 9), "at least one state"),
        (vk.StateSpaceNetwork(33, noise="innovation"), "up to 32 states and 8 units"),
    ],
)
def test_bad_sizes(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
