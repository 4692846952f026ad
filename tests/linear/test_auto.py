from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.signal import lfilter

import volterrakit as vk
from reference import nowak
from reference.filters import taps
from reference.volterra import regressors, smooth_kernels, volterra
from support import assert_close, generators
from volterrakit.base.work import Work
from volterrakit.linear.auto import fit as auto
from volterrakit.linear.auto import primal
from volterrakit.linear.auto.dual import Dual
from volterrakit.linear.auto.primal import Primal
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.linear.auto.rescaled import Rescaled
from volterrakit.linear.auto.strongest import project, strongest_terms
from volterrakit.linear.auto.tuning import TuningData
from volterrakit.linear.sums import UnknownSums
from volterrakit.signals.samples import block_of_columns
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

SIZES = [4, 3, 2]
PRIOR = Prior(3.0, 0.8, {1: 2.0, 2: 0.5, 3: 0.1})


def prior_covariance(v):
    """The prior on the coefficients, with real Kronecker powers."""
    blocks = []
    for order, m in enumerate(SIZES, 1):
        i, j = np.indices((m, m))
        k = np.exp(-(i + j) / PRIOR.decay - (i - j) ** 2 / (2 * PRIOR.smoothness**2))
        k /= np.trace(k @ v[:, :m].T @ v[:, :m] / len(v))
        t = nowak.pack_matrix(m, order)
        blocks.append(PRIOR.scales[order] * t @ reduce(np.kron, [k] * order) @ t.T)
    return block_diag(*blocks)


def validator(kind, v, y, has_constant):
    filters = InputFilters((vk.Taps(SIZES),), (0,), Units.unchanged(1), np.zeros(1))
    family, work = PriorFamily(filters, TermLayout.of(filters.bases, 3), v.T @ v / len(v)), Work()
    tuning = TuningData(family, has_constant, work, len(v), np.ones(1), None, (v, y[:, None]))
    if kind == "dual":
        return Dual(family, v, y[:, None], has_constant, work)
    if kind == "primal":
        return Primal(family, tuning.statistics([1, 2, 3]), None, has_constant, work)
    base = Prior(PRIOR.decay, PRIOR.smoothness, {1: 1.0, 2: 3.0, 3: 0.5})
    terms = strongest_terms(family, base, 100, work)
    if kind == "projected":
        folds = [project(terms, fold, work) for fold in tuning.statistics([1, 2, 3])]
    else:
        folds = [
            UnknownSums(terms).statistics(
                block_of_columns(terms.variables(v[fold]), y[fold, None]), 1
            )
            for fold in tuning.slices
        ]
    return Rescaled(base, terms.degrees, folds, has_constant, work)


