"""What a fitted state-space network does."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.signal import dimpulse, lfilter

import volterrakit as vk
from support import assert_close

Network = vk.StateSpaceNetwork
X = np.random.default_rng(0).normal(size=3000)
DELAY, SQUARE = 2, -0.03


def loop(x):
    """v(n) = 1.1 v(n - 1) - 0.5 v(n - 2) + 0.4 x(n - 2) + SQUARE v(n - 1)²"""
    v, late = np.zeros(len(x) + 2), np.r_[np.zeros(DELAY), x]
    for n in range(len(x)):
        v[n] = 1.1 * v[n - 1] - 0.5 * v[n - 2] + 0.4 * late[n] + SQUARE * v[n - 1] ** 2
    return v[:-2]


def shifts(response):
    return np.array(
        [np.r_[np.zeros(lag), response[: len(response) - lag]] for lag in range(len(response))]
    )


Y = loop(X)


@pytest.fixture(scope="module")
def model():
    return Network(2, 1, delay=DELAY, missing="skip").fit(X, Y)


def test_kernels_to_order_three(model):
    g = lfilter([1], [1, -1.1, 0.5], np.eye(1, 25)[0])
    earlier = np.pad(shifts(0.4 * g), [(0, 0), (1, 0)])[:, :25]
    k2 = SQUARE * np.einsum("l,li,lj->ij", g, earlier, earlier)
    assert_close(model.kernel(1, 25), 0.4 * g, 1e-3)
    assert_close(model.kernel(2, 25), k2, 0.01)
    # The odd part of the response to a pulse, less order 1, is the diagonal of order 3.
    up, down = (loop(sign * np.eye(1, 27)[0])[DELAY:] for sign in (1, -1))
    k3 = model.kernel(3, 25)
    assert_close(np.einsum("iii->i", k3), (up - down) / 2 - 0.4 * g, 0.05)
    assert_close(k3, k3.transpose(1, 2, 0))
    assert_close(model.kernel(1), model.kernel(1, len(model.kernel(1))))
    assert model.kernel(0) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("q", [1, 2, 3])
def test_frequency_responses_are_the_kernels_transforms(model, q):
    freqs, want = np.array([-0.1, 0, 0.07]), model.kernel(q, 60, about=0.5)
    for _ in range(q):
        want = np.tensordot(
            want, np.exp(-2j * np.pi * np.outer(DELAY + np.arange(60), freqs)), (0, 0)
        )
    assert_close(model.frequency_response(q, freqs, about=0.5), want, 1e-5)


def test_wiener_kernels_modes_and_paths_of_a_cascade():
    h, after = 0.6 * 0.5 ** np.arange(12), 0.3 * (-0.4) ** np.arange(12)
    u = lfilter([0.6], [1, -0.5], X)
    model = Network(2, 1).fit(X, lfilter([0.3], [1, 0.4], u**3))
    assert_close(
        model.wiener_kernel(1, 0.5, 12), 3 * 0.5 * h @ h * np.convolve(h, after)[:12], 0.01
    )
    before, behind, back = (dimpulse(path, n=12)[1][0][:, 0] for path in model.paths(0))
    assert_close(before / before[0], h / h[0], 0.01)
    assert_close(behind / behind[0], after / after[0], 0.01)
    assert abs(back).max() < 1e-3
    z, w = model.unit_curves(50)
    assert z.shape == w.shape == (1, 50)
    assert vk.principal_modes(model).functions.shape[1] == len(model.kernel(1))


def test_records_gaps_history_streams_and_dask(model, tmp_path):
    x = X.copy()
    x[[400, 401, 999]] = np.nan
    want, stream = model.predict(x), model.stream()
    assert np.flatnonzero(np.isnan(want)).tolist() == [400, 401, 999]
    assert_close(model.predict([x[:0], x[402:999], x[1000:]])[2], want[1000:])
    assert_close(model.predict(x[2000:], history=x[:2000]), want[2000:])
    assert_close(np.concatenate([stream.process(b) for b in np.split(x, [0, 1, 401, 1000])]), want)
    assert_close(model.predict(da.from_array(x, 333)).compute(), want)
    assert_close(model.predict(pd.Series(x).dropna()), want[~np.isnan(want)])
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=3000)
    assert_close(model.predict(da.from_array(x, 700), out=out), want)


def test_measured_outputs_set_the_state(model):
    x, y = X[1000:1200], Y[1000:1200]
    for each in x, da.from_array(x, 7):
        started = model.predict(each, X[998:1000], initial_output=y[:10])
        assert_close(np.asarray(started), y, 1e-3)
    assert abs(model.predict(x) - y).max() > 0.1
    assert model.score(x, y, X[998:1000], n_initial=10) > 1 - 1e-6
    assert vk.cross_validate(Network(2, 1, delay=DELAY), X, Y, 2).nmse.max() < 1e-4


@pytest.mark.parametrize("size", [30, 1e100])
def test_any_bounded_input_gives_a_bounded_output_that_settles(model, size):
    y = model.predict(np.r_[size * X, np.full(500, size), np.zeros(3000)])
    assert abs(y).max() < 20 * size
    assert np.ptp(y[-100:]) < 1e-6


def test_files_and_pickles(model, tmp_path):
    model.save(tmp_path / "model")
    for loaded in vk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(loaded.predict(X), model.predict(X))
        assert np.array_equal(loaded.kernel(2), model.kernel(2))
        assert (loaded.summary(), loaded.get_params()) == (model.summary(), model.get_params())
    assert repr(pickle.loads(pickle.dumps(model.system_))) == repr(model.system_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Network(129).fit(X, Y), "n_states"),
        (lambda _: Network(n_units=257).fit(X, Y), "n_units"),
        (lambda _: Network().fit(np.tile(X[:, None], 17), Y), "up to 16 inputs"),
        (lambda _: Network().fit(X[:6], Y[:6]), "at least 10 samples"),
        (lambda _: vk.ThresholdClassifier(Network()).fit(X, Y > 0), "spikes"),
        (lambda model: model.predict(X[:5], initial_output=Y[:6]), "longer than x"),
        (lambda model: model.predict([X, X], initial_output=Y[:6]), "must have 2"),
        (lambda model: model.score(X[:5], Y[:5], n_initial=5), "No rows"),
        (lambda model: model.paths(1), "unit"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
