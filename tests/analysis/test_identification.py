import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.signal import butter, chirp, lfilter
from sklearn.base import clone

import volterrakit as vk
from support import assert_close, nmse


def quick(x, y, **settings):
    return vk.identify(x, y, effort="quick", **settings)


def kinds(found):
    return [finding.kind for finding in found.findings]


def smooth(x):
    return lfilter([0.5], [1, -0.5], x)


def curved(x):
    return smooth(x) + 0.5 * smooth(x) ** 2


@pytest.fixture
def x(rng):
    return rng.normal(size=2000)


@pytest.fixture
def noise(rng, x):
    return 0.02 * rng.normal(size=len(x))


@pytest.mark.parametrize(
    ("system", "family", "verdict"),
    [
        (smooth, "linear ssn", "linear"),
        (curved, "volterra", "nonlinear"),
        (lambda x: lfilter([0.2], [1, -0.8], np.tanh(3 * smooth(x))), "ssn", "nonlinear"),
    ],
)
def test_the_simplest_model_that_fits_wins(x, noise, rng, system, family, verdict):
    found, fresh = quick(x, system(x) + noise), rng.normal(size=1000)
    assert (found.winner.family, found.verdict, kinds(found)) == (family, verdict, [])
    assert nmse(found.model, fresh, system(fresh), 100) < 1e-3
    assert found.rms == pytest.approx(0.02, rel=0.2)
    assert found.model.n_rows_ > 0.95 * len(x) > found.winner.model.n_rows_
    assert found.model.missing == "raise"
    assert f"Verdict: {verdict}" in found.summary()


def test_unrelated_signals_are_unexplained(x, noise):
    assert quick(x, smooth(noise)).verdict == "unexplained"


def test_a_linear_model_that_leaves_a_square_is_not_called_linear(x, noise):
    found = vk.identify(x, curved(x) + noise, model=vk.VolterraRegressor(1))
    assert found.verdict == "nonlinear"
    assert "order 2" in found.conclusion


def test_feedback_is_named_and_gets_a_verdict(rng):
    # y(n) = 0.7 y(n - 1) + 0.3 u(n - 1) + noise, with u = reference - y.
    reference, shocks = (
        0.3 * rng.normal(size=3000),
        lfilter([0.3], [1, -0.95], rng.normal(size=3000)),
    )
    y = lfilter([0, 0.3], [1, -0.4], reference) + lfilter([1, -0.7], [1, -0.4], shocks)
    found = quick(reference - y, y)
    assert (found.verdict, kinds(found)[0]) == ("linear", "feedback")


@pytest.mark.parametrize("shift", [-9, 150])
def test_a_delay_of_either_sign_is_no_feedback(x, noise, shift):
    found = quick(x[:1800], np.roll(curved(x), shift)[:1800] + noise[:1800])
    assert (found.verdict, kinds(found)) == ("nonlinear", ["delay"])
    assert found.nmse < 0.003


@pytest.mark.parametrize("as_trials", [False, True])
def test_repeats_are_validated_within_one(rng, as_trials):
    x, fresh = np.tile(rng.normal(size=150), 20), rng.normal(size=2000)
    y = np.tanh(2 * curved(x)) + 0.01 * rng.normal(size=len(x))
    found = quick(list(x.reshape(10, -1)), list(y.reshape(10, -1))) if as_trials else quick(x, y)
    assert "periodic" in kinds(found)
    assert nmse(found.model, fresh, np.tanh(2 * curved(fresh)), 50) < 10 * found.nmse + 1e-3


def test_clock_drift_is_measured(rng):
    x, at = lfilter(*butter(6, 0.4), rng.normal(size=20_000)), np.arange(20_000)
    found = quick(x, CubicSpline(at, curved(x))(at * (1 - 2e-4)))
    assert (found.verdict, kinds(found)) == ("unexplained", ["clock drift"])
    assert float(found.findings[0].message.split()[4]) == pytest.approx(200, rel=0.05)


def test_drift_and_outliers_are_named_and_do_not_decide(x, noise):
    y = curved(x) + noise + np.linspace(-2, 2, len(x))
    y[100::400] = 300
    found = quick(x, y)
    assert (found.verdict, kinds(found)) == ("nonlinear", ["drift", "outliers"])
    assert nmse(found.model, x, curved(x), 50) < 0.03
    # The error that is reported is that of `predict`, which lacks the drift.
    assert found.rms > 1


def test_a_narrow_band_is_named(x, noise):
    slow = lfilter(*butter(8, 0.05), 5 * x)
    assert "narrow band" in kinds(quick(slow, smooth(slow) + noise))


def test_a_sweep_is_held_out_along_its_length(noise):
    x = chirp(np.arange(2000), 0.002, 2000, 0.45)
    assert quick(x, curved(x) + noise).nmse < 0.02


def test_counts_get_the_poisson_loss(x, rng):
    found = quick(x, rng.poisson(np.exp(0.7 * smooth(x))))
    assert isinstance(found.model, vk.CountRegressor)
    assert found.verdict == "linear"
    assert 0.7 < found.nmse < 0.95


