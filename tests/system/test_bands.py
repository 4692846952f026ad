import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import assert_close

FREQS = np.array([0, 0.07, -0.2, 0.5])


def lagged(x, delay, n_lags):
    """From rest, and with rest after the record."""
    padded = np.pad(x, 20)
    return np.column_stack([np.roll(padded, delay + lag)[20:-20] for lag in range(n_lags)])


def terms(x, delay):
    a, b = lagged(x, delay, 2).T
    return np.column_stack([np.ones(len(x)), a, b, a * a, a * b, b * b])


def least_squares(rng, delay=0, **settings):
    """A model of two outputs, and the textbook covariance of each one's coefficients."""
    x = 0.5 + 2 * rng.normal(size=600)
    design = terms(x, delay)
    y = design @ rng.normal(size=(6, 2)) + [0.1, 3] * rng.normal(size=(600, 2))
    y[-2:] = np.nan
    model = vk.VolterraRegressor(
        n_lags=2, penalty=None, delay=delay, initial="zero", missing="skip", **settings
    )
    variances = np.linalg.lstsq(design[:-2], y[:-2])[1] / (598 - 6)
    return model.fit(x, y), variances, np.linalg.inv(design[:-2].T @ design[:-2])


def textbook(rows, variances, inverse):
    shares = np.einsum("...i,ij,...j", rows, inverse, rows.conj()).real
    return np.sqrt(shares[..., None] * variances)


@pytest.mark.parametrize("delay", [0, 3, -2])
def test_predictions_have_the_textbook_errors(rng, delay):
    model, *covariance = least_squares(rng, delay)
    x = 3 * rng.normal(size=50)
    y, std = model.predict(x, return_std=True)
    assert_close(y, model.predict(x), 0)
    assert_close(std, textbook(terms(x, delay), *covariance), 1e-7)
    assert_close(model.predict(x[9:], x[:9], return_std=True)[1], std[9:])


@pytest.mark.parametrize("delay", [0, 3, -2])
def test_records_and_gaps_start_afresh(rng, delay):
    model, *covariance = least_squares(rng, delay)
    parts = [rng.normal(size=n) for n in (30, 1, 12)]
    want = [textbook(terms(part, delay), *covariance) for part in parts]
    for got, each in zip(model.predict(parts, return_std=True)[1], want, strict=True):
        assert_close(got, each, 1e-7)
    _, std = model.predict(np.r_[parts[0], np.nan, np.nan, parts[2]], return_std=True)
    assert_close(std, np.vstack([want[0], np.full((2, 2), np.nan), want[2]]), 1e-7)


def test_frequency_responses_have_the_textbook_errors(rng):
    model, *covariance = least_squares(rng, 3)
    z = np.exp(-2j * np.pi * FREQS)
    zero = 0 * z
    about = 1.5
    first = np.column_stack([zero, 1 + zero, z, 2 * about + zero, about * (1 + z), 2 * about * z])
    assert_close(
        model.frequency_response_std(1, FREQS, about), textbook(first, *covariance).T, 1e-7
    )
    a, b = np.meshgrid(z, z, indexing="ij")
    second = np.dstack([0 * a, 0 * a, 0 * a, 1 + 0 * a, (a + b) / 2, a * b])
    assert_close(model.frequency_response_std(2, FREQS), textbook(second, *covariance).T, 1e-7)
    assert_close(model.frequency_response_std(0, FREQS), model.kernel_std(0))


@pytest.mark.parametrize(
    "settings",
    [
        {"basis": vk.Laguerre(5, 0.5)},
        {"n_lags": 4, "loss": "huber"},
        {"n_lags": 4, "penalty": None, "fit_intercept": False},
        {"n_lags": 4, "penalty": vk.KernelPenalty(np.eye(4))},
    ],
)
def test_the_three_kinds_share_one_covariance(rng, settings):
    x = rng.normal(size=(1500, 2))
    y = x[:, 0] + x[:, 0] * x[:, 1] + lfilter([0.3], [1, -0.9], rng.normal(size=1500))
    model = vk.VolterraRegressor(**settings).fit(x, y)
    _, std = model.predict(np.tile([0.7, -2], (200, 1)), return_std=True)
    assert std[-1] == pytest.approx(model.kernel_std(0, about=[0.7, -2]), rel=0.01)
    # Parseval's theorem.
    powers = model.frequency_response_std(1, np.arange(64) / 64) ** 2
    assert_close(powers.mean(axis=1), np.sum(model.kernel_std(1, 64) ** 2, axis=1), 1e-6)


