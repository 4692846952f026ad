"""Each Rust routine against its NumPy twin, on each instruction set."""

import numpy as np
import pytest
from core.cases import cases, loss_arguments
from hypothesis import given, settings
from hypothesis import strategies as st

from reference.filters import taps
from reference.networks import errors
from reference.volterra import crosses, energies, gram, regressors, spread
from support import assert_close, generators, instruction_sets
from volterrakit import _core
from volterrakit.signals.runs import from_mask
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout

pytestmark = instruction_sets


def expected_gram(case):
    return gram(case.rows[case.used], (case.y[case.used] - 0.5) / 2)


def predictor(case, coefs):
    outputs = [(Polynomial(case.layout, own).compile(), 1.0, 3.0) for own in coefs]
    return _core.Predictor(case.filters, outputs)


def expected_predictions(case, coefs):
    return np.where(np.isnan(case.x).any(axis=1)[:, None], np.nan, 1 + 3 * case.rows @ coefs.T)


@given(
    generators,
    st.integers(1, 7000) | st.just(150_000),
    st.integers(1, 3),
    st.sampled_from([0, 1e6]),
)
def test_spread(rng, n, n_channels, offset):
    values = offset + rng.normal(size=(n, n_channels))
    for got, want in zip(_core.spread(values, 2), spread(values), strict=True):
        assert_close(got, want, 1e-9)
    used = (rng.random(n) > rng.choice([1e-4, 0.02, 0.7])) | (np.arange(n) == 0)
    gapped = np.asarray(np.where(used[:, None], values, np.nan), order=rng.choice(["C", "F"]))
    for got, want in zip(
        _core.spread(gapped, 2, from_mask(used)), spread(values[used]), strict=True
    ):
        assert_close(got, want, 1e-8)
    for bad in (np.nan, np.inf):
        values[rng.integers(n), 0] = bad
        assert not np.isfinite(_core.spread(values, 2)[0, 0])


@given(
    generators,
    st.integers(1, 3),
    st.lists(st.integers(0, 200), max_size=6).map(sorted) | st.just(list(range(201))),
)
def test_energies(rng, n_channels, edges):
    values, units = rng.normal(size=(200, n_channels)), [(0.3, 2.0), (-1, 0.5), (0, 1)][:n_channels]
    values[rng.integers(200), 0] = np.nan
    assert_close(_core.energies(values, units, edges), energies(values, units, edges))


@given(cases(longest=9000))
def test_crosses(case):
    got = case.layout.compile().crosses(case.block, 2)
    assert_close(got, crosses(case.rows, (case.y - 0.5) / 2, case.runs))


@given(cases())
def test_regressors(case):
    assert_close(case.layout.compile().regressors(case.block, 2), case.rows[case.used, 1:])


@given(cases())
def test_distinct_moments(case):
    plan = _core.Moments(case.layout.compile(), case.y.shape[1])
    assert_close(plan.gram(case.block, 2), expected_gram(case))


@given(cases(), generators)
def test_weighted_moments(case, rng):
    weights = rng.random(len(case.used)) * (rng.random(len(case.used)) < 0.8)
    plan, roots = _core.Moments(case.layout.compile(), case.y.shape[1]), np.sqrt(weights)[:, None]
    want = gram(roots * case.rows[case.used], roots * (case.y[case.used] - 0.5) / 2)
    assert_close(plan.gram(case.block, 2, weights), want)
    every = np.full(len(case.x), np.nan)
    every[case.used] = weights
    block = _core.Block(
        case.filters, case.x, case.y, [(0.5, 2.0)] * case.y.shape[1], case.runs, every
    )
    assert_close(plan.gram(block, 2), want)


@given(
    cases(),
    generators,
    loss_arguments,
    st.integers(1, 7),
    st.booleans(),
)
def test_slopes(case, rng, loss, n_models, is_weighted):
    y = rng.integers(2 if loss[0] == "logistic" else 6, size=(len(case.x), 1))
    weights = rng.random(len(y)) if is_weighted else None
    block = _core.Block(case.filters, case.x, 0.5 + 2 * y, [(0.5, 2.0)], case.runs, weights)
    rows, shares = case.rows[case.used], weights[case.used] if is_weighted else 1.0
    coefs = rng.normal(size=(n_models, rows.shape[1])) / abs(rows).max(initial=1)
    losses, pulls, curvatures = zip(
        *[errors(rows @ own, y[case.used, 0], None, loss, shares) for own in coefs], strict=True
    )
    got = _core.Slopes(case.layout.compile(), n_models).sum(block, loss, coefs, 2)
    for pair in zip(got, [losses, pulls @ rows, np.mean(curvatures, axis=0)], strict=True):
        assert_close(*pair)


