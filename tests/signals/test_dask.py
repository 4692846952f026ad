import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import volterrakit as vk
from reference.volterra import smooth_kernels, volterra
from support import assert_close
from volterrakit.linear.auto import fit as auto

RNG = np.random.default_rng(0)
X = RNG.normal(size=24_000) + np.linspace(0, 2, 24_000)
Y = volterra(smooth_kernels(8), X) + 0.3 * RNG.normal(size=len(X))
CHUNKS = ((9000, 3, 1, 200, 5796, 9000),)
SETTINGS = {
    "taps": {"n_lags": 8, "penalty": None},
    "slow pole": {"basis": vk.Laguerre(4, pole=0.9), "penalty": None, "delay": 5},
    "all automatic": {},
    "kernel penalty": {"n_lags": 8, "penalty": vk.KernelPenalty(np.eye(8), "cv")},
}


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", silence_logs=50, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def check_equals_memory(options, x):
    want = vk.VolterraRegressor(**options).fit(X, Y)
    model = vk.VolterraRegressor(**options).fit(x, da.from_array(Y, 7000))
    lazy = model.predict(x)
    assert isinstance(lazy, da.Array)
    assert_close(lazy.compute(), want.predict(X), 1e-8)
    assert model.score(x, Y) == pytest.approx(want.score(X, Y))


@pytest.mark.parametrize("name", SETTINGS)
def test_default_scheduler(name):
    check_equals_memory(SETTINGS[name], da.from_array(X, CHUNKS))


@pytest.mark.parametrize("name", SETTINGS)
def test_worker_processes(client, name):
    check_equals_memory(SETTINGS[name], da.from_array(X, CHUNKS))


def test_a_reduced_model(monkeypatch):
    monkeypatch.setattr("volterrakit.linear.auto.solver.SUMMED_TERMS", 30)
    monkeypatch.setattr(auto, "FIRST_TERMS", 40)
    monkeypatch.setattr("volterrakit.linear.auto.diagnostics.MAX_DENSE_TERMS", 10)
    check_equals_memory({"n_lags": 10}, da.from_array(X, CHUNKS))


def test_a_worker_that_dies_in_a_fit_is_replaced(client, tmp_path):
    def read(block, block_id):
        # The first read of this chunk is the survey's, and the second is for the moments.
        if block_id == (4,):
            with (tmp_path / "reads").open("a") as log:
                log.write(f"{os.getpid()}\n")
            if len((tmp_path / "reads").read_text().split()) == 2:
                os._exit(1)
        return block

    x = da.from_array(X, CHUNKS).map_blocks(read, meta=X[:0])
    model = vk.VolterraRegressor(**SETTINGS["taps"]).fit(x, Y)
    readers = (tmp_path / "reads").read_text().split()
    assert readers[2] != readers[1]
    assert_close(model.kernel(2), vk.VolterraRegressor(**SETTINGS["taps"]).fit(X, Y).kernel(2))


def test_records_channels_gaps_and_history():
    x, y = np.column_stack([X, X[::-1]]), np.column_stack([Y, Y**2])
    x[8990:9002] = np.nan
    options = {"n_lags": 3, "penalty": None, "missing": "skip", "baseline": "per_record"}
    xs, ys = np.split(x, [20_000]), np.split(y, [20_000])
    want = vk.VolterraRegressor(**options).fit(xs, ys)
    lazy = [da.from_array(record, (3000, 1)) for record in xs]
    model = vk.VolterraRegressor(**options).fit(lazy, ys)
    assert_close(model.baselines_, want.baselines_)
    assert_close(model.predict(lazy)[0].compute(), want.predict(xs[0]))
    assert_close(model.predict(lazy[1], history=lazy[0]).compute(), want.predict(x)[20_000:])


def test_the_first_bad_sample_is_named():
    x = X.copy()
    x[[9100, 20_000]] = np.nan
    with pytest.raises(ValueError, match="index 9100"):
        vk.VolterraRegressor(n_lags=3).fit(da.from_array(x, CHUNKS), Y)
