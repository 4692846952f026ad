"""The float32 simulation of many stretches and its adjoint, against their twins."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import state_space as reference
from support import assert_close, generators, instruction_sets
from volterrakit import _core


def make_case(rng, n, m, p, k, count, length):
    matrix = rng.normal(size=(n + p, n + m + 1 + k)) / (n + k + 1) / 2
    mix = rng.normal(size=(k, n + m + 1)) / 2
    shapes = (count, length, m), (count, n), (count, length, p)
    x, starts, cotangents = (rng.normal(size=shape).astype("f4") for shape in shapes)
    weights = np.r_[matrix.ravel(), mix.ravel()].astype("f4")
    lanes = _core.Lanes((n, m, p, k), count, length)
    return SimpleNamespace(
        sizes=(n, m, p, k), given=(weights, x, starts), cotangents=cotangents, lanes=lanes
    )


cases = st.builds(
    make_case,
    generators,
    st.integers(1, 10),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0, 1, 4, 9]),
    st.sampled_from([1, 3, 17]),
    st.sampled_from([1, 5, 35]),
)


@instruction_sets
@settings(max_examples=12)
@given(cases)
def test_simulation_and_adjoint(case):
    want = reference.simulate_lanes(case.sizes, *case.given)
    gradients = []
    for threads in 1, 3:
        for got, expected in zip(case.lanes.simulate(*case.given, threads), want, strict=True):
            assert_close(got, expected, 1e-5)
        gradients.append(case.lanes.pull_back(case.cotangents, threads))
    assert_close(
        gradients[0], reference.pull_back_lanes(case.sizes, *case.given, case.cotangents), 1e-4
    )
    assert np.array_equal(*gradients)


@instruction_sets
def test_the_adjoint_against_finite_differences(rng):
    case = make_case(rng, 3, 2, 2, 5, 2, 40)
    weights, *rest = case.given
    case.lanes.simulate(*case.given, 1)
    directions = rng.normal(size=(4, len(weights)))

    def total(weights):
        return np.vdot(reference.simulate_lanes(case.sizes, weights, *rest)[0], case.cotangents)

    want = [(total(weights + step) - total(weights - step)) / 2e-6 for step in 1e-6 * directions]
    assert_close(directions @ case.lanes.pull_back(case.cotangents, 1), want, 1e-4)


def test_bad_calls_are_refused(rng):
    case = make_case(rng, 2, 2, 1, 1, 3, 5)
    weights, x, starts = case.given
    with pytest.raises(ValueError, match="no simulation"):
        case.lanes.pull_back(case.cotangents, 1)
    for given_ in (weights[1:], x, starts), (weights, x[1:], starts), (weights, x, starts[1:]):
        with pytest.raises(ValueError, match="wrong shape"):
            case.lanes.simulate(*given_, 1)
    with pytest.raises(ValueError, match="C order"):
        case.lanes.simulate(weights, np.asfortranarray(x), starts, 1)
    with pytest.raises(ValueError, match="a size is 0"):
        _core.Lanes((0, 1, 1, 1), 1, 1)
    with pytest.raises(ValueError, match="too many"):
        _core.Lanes((60_000, 1, 1, 1), 60_000, 60_000)
