"""Arrays that are read block by block give what arrays in memory give."""

import h5py
import numpy as np
import pytest

import volterrakit as vk
from support import assert_close
from volterrakit.signals import samples


class Watched:
    """An array on disk that notes its largest read, and cannot be read whole."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.largest = array, array.shape, array.dtype, 0

    def __getitem__(self, rows):
        block = self.array[rows]
        self.largest = max(self.largest, len(block))
        return block


@pytest.fixture
def record(rng):
    x = rng.integers(-1000, 1000, 30_000).astype(np.int16)
    return x, (np.roll(x, 2) * (x / 1000) + rng.normal(size=len(x))).astype(np.float32)


@pytest.mark.parametrize("options", [{"n_lags": 5}, {"basis": vk.Laguerre(4), "penalty": None}])
def test_small_blocks_give_the_same_model(monkeypatch, record, options):
    whole = vk.VolterraRegressor(**options).fit(*record)
    want, score = whole.predict(record[0]), whole.score(*record)
    monkeypatch.setattr(samples, "BLOCK_VALUES", 2000)
    x, y = map(Watched, record)
    model = vk.VolterraRegressor(**options).fit(x, y)
    assert_close(model.predict(x), want, 1e-8)
    assert model.score(x, y) == pytest.approx(score)
    assert max(x.largest, y.largest) < 2500


def test_memmap_and_hdf5_in_and_out(tmp_path, record):
    model = vk.VolterraRegressor(n_lags=3, penalty=None)
    want = model.fit(*record).predict(record[0])
    np.save(tmp_path / "x.npy", record[0])
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    with h5py.File(tmp_path / "record.h5", "w") as file:
        model.fit(x, file.create_dataset("y", data=record[1]))
        outs = [np.memmap(tmp_path / "out", "f4", "w+", shape=x.shape)]
        for out in [*outs, file.create_dataset("out", x.shape, "f4")]:
            assert model.predict(x, out=out) is out
            assert_close(out[:], want, 1e-6)


def test_nothing_is_written_when_a_late_sample_is_bad(monkeypatch, record):
    model = vk.VolterraRegressor(n_lags=3, penalty=None).fit(*record)
    monkeypatch.setattr(samples, "BLOCK_VALUES", 2000)
    x, out = np.r_[record[0][:-1], np.nan], np.zeros(30_000)
    for target in (out, None):
        with pytest.raises(ValueError, match="index 29999"):
            model.predict(x, out=target)
    assert not out.any()


def test_an_unfit_out_is_refused(record):
    model, x = vk.VolterraRegressor(n_lags=3, penalty=None).fit(*record), record[0] * 1.0
    for out, message in [(x[::-1], "overlaps"), (x[1:].copy(), "shape"), (record[0], "floats")]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict(x, out=out)
