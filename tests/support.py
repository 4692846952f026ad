"""Comparisons and strategies that many tests share."""

import numpy as np
import pytest
from hypothesis import strategies as st

instruction_sets = pytest.mark.usefixtures("instruction_set")
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def assert_close(got, want, tolerance=1e-10):
    """Compares shapes, NaN positions, and values relative to the largest expected one."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    scale = np.nanmax(abs(want), initial=0) or 1
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def nmse(model, x, y, skipped=0):
    return np.mean((model.predict(x) - y)[skipped:] ** 2) / np.var(y[skipped:])
