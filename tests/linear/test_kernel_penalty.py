import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

import volterrakit as vk
from reference import nowak
from reference.filters import convolve, kautz_responses, taps
from reference.volterra import products, regressors, smooth_kernels, volterra
from support import assert_close, generators

FORMS = {"product": nowak.product_penalty, "sum": nowak.sum_penalty}


def semidefinite(rng, size, rank):
    root = rng.normal(size=(size, rank))
    return root @ root.T


def fitted(x, y, *penalty, **options):
    return vk.VolterraRegressor(penalty=vk.KernelPenalty(*penalty), **options).fit(x, y)


@given(generators, st.sampled_from(list(FORMS)), st.sampled_from([17, 200]), st.integers(2, 3))
def test_equation_13_for_a_homogeneous_filter(rng, form, n, order):
    x, y, r = rng.normal(1, 3, n), rng.normal(size=n), semidefinite(rng, 5, 4 + (n < 20))
    rows, penalty = products(taps(x, 5), order)[4:], FORMS[form](r, order)
    options = {"order": order, "n_lags": [0] * (order - 1) + [5], "fit_intercept": False}
    model, solver = fitted(x, y, r, 0.7, form, **options), nowak.solver(rows, penalty, 0.7)
    assert_close(model.coef_, solver @ y[4:], 1e-8)
    assert model.dof_ == pytest.approx(np.trace(rows @ solver))
    noise = np.sum((y[4:] - rows @ model.coef_) ** 2) / (len(rows) - model.dof_)
    variances = noise * np.linalg.inv(rows.T @ rows + len(rows) * 0.7 * penalty).diagonal()
    assert_close(model.kernel_std(order), vk.symmetry.unpack(np.sqrt(variances), 5, order), 1e-5)


@given(generators, st.sampled_from(list(FORMS)))
def test_a_full_filter_on_a_basis_has_one_r_for_each_order(rng, form):
    x, y = rng.normal(2, 3, (2, 300))
    responses, r = kautz_responses(3, [0.3], 100), semidefinite(rng, 20, 20)
    projected = responses[:, :20] @ r @ responses[:, :20].T
    penalty = block_diag(
        np.zeros((4, 4)), FORMS[form](projected, 2), FORMS[form](projected[:2, :2], 3)
    )
    rows = regressors([convolve(x - x.mean(), responses)], [[3, 3, 2]])
    model = fitted(
        x, y, [None, r, r], 2.0, form, order=3, basis=vk.Laguerre([3, 3, 2], 0.3), warmup=0
    )
    assert_close(model.predict(x), rows @ nowak.solver(rows, penalty, 2.0) @ y, 1e-8)


@pytest.mark.parametrize(("n_lags", "size"), [(1, 4), (2, 8), (2, 2)])
def test_r_over_the_channels_of_an_array_or_the_lags_of_each(rng, n_lags, size):
    x, y, r = (
        rng.normal(0, [1, 2, 3, 4], (200, 4)),
        rng.normal(size=200),
        semidefinite(rng, size, size),
    )
    joint = np.kron(np.eye(4 * n_lags // size), r)
    rows = regressors([taps(c - c.mean(), n_lags) for c in x.T], [[n_lags] * 2] * 4)
    penalty = block_diag(0, joint, nowak.product_penalty(joint, 2))
    model = fitted(x, y, r, 0.3, n_lags=n_lags, warmup=0)
    assert_close(model.predict(x), rows @ nowak.solver(rows, penalty, 0.3) @ y, 1e-8)


@pytest.mark.usefixtures("equal_folds")
@pytest.mark.parametrize(("rule", "n"), [("gcv", 400), ("gcv", 40), ("cv", 400), ("cv", 45)])
def test_the_curve_is_the_criterion_and_the_strength_its_minimum(rng, rule, n):
    x, r = rng.normal(size=n), vk.penalties.roughness(8)
    y = 5 * volterra(smooth_kernels(8), x) + rng.normal(size=n)
    rows, penalty = (
        regressors([taps(x - x.mean(), 8)], [[8, 8]])[7:],
        block_diag(0, r, nowak.sum_penalty(r, 2)),
    )

    def criterion(strength):
        if rule == "gcv":
            return nowak.gcv(rows, y[7:], penalty, strength)
        errors = nowak.blocked_errors(
            rows, y[7:], lambda a, b: nowak.solver(a, penalty, strength) @ b
        )
        return errors.sum() / len(rows)

    model = fitted(x, y, r, rule, "sum", n_lags=8)
    strengths, scores = model.penalty_curve_
    assert_close(scores[20::5], list(map(criterion, strengths[20::5])), 1e-6)
    assert criterion(model.strength_) <= scores.min() * (1 + 1e-5)
    assert_close(model.coef_, fitted(x, y, r, model.strength_, "sum", n_lags=8).coef_, 1e-6)


def test_each_output_has_its_own_strength(rng):
    x = rng.normal(size=500)
    y = volterra(smooth_kernels(6), x)[:, None] + [0.01, 3] * rng.normal(size=(500, 2))
    alone = [fitted(x, own, np.eye(6), n_lags=6).strength_ for own in y.T]
    assert fitted(x, y, np.eye(6), n_lags=6).strength_ == pytest.approx(alone, rel=1e-3)
    assert alone[0] < alone[1] / 100


def test_a_huge_strength_leaves_the_fit_in_the_null_space(rng):
    x, y = rng.normal(size=(2, 300))
    model = fitted(x, y, vk.penalties.roughness(5, 1), 1e20, order=1, n_lags=5)
    slope = np.polyfit(taps(x, 5).sum(axis=1)[4:], y[4:], 1)[0]
    assert_close(model.kernel(1), np.full(5, slope), 1e-8)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        ((np.eye(7),), "size must be 8"),
        ((np.ones((8, 7)),), "square"),
        ((np.triu(np.ones((8, 8))),), "symmetric"),
        ((np.diag([1] * 7 + [-0.1]),), "semidefinite"),
        (([np.eye(8)],), "one for each order"),
        (([None, None],), "penalty=None"),
        ((np.eye(8), -1), "strength must be at least 0"),
        ((np.eye(8), "aic"), "'gcv', 'cv'"),
        ((np.eye(8), 1, "kron"), "form must be"),
        ((np.diag([1] + [0] * 7), 1), "singular.*form='sum'"),
        ((np.diag([1] + [0] * 7), "gcv"), "singular"),
        ((np.eye(8), 0), "strength above 0"),
    ],
)
def test_refusals(rng, penalty, message):
    with pytest.raises(ValueError, match=message):
        fitted(*rng.normal(size=(2, 30)), *penalty, n_lags=8)
