import h5py
import numpy as np
import pytest

import volterrakit as vk
from support import assert_close

MODEL = vk.VolterraRegressor.from_kernels([0, [1, 2, 3]])
X = np.arange(100.0)


def test_two_mappings_of_one_file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    x, out = (np.load(tmp_path / "x.npy", mmap_mode=mode) for mode in ("r", "r+"))
    with pytest.raises(ValueError, match="out"):
        MODEL.predict(x[:60], out=out[40:])
    assert np.array_equal(x, X)
    assert_close(MODEL.predict(x[:50], out=out[50:]), MODEL.predict(X[:50]))


def test_two_handles_of_one_dataset(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["y"] = X, X
        with pytest.raises(ValueError, match="out"):
            MODEL.predict(file["x"], out=file["x"])
        assert_close(MODEL.predict(file["x"], out=file["y"])[:], MODEL.predict(X))
