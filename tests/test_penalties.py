import numpy as np
import pytest

import volterrakit as vk
from support import assert_close


def test_lowpass_frees_slow_kernels_and_penalises_fast_ones():
    r, window = vk.penalties.lowpass(40, 1 / 8), np.hanning(40)
    slow, fast = (window * np.cos(2 * np.pi * f * np.arange(40)) for f in (0.02, 0.3))
    assert_close(r @ r, r)
    assert np.trace(r) == pytest.approx(30)
    assert slow @ r @ slow < 1e-3 * slow @ slow
    assert fast @ r @ fast > 0.999 * fast @ fast


def test_subspace_projects_onto_dependent_rows(rng):
    rows = rng.normal(size=(2, 6))
    r = vk.penalties.subspace([*rows, rows.sum(axis=0)])
    assert_close(r, np.linalg.pinv(rows) @ rows)


def test_roughness_is_the_summed_squared_difference(rng):
    h = rng.normal(size=9)
    assert h @ vk.penalties.roughness(9, 3) @ h == pytest.approx(np.sum(np.diff(h, 3) ** 2))


def test_a_cutoff_in_hertz_is_refused():
    with pytest.raises(ValueError, match="cycles per sample"):
        vk.penalties.lowpass(40, 1000, 5)