def test_products_that_a_large_fit_left_out_count(rng):
    x = rng.normal(size=400)
    u = lfilter([0.3], [1, -0.8], x)
    model = vk.VolterraRegressor(3, n_lags=30).fit(x, u + u**2 + u**3 + rng.normal(size=400) / 10)
    posterior = model.system_.outputs[0].posterior()
    assert len(posterior.means) < model.n_parameters_ - 1
    v = rng.normal(size=(20, 30))
    got = posterior.unknowns.left_out_at(v, posterior.unknowns.at(v, 1))
    drawn = [posterior.unknowns.left_out(0, v.T[:, :1], row)[0] for row in v]
    # All rows share the same few draws.
    assert np.mean(got / drawn) == pytest.approx(1, abs=0.3)


def test_bands_hold_under_coloured_noise(rng):
    x_test = rng.normal(size=100)
    kernel = [1, 0.5, -0.3]
    response = np.polyval(kernel[::-1], np.exp(-2j * np.pi * FREQS))
    of_predictions = []
    of_responses = []
    for _ in range(150):
        x = rng.normal(size=1000)
        y = lfilter(kernel, 1, x) + lfilter([0.2], [1, -0.9], rng.normal(size=1000))
        model = vk.VolterraRegressor(1, n_lags=6, penalty=None).partial_fit(x, y)
        y_hat, std = model.predict(x_test, return_std=True)
        of_predictions.append(((y_hat - lfilter(kernel, 1, x_test)) / std)[6:])
        missed = abs(model.frequency_response(1, FREQS) - response)
        of_responses.append(missed / model.frequency_response_std(1, FREQS))
    assert np.mean(np.square(of_predictions)) == pytest.approx(1, abs=0.25)
    assert np.mean(np.square(of_responses), axis=0) == pytest.approx(1, abs=0.35)


def test_long_inputs_on_disk_go_block_by_block(rng, tmp_path):
    x = rng.normal(size=300_000)
    model = vk.VolterraRegressor(n_lags=15, penalty=None, delay=-1)
    model.fit(x[:2000], x[:2000] + rng.normal(size=2000))
    np.save(tmp_path / "x.npy", x)
    out = np.empty(len(x))
    tracemalloc.start()
    y, std = model.predict(np.load(tmp_path / "x.npy", "r"), out=out, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y is out
    assert peak < 8 * len(x) * model.n_parameters_ / 3
    assert_close(std[-100:], model.predict(x[-200:], return_std=True)[1][-100:])
    lazy = model.predict(da.from_array(x[:9000], chunks=2000), return_std=True)[1]
    assert_close(pickle.loads(pickle.dumps(lazy)).compute()[:-1], std[:8999])


def test_models_without_errors_say_so_and_write_nothing(rng):
    x = rng.normal(size=300)
    network = vk.SeparableVolterraNetwork(1, 2, n_lags=2).fit(x, x + x**2)
    out = np.zeros(300)
    for model in network, vk.VolterraRegressor.from_kernels([0, [1, 2]]):
        with pytest.raises(ValueError, match="has no standard errors"):
            model.predict(x, out=out, return_std=True)
        with pytest.raises(ValueError, match="has no standard errors"):
            model.frequency_response_std(1, FREQS)
        with pytest.raises(ValueError, match="has no standard errors"):
            model.kernel_std(1)
    assert not out.any()
    with pytest.raises(ValueError, match="return_std"):
        network.predict(x, return_std="yes")
    spiking = vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=2)).fit(
        x, x > rng.normal(size=300)
    )
    with pytest.raises(ValueError, match="model_"):
        spiking.system_.prediction_std(x)


def test_a_chosen_basis_widens_the_bands(rng):
    x = rng.normal(size=1000)
    y = lfilter([0.3], [1, -0.7], x) + 0.3 * rng.normal(size=1000)
    chosen = vk.VolterraRegressor(1).fit(x, y)
    given = vk.VolterraRegressor(1, basis=chosen.basis_).fit(x, y)
    assert_close(chosen.kernel_std(1) ** 2, 1.5 * given.kernel_std(1) ** 2, 1e-6)