@pytest.mark.parametrize("kind", ["primal", "dual", "projected", "measured"])
@settings(max_examples=8)
@given(generators, st.booleans())
def test_every_route_gives_the_same_errors_and_their_gradient(kind, rng, has_constant):
    v, y = taps(rng.normal(size=83), 4), rng.normal(1, 1, 83)
    rows = regressors([v], [SIZES])[:, 1 - has_constant :]
    precision = block_diag(*[0] * has_constant, np.linalg.inv(prior_covariance(v)))
    want = nowak.blocked_errors(rows, y, lambda a, b: np.linalg.solve(a.T @ a + precision, a.T @ b))
    validate = validator(kind, v, y, has_constant).validate
    assert_close(validate(PRIOR, 0).errors, want, 1e-8)

    def total(step):
        return validate(PRIOR.from_logs(PRIOR.logs + step), 0).errors.sum()

    differences = [(total(step) - total(-step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_close(validate(PRIOR, 0).gradient(), differences, 1e-6)


def test_folds_share_one_factorisation_only_if_they_are_alike(monkeypatch, rng):
    x, y = rng.normal(size=(2, 40_000))
    steady, growing = taps(x, 4), taps(x * np.linspace(0.5, 1, len(x)), 4)
    assert len(validator("primal", growing, y, True).groups) == 5
    shared = validator("primal", steady, y + x, True)
    monkeypatch.setattr(primal, "ALIKE", 1e-9)
    apart = validator("primal", steady, y + x, True)
    assert (len(shared.groups), len(apart.groups)) == (1, 5)
    got, want = shared.validate(PRIOR, 0), apart.validate(PRIOR, 0)
    assert_close(got.errors, want.errors, 1e-5)
    assert_close(got.gradient(), want.gradient(), 0.1)


@pytest.mark.parametrize("route", ["statistics", "dual"])
def test_the_fit_and_its_error_bars_are_the_posterior(monkeypatch, rng, route):
    monkeypatch.setattr(TuningData, "tune", lambda *_: PRIOR)
    if route == "dual":
        monkeypatch.setattr(auto, "MAX_EXACT", 13)
    x, y = rng.normal(size=(2, 13))
    x = (x - x.mean()) / x.std()
    rows = regressors([taps(x, 4)], [SIZES])
    precision = block_diag(0, np.linalg.inv(prior_covariance(taps(x, 4))))
    covariance = np.linalg.inv(rows.T @ rows + precision)
    coefs, dof = covariance @ rows.T @ y, np.trace(covariance @ rows.T @ rows)
    errors = np.sqrt(covariance.diagonal() * np.sum((y - rows @ coefs) ** 2) / (13 - dof))

    model = vk.VolterraRegressor(3, n_lags=SIZES, warmup=0).fit(x, y)
    assert_close(np.r_[model.intercept_, model.coef_], coefs, 1e-8)
    assert model.dof_ == pytest.approx(dof)
    assert_close(model.kernel_std(1), errors[1:5], 1e-8)
    assert_close(model.kernel_std(2, 3), vk.symmetry.unpack(errors[5:11], 3, 2), 1e-8)


def record(rng, kernels, n, noise):
    x = rng.normal(size=n)
    return x, volterra(kernels, x) + noise * rng.normal(size=n)


def test_a_short_noisy_record_gains_far_over_least_squares(rng):
    kernels = smooth_kernels(20)
    x, y = record(rng, kernels, 600, 0.5)
    learned, plain = (vk.VolterraRegressor(n_lags=20, penalty=p).fit(x, y) for p in ("auto", None))
    errors = [np.sum((model.kernel(2) - kernels[2]) ** 2) for model in (learned, plain)]
    assert errors[0] < errors[1] / 10
    assert np.mean(abs(learned.kernel(2) - kernels[2]) < 1.96 * learned.kernel_std(2)) > 0.8


def test_clean_data_gives_the_least_squares_answer(rng):
    rough = rng.normal(size=(8, 8))
    kernels = [1, rng.normal(size=8), rough + rough.T]
    model = vk.VolterraRegressor(3, n_lags=8).fit(*record(rng, kernels, 3000, 0))
    assert model.orders_ == [1, 2]
    assert_close(model.kernel(2), kernels[2], 1e-6)


def test_each_output_keeps_the_orders_that_pay(rng):
    x, u = record(rng, smooth_kernels(6)[:2], 3000, 0)
    y = np.column_stack([u, u + u**2, (u - u.mean()) ** 3]) + 0.2 * rng.normal(size=(3000, 3))
    model = vk.VolterraRegressor(3, n_lags=6).fit(x, y)
    assert model.orders_ == [[1], [1, 2], [1, 3]]
    assert np.isnan(model.kernel_std(2)).all(axis=(1, 2)).tolist() == [True, False, True]
    with pytest.raises(ValueError, match=r"orders kept are \[1\]"):
        model.fit(x, y[:, 0]).kernel_std(2)


def test_a_plain_nonlinearity_in_a_short_noisy_record_is_not_shrunk_away(rng):
    k1 = smooth_kernels(12)[1]
    kernels = [0, k1, 0.5 * np.outer(k1, k1)]
    for _ in range(15):
        model = vk.VolterraRegressor(n_lags=12).fit(*record(rng, kernels, 500, 1.2))
        assert np.sum((model.kernel(2) - kernels[2]) ** 2) < 0.3 * np.sum(kernels[2] ** 2)


@pytest.mark.parametrize("n", [1500, 10_000])
def test_a_record_that_is_quiet_for_three_folds(rng, n):
    kernels = smooth_kernels(8)
    x = rng.normal(size=n) * np.where(np.arange(n) < 0.6 * n, 0.01, 1)
    model = vk.VolterraRegressor(n_lags=8).fit(x, volterra(kernels, x) + 0.01 * rng.normal(size=n))
    assert_close(model.kernel(2), kernels[2], 0.02)


def test_drift_is_seldom_taken_for_a_higher_order(rng):
    kept = []
    for _ in range(20):
        x = lfilter([0.3], [1, -0.95], rng.standard_t(3, 250))
        y = volterra(smooth_kernels(10)[:2], x) + lfilter([0.5], [1, -0.98], rng.normal(size=250))
        kept.append(vk.VolterraRegressor(n_lags=10).fit(x, y).orders_)
    assert kept.count([1]) >= 18


def test_more_terms_than_rows(rng):
    kernels = smooth_kernels(30)
    model = vk.VolterraRegressor(3, n_lags=30).fit(*record(rng, kernels, 300, 0.05))
    assert model.score(*record(rng, kernels, 1000, 0)) > 0.99


@pytest.fixture
def reduced(monkeypatch):
    monkeypatch.setattr(auto, "MAX_EXACT", 100)
    monkeypatch.setattr(auto, "N_REDUCED", 120)


@pytest.mark.usefixtures("reduced")
@pytest.mark.parametrize("n", [450, 20_000])
def test_the_reduced_fit_finds_smooth_kernels(rng, n):
    kernels = smooth_kernels(24)
    model = vk.VolterraRegressor(n_lags=24).fit(*record(rng, kernels, n, 0.1))
    assert model.dof_ < 121
    assert model.score(*record(rng, kernels, 1000, 0)) > 0.995
    assert np.mean(abs(model.kernel(2) - kernels[2]) < 1.96 * model.kernel_std(2)) > 0.8


@pytest.mark.usefixtures("reduced")
@pytest.mark.parametrize("n", [1000, 20_000])
def test_the_reduced_fit_gives_way_on_a_clean_rough_system(rng, n):
    rough = rng.normal(size=(24, 24))
    kernels = [0, rng.normal(size=24), rough + rough.T]
    model = vk.VolterraRegressor(n_lags=24).fit(*record(rng, kernels, n, 0))
    assert_close(model.kernel(2), kernels[2], 1e-6)


@pytest.mark.parametrize(
    "make", [np.sign, lambda x: x > 1.5, lambda x: np.sin(0.3 * np.arange(len(x)))]
)
def test_inputs_with_dependent_terms(rng, make):
    x = make(rng.normal(size=2000)) * 1.0
    y = volterra(smooth_kernels(6), x)
    assert vk.VolterraRegressor(3, n_lags=6).fit(x, y).score(x, y) > 1 - 1e-8


def test_too_few_rows_to_cross_validate(rng):
    with pytest.raises(ValueError, match="at least 5 rows"):
        vk.VolterraRegressor(n_lags=3).fit(*rng.normal(size=(2, 6)))
