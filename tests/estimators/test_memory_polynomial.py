import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone

import volterrakit as vk
from reference.baseband import amplifier, columns, late, noise, signal
from support import assert_close
from volterrakit.fitting import moments
from volterrakit.fitting.moments import Route
from volterrakit.linear import running

RNG = np.random.default_rng(0)
X = 0.3 * noise(RNG, 3000)
Y = amplifier(X) + 0.01 * noise(RNG, 3000)


def fixed(**settings):
    sizes = {"order": 3, "n_lags": 4, "cross": 2, "cross_lags": 2, "penalty": None}
    return vk.MemoryPolynomial(**sizes | settings)


def least_squares(model, records, weights=None):
    lags = [model.delay_ + m + e for _, m, d in model.terms_ for e in (0, d)]
    used = slice(max(0, *lags), min(0, *lags) or None)
    design = np.vstack([columns(x, model.terms_, model.delay_)[used] for x, _ in records])
    y = np.concatenate([y[used] for _, y in records])
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights[used])
    return np.linalg.lstsq(design * roots[:, None], y * roots)[0], len(y)


class OnDisk:
    def __init__(self, values):
        self.shape, self.dtype, self.values = values.shape, values.dtype, values

    def __getitem__(self, key):
        return self.values[key]


@pytest.mark.parametrize("route", [None, (), (64,)], ids=["tiles", "shifts", "FFT"])
@pytest.mark.parametrize(
    "sizes", [{}, {"delay": -7}, {"delay": 5, "cross_lags": 6}, {"order": 1}, {"cross": 0}], ids=str
)
def test_every_route_gives_least_squares(sizes, route, monkeypatch):
    def choose(_, taps, *rows):
        return Route() if route is None else Route(taps, *route)

    monkeypatch.setattr(moments, "choose_route", choose)
    model = fixed(**sizes).fit([X[:1000], X[1000:]], [Y[:1000], Y[1000:]])
    coefs, n_rows = least_squares(model, [(X[:1000], Y[:1000]), (X[1000:], Y[1000:])])
    assert_close(model.coef_, coefs, 1e-8)
    assert model.n_rows_ == n_rows
    assert_close(model.predict(X / 2), columns(X / 2, model.terms_, model.delay_) @ coefs, 1e-8)


def test_weights_and_gaps():
    weights, x = RNG.random(len(X)) * (RNG.random(len(X)) > 0.1), X.copy()
    model = fixed().fit(X, Y, weights)
    assert_close(model.coef_, least_squares(model, [(X, Y)], weights)[0], 1e-8)
    x[500] = np.nan
    with pytest.raises(ValueError, match="x holds NaN at index 500"):
        model.fit(x, Y)
    model = fixed(missing="skip").fit(x, Y)
    assert_close(model.coef_, fixed().fit([X[:500], X[501:]], [Y[:500], Y[501:]]).coef_)
    assert_close(model.predict(x), np.r_[model.predict(X[:500]), np.nan, model.predict(X[501:])])


@pytest.mark.parametrize(
    "wrap", [OnDisk, lambda v: da.from_array(v, 700), pd.Series, lambda v: v[:, None], list]
)
def test_other_kinds_of_array(wrap):
    want, got = (vk.MemoryPolynomial(2).fit(f(X), f(Y)) for f in (np.asarray, wrap))
    assert got.sizes_ == want.sizes_
    assert_close(got.predict(wrap(X)), want.predict(X), 1e-8)
    assert got.score(wrap(X), wrap(Y)) == pytest.approx(want.score(X, Y))
    assert vk.nmse(wrap(Y), wrap(0.9 * Y)) == pytest.approx(0.01)


def test_history_out_score_and_stream():
    model, out = fixed().fit(X, Y), np.zeros(len(X) - 100, np.complex128)
    whole = model.predict(X)
    assert model.predict(X[100:], history=X[:100], out=out) is out
    assert_close(out, whole[100:])
    assert 1 - model.score(X, Y) == pytest.approx(vk.nmse(Y[3:-2], whole[3:-2]))
    assert 1 - model.score(X[9:], Y[9:], X[:9]) == pytest.approx(vk.nmse(Y[9:-2], whole[9:-2]))
    stream = model.stream()
    first = stream.process(X[0])
    with pytest.raises(ValueError, match="infinity"):
        stream.process([1j, np.inf])
    joined = np.concatenate([first, *map(stream.process, np.split(X[1:], [0, 3, 50]))])
    assert_close(joined[stream.latency :], whole[:-2])