def test_weights_and_slopes_follow_their_rows_across_tasks(rng):
    v, y, weights = rng.normal(size=(70_000, 9)), rng.random((70_000, 1)), rng.random(69_000)
    block = _core.Block.of_columns(v, y, np.array([[0, 500], [1500, 70_000]]))
    layout, used = TermLayout((9,), ((9,), (9,), (5,))), np.r_[:500, 1500:70_000]
    rows, roots = regressors([v[used]], [[9, 9, 5]]), np.sqrt(weights)[:, None]
    got = _core.Moments(layout.compile(), 1).gram(block, 2, weights)
    assert_close(got, gram(roots * rows, roots * y[used]))
    coefs, plan = rng.normal(size=(1, rows.shape[1])) / 9, _core.Slopes(layout.compile(), 1)
    one, three = (plan.sum(block, ("logistic", 1), coefs, threads) for threads in (1, 3))
    assert all(map(np.array_equal, one, three))
    assert_close(one[2], errors(rows @ coefs[0], y[used, 0], None, ("logistic", 1))[2])
    assert_close(Polynomial(layout, coefs[0]).evaluate(v[used]), rows @ coefs[0])


@settings(max_examples=80)
@given(cases(kinds=["taps"], longest=3000), st.sampled_from([None, 40, 64, 256]))
def test_moments_by_shifts_and_by_fft(case, frame):
    plan = _core.Moments(case.layout.compile(), case.y.shape[1], case.layout.widths, frame)
    assert_close(plan.gram(case.block, 2), expected_gram(case))


@given(cases(), generators)
def test_moments_of_any_list_of_terms(case, rng):
    kept = [rng.random(order.n_terms) < 0.5 for order in case.layout.orders]
    groups = [order.factors[mask] for order, mask in zip(case.layout.orders, kept, strict=True)]
    plan = _core.Moments(_core.Terms(case.layout.width, groups), case.y.shape[1])
    entries = np.concatenate([[True], *kept, np.ones(case.y.shape[1], bool)])
    assert_close(plan.gram(case.block, 2), expected_gram(case)[np.ix_(entries, entries)])


@given(cases(), generators)
def test_prediction_from_any_start(case, rng):
    coefs, start = rng.normal(size=(2, case.rows.shape[1])), rng.integers(len(case.x))
    out = np.empty((len(case.x) - start, 2))
    predictor(case, coefs).predict(case.x, out, 2)
    assert_close(out, expected_predictions(case, coefs)[start:])


@given(cases(), generators)
def test_state_carries_across_blocks(case, rng):
    coefs = rng.normal(size=(1, case.rows.shape[1]))
    stream = predictor(case, coefs).stream(True)
    blocks = np.split(case.x, np.sort(rng.integers(0, len(case.x), 12)))
    joined = np.concatenate([stream.process(block) for block in blocks])
    assert_close(joined, expected_predictions(case, coefs)[:, 0])


@pytest.mark.parametrize(("lags", "frame"), [(None, None), ([30], None), ([30], 256)])
def test_a_plan_of_many_tasks_is_identical_on_any_threads(rng, lags, frame):
    x, y = rng.normal(size=(2, 5000, 1))
    filters = _core.Filters([(_core.Bank.taps(30), 0, 0.0, 1.0, 0.0)])
    block = _core.Block(filters, x, y, [(0.0, 1.0)], np.array([[0, len(x)]]))
    plan = _core.Moments(TermLayout((30,), ((30,), (30,), (9,))).compile(), 1, lags, frame)
    one, three = plan.gram(block, 1), plan.gram(block, 3)
    assert np.array_equal(one, three)
    assert_close(one, gram(regressors([taps(x[:, 0], 30)], [[30, 30, 9]]), y))


@pytest.mark.parametrize("n", [900, 3000, 30_000])
def test_moments_by_fft_in_several_shares_and_with_overlaps_of_overlaps(rng, n):
    x, y = rng.normal(size=(2, n, 1))
    filters = _core.Filters([(_core.Bank.taps(10), 0, 0.0, 1.0, 0.0)])
    block = _core.Block(filters, x, y, [(0.0, 1.0)], np.array([[0, n // 3], [n // 3 + 4, n]]))
    used = np.r_[: n // 3, n // 3 + 4 : n]
    plan = _core.Moments(TermLayout((10,), ((10,), (10,))).compile(), 1, [10], 32)
    one, three = plan.gram(block, 1), plan.gram(block, 3)
    assert np.array_equal(one, three)
    assert_close(one, gram(regressors([taps(x[:, 0], 10)], [[10, 10]])[used], y[used]))
