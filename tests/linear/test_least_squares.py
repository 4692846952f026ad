import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import LinAlgWarning
from scipy.signal import lfilter

import volterrakit as vk
from reference.filters import convolve, kautz_responses, taps
from reference.volterra import projection, regressors, smooth_kernels, volterra
from support import assert_close, generators


def plain(*arguments, **options):
    return vk.VolterraRegressor(*arguments, penalty=None, **options)


@st.composite
def size_lists(draw):
    sizes = st.lists(st.integers(0, 4), min_size=(order := draw(st.integers(1, 3))), max_size=order)
    return draw(st.lists(sizes.filter(any), min_size=1, max_size=2))


@given(size_lists(), generators, st.booleans(), st.booleans(), st.sampled_from(["mean", "zero"]))
def test_the_fit_equals_lstsq(sizes, rng, recursive, intercept, initial):
    lengths, delay = rng.integers(200, 400, rng.integers(1, 4)), rng.integers(3)
    xs = [rng.normal(0.7, 1.3, (n, len(sizes))) for n in lengths]
    ys = [rng.normal(3, 1, (n, 2)) for n in lengths]
    basis = [vk.Laguerre(own, 0.4) if recursive else vk.Taps(own) for own in sizes]
    options = {"basis": basis, "delay": delay}
    model = plain(len(sizes[0]), fit_intercept=intercept, initial=initial, **options).fit(xs, ys)

    rests = np.concatenate(xs).mean(axis=0) * (initial == "mean")
    responses = kautz_responses(4, [0.4], 100) if recursive else np.eye(4)
    matrices = [
        regressors(
            [convolve(c, responses, delay, r) for c, r in zip(x.T, rests, strict=True)], sizes
        )
        for x in xs
    ]
    rows, y, got = (
        np.vstack([m[model.warmup_ :] for m in each]) for each in (matrices, ys, model.predict(xs))
    )
    assert_close(got, projection(rows[:, 1 - intercept :], y), 1e-8)
    assert_close(rows[:, 1:] @ model.coef_.T + model.intercept_, got, 1e-8)
    assert model.n_parameters_ == 2 * (rows.shape[1] - 1 + intercept)
    if initial == "mean":
        features = vk.VolterraFeatures(len(sizes[0]), **options).fit(xs).transform(xs)
        assert_close(np.vstack(features), np.vstack(matrices)[:, 1:])


def refractory_spikes(x):
    spikes = x > 1.8
    return spikes & ~np.roll(spikes, 1)


AWKWARD = {
    "int16": lambda x: np.round(x * 5000).astype(np.int16),
    "tiny": lambda x: x * 1e-5,
    "offset": lambda x: x + 1e4,
    "binary": np.sign,
    "ternary": lambda x: np.round(x).clip(-1, 1),
    "spikes": lambda x: x > 1,
    "refractory spikes": refractory_spikes,
}


@pytest.mark.parametrize("n", [3000, 60_000])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_inputs_are_fitted_exactly(rng, name, n):
    x = AWKWARD[name](rng.normal(size=n))
    y = volterra(smooth_kernels(8), (x - x.mean()) / x.std())
    assert_close(plain(3, n_lags=8).fit(x, y + 1e6).predict(x)[7:] - 1e6, y[7:], 1e-7)


def test_an_effect_stays_in_the_lowest_order_that_can_carry_it(rng):
    x = np.sign(rng.normal(size=3000))
    model = plain(3, n_lags=4).fit(x, x + 0.5 * np.roll(x, 1) * np.roll(x, 3))
    assert_close(model.kernel(1), [1, 0, 0, 0])
    assert abs(model.kernel(3)).max() < 1e-10
    assert model.dof_ == 1 + 4 + 6 + 4


def test_refinement_recovers_what_the_normal_equations_lose(rng):
    x = lfilter([1], np.poly([0.9] * 2), rng.normal(size=5000))
    x, kernels = x / x.std(), smooth_kernels(8)
    assert_close(plain(n_lags=8).fit(x, volterra(kernels, x)).kernel(2), kernels[2], 1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rng: np.sin(0.7 * np.arange(3000)), "does not determine the kernels"),
        (lambda rng: lfilter([1e-4], np.poly([0.9] * 5), rng.normal(size=3000)), "a ridge"),
    ],
)
def test_an_input_that_cannot_determine_the_kernels_is_reported(rng, make, message):
    x = make(rng)
    y = volterra(smooth_kernels(8), x)
    with pytest.warns(LinAlgWarning, match=message):
        model = plain(n_lags=8).fit(x, y)
    assert model.score(x, y) > 1 - 1e-9


@pytest.mark.parametrize("penalty", [None, "auto", vk.KernelPenalty(np.eye(3))])
def test_a_constant_output_gives_that_constant(rng, penalty):
    x, y = rng.normal(size=200), np.full(200, 0.1)
    model = vk.VolterraRegressor(n_lags=3, penalty=penalty).fit(x, y)
    assert np.array_equal(model.predict(x), y)
    assert model.score(x, y) == 1


def test_standard_errors_are_the_textbook_ones(rng):
    x, y = rng.normal(0.8, 2, (2, 300))
    rows = regressors([taps(x, 3)], [[3, 3]])[2:]
    noise = np.sum((y[2:] - projection(rows, y[2:])) ** 2) / (len(rows) - 10)
    errors = np.sqrt(noise * np.linalg.inv(rows.T @ rows).diagonal())
    model = plain(n_lags=3).fit(x, y)
    assert_close(model.kernel_std(0), errors[0])
    assert_close(model.kernel_std(1), errors[1:4])
    assert_close(model.kernel_std(2), vk.symmetry.unpack(errors[4:], 3, 2))


@pytest.mark.parametrize("options", [{"n_lags": 12}, {"basis": vk.Laguerre(6, 0.7)}])
def test_results_do_not_depend_on_the_thread_count(rng, options):
    x, y = rng.normal(size=(2, 200_000))
    one, three = (plain(n_jobs=n, **options).fit(x, y).predict(x) for n in (1, 3))
    assert np.array_equal(one, three)


def test_from_kernels_takes_uneven_asymmetric_and_missing_orders(rng):
    x, kernels = (
        rng.normal(size=(50, 2)),
        [1, rng.normal(size=(2, 5)), None, rng.normal(size=(2, 2) * 3)],
    )
    model = vk.VolterraRegressor.from_kernels(kernels)
    assert_close(model.predict(x), volterra([*kernels[:2], np.zeros((2, 1) * 2), kernels[3]], x))
    with pytest.raises(ValueError, match=r"kernels\[2\] must have shape"):
        vk.VolterraRegressor.from_kernels([0, np.ones(3), np.ones((3, 2))])


def test_memory_is_linear_in_the_outputs(rng):
    x, gains = rng.normal(size=100), rng.normal(size=3000)
    y = np.outer(x, gains) + 1e-3 * rng.normal(size=(100, 3000))
    tracemalloc.start()
    model = vk.VolterraRegressor(1, n_lags=1, penalty=None).fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2
    assert_close(model.kernel(1)[:, 0], gains, 1e-3)