def test_pieces_equal_one_fit_and_survive_a_pause(monkeypatch, tmp_path):
    monkeypatch.setattr(running, "BUFFER_VALUES", 1600)
    monkeypatch.setattr(running, "BUFFER_ROWS", 400)
    x = np.r_[np.zeros(600), X[600:]]
    model = fixed()
    for part in np.split(np.arange(2000), [1, 3, 500, 550, 1800]):
        model = pickle.loads(pickle.dumps(model.partial_fit(x[part], Y[part])))
    model.save(tmp_path / "m.vk", resumable=True)
    model = vk.load(tmp_path / "m.vk").partial_fit(x[2000:], Y[2000:], new_record=True)
    want = fixed().fit([x[:2000], x[2000:]], [Y[:2000], Y[2000:]])
    assert_close(model.coef_, want.coef_, 1e-8)
    assert (model.n_rows_, model.peak_) == (want.n_rows_, want.peak_)
    after_fit = fixed().fit(x[:2000], Y[:2000]).partial_fit(x[2000:], Y[2000:])
    assert_close(after_fit.coef_, want.coef_, 1e-8)
    assert fixed(penalty="auto").partial_fit(X, Y).score(X, Y) > 0.999


def test_files_and_pickles_keep_everything(tmp_path):
    model = vk.MemoryPolynomial(2).fit(pd.DataFrame({"drive": X}), Y)
    model.save(tmp_path / "m.vk")
    for copy in (vk.load(tmp_path / "m.vk"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(X), model.predict(X))
        assert copy.summary() == model.summary()
        assert copy.system_.input_names == ("drive",)
        assert copy.get_params() == clone(model).get_params()


def test_the_held_out_error_of_a_large_model_is_that_of_refits():
    model = fixed(n_lags=50, cross=0, penalty="auto").fit(X, Y)
    design = columns(X, model.terms_, 0)[49:]
    error = 0
    for held in np.array_split(np.arange(len(design)), 5):
        others, y = np.delete(design, held, axis=0), np.delete(Y[49:], held)
        gram = others.conj().T @ others
        coefs = np.linalg.solve(
            gram + model.penalty_ * np.diag(gram.diagonal()), others.conj().T @ y
        )
        error += np.sum(abs(design[held] @ coefs - Y[49:][held]) ** 2)
    # The folds share the input's energy, so they differ a little from these.
    assert model.system_.held_out_nmse == pytest.approx(error / np.sum(abs(Y[49:]) ** 2), rel=0.02)


@pytest.mark.parametrize("value", [9.9e37, 1e300j, 30])
@pytest.mark.parametrize("channel", [0, 1])
def test_a_glitch_is_left_out(channel, value, monkeypatch):
    monkeypatch.setattr(running, "BUFFER_VALUES", 4000)
    monkeypatch.setattr(running, "BUFFER_ROWS", 1000)
    # The amplifier turns the phase, so a glitch in I alone disturbs both I and Q.
    y = np.exp(0.8j) * Y
    signals = [X.copy(), y.copy()]
    signals[channel][1234] = value * 10**channel
    for fit in vk.MemoryPolynomial().fit, fixed(penalty="auto").partial_fit:
        clean = clone(fit.__self__).fit(X, y)
        model = fit(*signals)
        assert model.outliers_.tolist() == [1234]
        assert model.peak_ == clean.peak_
        assert 1 - model.score(X, y) < 1.1 * (1 - clean.score(X, y))


def test_without_a_tuned_penalty_a_glitch_only_warns():
    y = np.where(np.arange(3000) == 700, 1e6, Y)
    with pytest.warns(UserWarning, match="first at index 700"):
        assert not len(fixed().fit(X, y).outliers_)
    assert fixed(outliers="drop").fit(X, y).outliers_.tolist() == [700]
    assert not len(fixed(penalty="auto", outliers="keep").fit(X, y).outliers_)


def test_a_real_peak_is_kept():
    x = np.where(np.arange(3000) == 700, 6, X)
    assert not len(vk.MemoryPolynomial().fit(x, 2j * x + 0.01 * noise(RNG, 3000)).outliers_)


@pytest.mark.parametrize("n_lags", [2, 90])
@pytest.mark.parametrize("pole", [0, 0.9])
def test_error_bars_hold(pole, n_lags, rng):
    scores = []
    for _ in range(60 // min(n_lags, 20)):
        x = lfilter([0.2], [1, -0.7], noise(rng, 3000))
        y = x - 0.1j * x * abs(x) ** 2 + lfilter([0.01], [1, -pole], noise(rng, 3000))
        model = fixed(n_lags=n_lags, cross=0).fit(x, y)
        truth = [{(0, 0, 0): 1, (2, 0, 0): -0.1j}.get(term, 0) for term in model.terms_]
        scores.append(abs(model.coef_ - truth) / model.coef_std_)
    assert 0.85 < np.sqrt(np.mean(np.square(scores))) < 1.15


def test_error_bars_are_stored(tmp_path):
    model = fixed().fit(X, Y)
    model.save(tmp_path / "m.vk")
    assert np.array_equal(vk.load(tmp_path / "m.vk").coef_std_, model.coef_std_)


@pytest.mark.parametrize("penalty", [None, "auto"])
def test_a_changing_gain_is_tracked(penalty):
    gains = np.repeat([1, 1.5j, -2], 1000)
    y = gains * late(X, -1) + 0.01 * noise(RNG, 3000)
    model = fixed(order=2, n_lags=2, cross=0, delay=-1, penalty=penalty)
    tracked = vk.track(model, X, y, window=1000, step=1000)
    coefs, errors = tracked.each(lambda m: m.coef_[0]), tracked.each(lambda m: m.coef_std_[0])
    assert np.all(abs(coefs - gains[::1000]) < np.minimum(4 * errors, 0.02))
    if penalty is None:
        alone = model.fit(X[1000:2001], y[1000:2001], sample_weight=np.arange(1001) < 1000)
        assert_close(tracked.models[1].coef_, alone.coef_, 1e-8)


@pytest.mark.parametrize(
    "system",
    [
        lambda x: late(amplifier(x), 37),
        lambda x: late(amplifier(x), -90),
        lambda x: amplifier(x) + 0.05 * late(amplifier(x), 30),
    ],
    ids=["late", "early", "echo"],
)
def test_defaults_find_the_amplifier_in_any_units(system, rng):
    x, fresh = signal(rng, 4000), signal(rng, 2000)
    y = system(x) + 0.02 * noise(rng, 4000)
    model, scaled = vk.MemoryPolynomial().fit(x, y), vk.MemoryPolynomial().fit(1e-9 * x, 1e7j * y)
    assert 1 - model.score(fresh, system(fresh)) < 2e-5
    assert 1 - model.score(2 * fresh, system(2 * fresh)) < 2e-2
    assert scaled.sizes_ == model.sizes_
    assert_close(scaled.predict(1e-9 * fresh), 1e7j * model.predict(fresh), 1e-5)


def test_a_linear_model_stays_linear_at_any_level():
    model = vk.MemoryPolynomial(1).fit(X, late(X, -1) + 0.5j * late(X, 2))
    assert model.delay_ == -1
    assert_close(model.coef_, [1, 0, 0, 0.5j], 1e-6)
    assert_close(model.predict(1e3 * X), 1e3 * model.predict(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vk.VolterraRegressor().fit(X, Y), "Complex data not supported.*MemoryPolynomial"),
        (lambda: fixed().fit(np.c_[X.real, X.imag], Y), "one complex channel"),
        (lambda: fixed().fit(X, Y[1:]), "equally long"),
        (lambda: fixed().fit(0 * X, Y), "x is zero"),
        (lambda: fixed().fit(1e200 * X, Y), "too large"),
        (lambda: fixed().fit(X[:20], Y[:20]), "cannot decide"),
        (lambda: fixed(n_lags=2000).fit(X, Y), "over the limit"),
        (lambda: fixed(cross=-1).fit(X, Y), "cross must be at least 0"),
        (lambda: fixed().predict(X), "not fitted"),
        (lambda: fixed().fit(X, Y).predict(X, out=X), "overlaps"),
        (lambda: vk.MemoryPolynomial().partial_fit(X, Y), "needs order"),
        (lambda: fixed().fit(X, Y).set_params(order=2).partial_fit(X, Y), "settings have changed"),
        (lambda: fixed().partial_fit(X[:3], Y[:3]).coef_, "No rows are left"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