def test_several_inputs_outputs_and_records(rng):
    xs = [pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"]) for _ in range(3)]
    ys = [
        pd.DataFrame({"p": curved(x.a), "q": x.a * x.b}) + 0.01 * rng.normal(size=(500, 2))
        for x in xs
    ]
    found = quick(xs, ys)
    assert found.model.score(xs, ys) > 0.998
    assert list(found.model.feature_names_in_) == ["a", "b"]
    assert found.rms == pytest.approx([0.01, 0.01], rel=0.3)


def test_results_repeat_and_the_arrays_stay(x, noise):
    x, y = x[:400], (np.tanh(curved(x)) + noise)[:400]
    x.flags.writeable = y.flags.writeable = False
    first, second = (quick(x, y, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_close(first.model.predict(x), second.model.predict(x), 1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"effort": "slow"}, "effort must be"),
        ({"holdout": 0}, "holdout must lie"),
        ({"y": np.ones(100)}, "y is constant"),
        ({"x": np.arange(20.0), "y": np.arange(20.0)}, "at least 50"),
        ({"y": np.r_[np.nan, np.arange(99)]}, "missing='skip'"),
    ],
)
def test_bad_input_is_refused(x, change, words):
    with pytest.raises(ValueError, match=words):
        vk.identify(**{"x": x[:100], "y": x[:100]} | change)


def amplified(n, bend, repeats=1):
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(n, 2)) @ [0.3, 0.3j], repeats)
    v = np.roll(x, 2) + 0.2j * np.roll(x, 3)
    return x, v * (1 - bend * abs(v) ** 2) + rng.normal(size=(len(x), 2)) @ [1e-3, 1e-3j]


@pytest.mark.parametrize(
    ("bend", "repeats", "family", "verdict", "findings"),
    [
        (0.1j, 1, "gmp", "nonlinear", []),
        (0, 1, "linear", "linear", []),
        (0.1, 4, "gmp", "nonlinear", ["periodic"]),
    ],
)
def test_complex_signals_get_a_memory_polynomial(bend, repeats, family, verdict, findings):
    x, y = amplified(3000, bend, repeats)
    found = vk.identify(x, y)
    assert isinstance(found.model, vk.MemoryPolynomial)
    assert (found.winner.family, found.verdict) == (family, verdict)
    assert [finding.kind for finding in found.findings] == findings
    assert found.rms**2 / np.mean(abs(y) ** 2) == pytest.approx(found.nmse, rel=0.2)
    assert 1 - found.model.score(x, y) < 1e-4


def test_a_memory_polynomial_can_be_assessed_and_cross_validated():
    x, y = amplified(3000, 0.1)
    model = vk.MemoryPolynomial(3, n_lags=4, cross=1, cross_lags=4)
    nmse = vk.identify(x, y, model=model).nmse
    assert vk.cross_validate(model, x, y).nmse.mean() == pytest.approx(nmse, rel=0.5)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_polynomial_that_misses_the_system_does_not_hold_the_networks_back(seed):
    def system(x):
        v1 = lfilter([0, 0.5], [1, -1.2, 0.6], x)
        v2 = lfilter([0, 0.1, 0.1], [1, -1.8, 1.1, -0.2], x)
        return (v1 + 0.8 * v2**2 - 0.6 * v1**2 * v2) * np.sin((v1 + v2) / 5)

    x, fresh = np.random.default_rng(seed).normal(size=(2, 1024))
    found = vk.identify(x, system(x))
    assert [candidate.family for candidate in found.candidates].count("svn") == 1
    assert nmse(found.model, 0.9 * fresh, system(0.9 * fresh), 100) < 5e-3


def test_distortion_that_foretells_the_input_is_no_feedback(rng):
    x = rng.normal(size=4000)
    for t in range(1, len(x)):
        x[t] += 2 * np.tanh(3 * x[t - 1]) - 0.8 * x[t - 1]
    found = quick(x, np.tanh(2 * x) + 0.1 * rng.normal(size=len(x)))
    assert (found.verdict, kinds(found)) == ("nonlinear", [])


def test_levels_do_not_decide_and_stay_in_the_error(rng):
    xs = list(rng.normal(size=(40, 80)))
    ys = [x + 0.3 * x**2 + index % 3 + 0.1 * rng.normal(size=80) for index, x in enumerate(xs)]
    found = quick(xs, ys)
    assert found.verdict == "nonlinear"
    assert found.model.score(xs, ys) > 0.98
    assert found.rms == pytest.approx(np.std([0, 1, 2]), rel=0.2)


def test_a_burst_shows_no_clock_drift(rng):
    x = np.r_[np.zeros(9000), rng.normal(size=3000), np.zeros(8000)]
    found = quick(x, curved(x) + 0.05 * rng.normal(size=len(x)))
    assert (found.verdict, kinds(found)) == ("nonlinear", [])


def test_a_model_that_follows_a_ramp_gains_nothing_over_one_that_sets_it_aside(rng):
    x = rng.normal(size=4000)
    found = quick(x, x + np.linspace(-4, 4, len(x)) + 0.5 * rng.normal(size=len(x)))
    assert (found.verdict, kinds(found)) == ("linear", ["drift"])
    assert nmse(found.model, x, x, 50) < 0.02


def test_error_bars_allow_for_the_basis_that_was_chosen(x, noise):
    y = np.convolve(x, [1, -0.5, 0.8, 0.1, -0.7, 0.4])[: len(x)] + 0.3 * x**2 + noise
    found = quick(x, y)
    assert found.winner.family == "volterra"
    given = clone(found.model).set_params(basis=found.model.basis_).fit(x, y)
    assert np.allclose(found.model.kernel_std(1), np.sqrt(1.5) * given.kernel_std(1))
