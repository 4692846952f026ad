"""predict, score and stream: warm-up, history, records and blocks."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volterrakit as vk
from reference.volterra import smooth_kernels, volterra
from support import assert_close, generators

RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, 1000)
Y = volterra(smooth_kernels(6), X) + 0.1 * RNG.normal(size=1000)
MODELS = [
    vk.VolterraRegressor(n_lags=6, delay=2, missing="skip").fit(X, Y),
    vk.VolterraRegressor(basis=vk.Kautz(3, [0.8, 0.5j]), missing="skip").fit(X, np.c_[Y, -Y]),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=["taps", "kautz"])


@each_model
def test_the_unknown_past_is_the_training_mean_unless_history_gives_it(model):
    assert_close(model.predict(X[:50]), model.predict(X[:50], history=np.full(900, X.mean())))
    whole = model.predict(X)
    first, second = model.predict([X[3:40], X[700:]], history=[X[:3], X[:700]])
    assert_close(first, whole[3:40])
    assert_close(second, whole[700:])
    assert model.predict(X[:0]).shape == (0, *whole.shape[1:])


@each_model
@given(generators)
def test_a_stream_equals_predict_for_any_blocks(model, rng):
    x = np.where(rng.random(1000) < 0.003, np.nan, X)
    stream, blocks = model.stream(), np.split(x, np.sort(rng.integers(0, 1000, 30)))
    stream.process(X[:7])
    stream.reset()
    assert_close(np.concatenate([stream.process(block) for block in blocks]), model.predict(x))


def test_a_refused_block_leaves_the_stream_as_it_was():
    model = vk.VolterraRegressor(n_lags=6).fit(X, Y)
    stream = model.stream()
    parts = [stream.process(X[:10]), stream.process(X[10]), stream.process([])]
    with pytest.raises(ValueError, match=r"NaN at index 1 of this block \(sample 12"):
        stream.process(np.array([0, np.nan]))
    with pytest.raises(ValueError, match=r"sample 11 is refused.*2 features"):
        stream.process(np.ones((5, 2)))
    assert_close(np.concatenate([*parts, stream.process(X[11:])]), model.predict(X))


@given(st.integers(0, 12))
def test_score_leaves_out_the_warm_up_that_history_does_not_cover(n_history):
    model, first = MODELS[0], max(n_history, 7)
    score = model.score(X[n_history:], Y[n_history:], history=X[:n_history])
    errors = (Y - model.predict(X))[first:]
    assert score == pytest.approx(1 - np.mean(errors**2) / Y[first:].var(), abs=1e-12)


@pytest.mark.parametrize(
    ("options", "warmup"),
    [
        ({"n_lags": [7, 3], "delay": 2}, 8),
        ({"n_lags": 7, "initial": "zero"}, 0),
        ({"n_lags": 7, "warmup": 30}, 30),
        ({"basis": vk.Laguerre(1, pole=0.5), "delay": 1}, 11),
        ({"basis": vk.Laguerre(3, pole=0.99), "delay": 9}, 148),
        ({"basis": vk.Laguerre(3, pole=0.99), "delay": 200}, 274),
    ],
)
def test_warm_up_and_rows(options, warmup):
    xs, ys = np.split(X, [5, 405]), np.split(Y, [5, 405])
    model = vk.VolterraRegressor(penalty=None, **options).fit(xs, ys)
    assert model.warmup_ == warmup
    assert model.n_rows_ == sum(max(0, len(x) - warmup) for x in xs)


def test_bad_history_is_refused():
    model = vk.VolterraRegressor(n_lags=6).fit(X, Y)
    with pytest.raises(ValueError, match="history holds NaN at index -2"):
        model.predict(X, history=[1, np.nan, 3])
    with pytest.raises(ValueError, match="one history for each record"):
        model.predict([X, X], history=X)


@each_model
def test_a_model_that_has_predicted_can_be_pickled(model):
    want = model.predict(X)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), want)


def test_nmse():
    assert vk.nmse([Y[:10], Y[10:]], [X[:10], X[10:]]) == pytest.approx(
        np.mean((Y - X) ** 2) / Y.var()
    )
    assert vk.nmse([0, 2, np.nan, 5], [0, 1, 0, np.nan], missing="skip") == 0.5
    assert vk.nmse(Y, Y[:, None]) == 0
    with pytest.raises(ValueError, match="constant"):
        vk.nmse([1, 1], [1, 2])


def test_the_summary_gives_size_fit_and_shares(rng):
    x = rng.normal(size=20_000)
    y = x + x**2 / np.sqrt(2) + 0.01 * rng.normal(size=len(x))
    rows = dict(vk.VolterraRegressor(3, n_lags=2).fit(x, y).summary().rows)
    assert rows["orders"] == "1, 2 (dropped: 3)"
    assert rows["parameters"] == "6"
    assert float(rows["training NMSE"][:-1]) == pytest.approx(0.005, rel=0.1)
    assert float(rows["order 2 share"][:-1]) == pytest.approx(50, abs=3)
