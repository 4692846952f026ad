from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss

import volterrakit as vk
from reference.volterra import smooth_kernels, volterra
from support import assert_close, generators

BASES = [
    vk.Taps(3),
    vk.Taps([4, 2, 1]),
    vk.Taps([0, 1, 3]),
    vk.Laguerre([3, 2, 2], pole=0.05),
    vk.Kautz(2, poles=[0.1j]),
    vk.FilterBank([[1, 2, 3, 0], [0, -1, 0.5, 1]]),
]


def noise_model(rng, basis, **options):
    """A third-order model with arbitrary kernels, and its input."""
    x = rng.normal(0.5, 2, (400, len(basis)))
    model = vk.VolterraRegressor(3, basis=basis, penalty=None, **options)
    return model.fit(x, 7 + rng.normal(size=400)), x


@given(st.lists(st.sampled_from(BASES), min_size=1, max_size=2), generators, st.booleans())
def test_kernels_reproduce_predict_through_equation_6(basis, rng, about_mean):
    delays = rng.integers(0, 3, len(basis))
    model, x = noise_model(rng, basis, delay=delays)
    kernels = [model.kernel(q, 16, about="mean" if about_mean else None) for q in range(4)]
    moved = [
        np.roll(column - about_mean * column.mean(), d)
        for column, d in zip(x.T, delays, strict=True)
    ]
    assert_close(volterra(kernels, np.transpose(moved))[20:], model.predict(x)[20:])
    flat = kernels[3].reshape((16 * len(basis),) * 3)
    assert all(np.array_equal(flat, flat.transpose(axes)) for axes in permutations(range(3)))


@given(st.sampled_from([None, "auto"]), st.integers(-6, 6), st.integers(-6, 6), generators)
def test_a_change_of_units_changes_kernels_as_it_must(penalty, x_power, y_power, rng):
    x = rng.normal(size=300)
    y = volterra(smooth_kernels(4), x) + 0.1 * rng.normal(size=300)
    a, b = 10.0**x_power, 10.0**y_power
    base = vk.VolterraRegressor(n_lags=4, penalty=penalty).fit(x, y)
    other = vk.VolterraRegressor(n_lags=4, penalty=penalty).fit(a * (x + 50), b * (y - 9))
    for q in (1, 2):
        assert_close(other.kernel(q, about=50 * a), base.kernel(q) * b / a**q, 1e-9)
        assert_close(other.kernel_std(q, about=50 * a), base.kernel_std(q) * b / a**q, 1e-6)


@pytest.mark.parametrize(
    ("draw", "is_zero"),
    [
        (lambda rng: rng.normal(0.7, 1, 900), True),
        (lambda rng: 1.0 * (rng.random(900) < 0.15), True),
        (lambda rng: -3.0 * rng.poisson(0.1, 900), True),
        (lambda rng: (rng.random(900) < 0.05) + rng.normal(0, 0.01, 900), True),
        (lambda rng: rng.normal(2, 1, 900), False),
        (lambda rng: rng.random(900), False),
        (lambda rng: -rng.random(900), False),
        (lambda rng: 1.0 * (rng.random(900) < 0.4), False),
        (lambda rng: 0.05 + (rng.random(900) < 0.02), False),
    ],
)
def test_the_operating_point_is_zero_for_centred_or_sparse_inputs(draw, is_zero, rng, tmp_path):
    x = draw(rng)
    model = vk.VolterraRegressor(1, n_lags=1, penalty=None, outliers="keep")
    model.fit(x, x).save(tmp_path / "model.vk")
    summed = vk.VolterraRegressor(**model.get_params()).partial_fit(x, x)
    for each in model, vk.load(tmp_path / "model.vk"), summed:
        assert_close(each.operating_point_, [0 if is_zero else x.mean()])


def test_a_file_without_an_operating_point_keeps_its_formats_rule(rng):
    x = rng.normal([2, 4], 1, (500, 2))
    system = vk.VolterraRegressor(1, n_lags=1, penalty=None).fit(x, x[:, 0]).system_
    fields = system.to_fields()
    for channel in fields["inputs"]:
        del channel["operating_point"]
    assert_close(system.from_fields(fields).operating_point, [0, x[:, 1].mean()])


def test_each_input_has_its_own_operating_point(rng):
    x = rng.normal([0.5, 90], [1, 4], (500, 2))
    model = vk.VolterraRegressor(n_lags=1, penalty=None).fit(x, np.sum(x**2, axis=1))
    assert_close(model.operating_point_, [0, x[:, 1].mean()])
    assert_close(model.kernel(1), [[0], [2 * x[:, 1].mean()]])
    assert abs(model.kernel(1, about=0)).max() < 1e-8
    assert f"x = 0, {x[:, 1].mean():.6g}" in model.summary()


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_the_frequency_response_is_the_transform_of_the_kernel(rng, basis):
    model, _ = noise_model(rng, [basis], delay=2)
    freqs = [-0.2, 0, 0.31]
    phases = np.exp(-2j * np.pi * np.outer(freqs, 2 + np.arange(16)))
    assert_close(model.frequency_response(2, freqs), phases @ model.kernel(2, 16) @ phases.T)


def test_wiener_kernels_are_the_cross_correlations_of_gaussian_input(rng):
    kernels = [0.3] + [rng.normal(size=(2,) * q) for q in range(1, 6)]
    model, (nodes, weights) = vk.VolterraRegressor.from_kernels(kernels), hermegauss(6)
    d = np.sqrt(2) * np.array(list(product(nodes, repeat=2)))
    weighted = (
        np.outer(weights, weights).ravel()
        / (2 * np.pi)
        * volterra(kernels, d[:, ::-1].ravel())[1::2]
    )
    assert_close(model.wiener_kernel(0, 2), weighted.sum())
    assert_close(model.wiener_kernel(1, 2), weighted @ d / 2)
    assert_close(
        model.wiener_kernel(2, 2), ((d.T * weighted) @ d - 2 * weighted.sum() * np.eye(2)) / 8
    )


def test_shapes_with_several_inputs_and_outputs(rng):
    model = vk.VolterraRegressor(n_lags=3).fit(rng.normal(size=(200, 2)), rng.normal(size=(200, 4)))
    assert model.kernel(0).shape == (4,)
    assert model.kernel(2, n_lags=5).shape == (4, 2, 5, 2, 5)
    assert model.kernel_std(1).shape == (4, 2, 3)
    assert model.frequency_response(1, [0.1]).shape == (4, 2, 1)
    assert not model.kernel(3).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kernel(2, n_lags=20_000), "at most 10000"),
        (lambda model: model.kernel(-1), "q must be at least 0"),
        (lambda model: model.kernel(1, about="median"), "about must be"),
        (lambda model: model.kernel(1, about=[1, 2]), "about must be a number"),
        (lambda model: model.frequency_response(1, [50.0]), "cycles per sample"),
        (lambda model: model.wiener_kernel(1, -1), "not be negative"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(vk.VolterraRegressor.from_kernels(smooth_kernels(4)))
