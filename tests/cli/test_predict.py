import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import volterrakit as vk
from support import assert_close
from volterrakit.cli import channels, predict
from volterrakit.signals import samples


@pytest.fixture
def model(run, table):
    model = vk.VolterraRegressor(basis=vk.Laguerre(3, 0.5), penalty=None)
    model.fit(table[["u", "w"]], table.z).save("model")
    return model


def test_the_prediction_is_the_last_column_at_full_precision(run, table, model, monkeypatch):
    monkeypatch.setattr(channels, "BLOCK", 300)
    assert run("predict model rig.csv --input u w --to out.csv") == (0, "", "")
    written = vk.read_recording("out.csv")
    assert list(written) == ["u", "w", "prediction"]
    np.testing.assert_array_equal(written["u"], table.u)
    assert_close(written["prediction"], model.predict(table[["u", "w"]]), 1e-14)
    assert run("predict model rig.csv --input 1 2").out == Path("out.csv").read_text()


@pytest.mark.parametrize("in_memory", [0, predict.IN_MEMORY])
def test_wav_and_npy_hold_the_prediction_alone(run, table, model, monkeypatch, in_memory):
    monkeypatch.setattr(predict, "BLOCK", 300)
    monkeypatch.setattr(predict, "IN_MEMORY", in_memory)
    np.savez("take.npz", left=table.u, right=table.w, fs=8000)
    for name in ("out.npy", "out.WAV"):
        assert run(f"predict model take.npz --input left right --to {name}") == (0, "", "")
    want, sound = model.predict(table[["u", "w"]]), vk.read_recording("out.WAV")
    assert_close(np.load("out.npy"), want, 1e-14)
    assert_close(sound["channel1"], want, 1e-6)
    assert sound.rate == 8000


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.wav"])
@pytest.mark.parametrize("kind", ["ahead", "spikes", "counts", "state space", "adaptive"])
def test_blocks_leave_no_seam_and_no_shift(run, table, monkeypatch, kind, name):
    ahead, fired = vk.VolterraRegressor(n_lags=6, delay=-3, penalty=None), table.y + table.w > 1
    options = {"spikes": fired} if kind in ("spikes", "counts") else {}
    if kind == "adaptive":
        (model := vk.AdaptiveVolterraFilter(n_lags=4)).process(table.u, table.y)
    else:
        model = {
            "ahead": ahead,
            "spikes": vk.ThresholdClassifier(ahead, spike_history=3),
            "counts": vk.CountRegressor(ahead, spike_history=3),
            "state space": vk.StateSpaceNetwork(2, 0, delay=-1),
        }[kind].fit(table.u, 1 * fired if options else table.y)
    model.save("model")
    want = (model.freeze() if kind == "adaptive" else model).predict(table.u, **options)
    for module, limit in [(predict, "BLOCK"), (channels, "BLOCK"), (samples, "BLOCK_VALUES")]:
        monkeypatch.setattr(module, limit, 300)
    monkeypatch.setattr(predict, "IN_MEMORY", 0)
    np.savez("take.npz", u=table.u, fired=fired)
    spikes = "--spikes fired" * bool(options)
    assert run(f"predict model take.npz --input u --to {name} --rate 80 {spikes}").status == 0
    assert_close(list(vk.read_recording(name).values())[-1], 1.0 * want, 1e-6)


def test_a_spike_history_asks_for_the_spikes(run, table):
    model = vk.ThresholdClassifier(vk.VolterraRegressor(1, n_lags=2), spike_history=2)
    model.fit(table.u, table.w > 1).save("model")
    assert "with --spikes" in run("predict model rig.csv --input u").err


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_names_the_file_and_leaves_nothing(run, table, model):
    code = """
import resource, sys
from volterrakit.cli import main
sys.stderr = sys.stdout
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for name in ("out.csv", "out.npy", "out.wav"):
    try:
        main(f"predict model rig.csv --input u w --rate 80 --to {name}".split())
    except SystemExit:
        pass
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert all(name in line for name, line in zip([".csv", ".npy", ".wav"], lines, strict=True))
    assert sorted(os.listdir()) == ["model", "rig.csv"]


def test_a_gap_stays_a_gap(run, table, model):
    table.loc[10, "w"] = np.nan
    table.to_csv("rig.csv", index=False)
    assert run("predict model rig.csv --input u w").status == 2
    run("predict model rig.csv --input u w --skip-missing --to out.csv")
    want = model.set_params(missing="skip").predict(table[["u", "w"]])
    assert np.isnan(want[10])
    assert_close(vk.read_recording("out.csv")["prediction"], want)


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "-2",
        "@SUM(A1)",
        "+x",
        "#n",
        "7",
        "nan",
        "true",
        'a,"b";=c\n=d',
        "prediction",
        "µ",
        "t",
    ],
)
def test_names_stay_text(run, name):
    np.savez("odd.npz", **{name: [1.0, 2.0, 3.0]})
    vk.VolterraRegressor.from_kernels([0, [2]]).save("model")
    run("predict model odd.npz --input 1 --to out.csv")
    (heading, x), (last, y) = vk.read_recording("out.csv").items()
    assert heading[0].isalpha()
    assert (x.tolist(), last, y.tolist()) == ([1, 2, 3], "prediction", [2, 4, 6])


def test_several_outputs_and_spikes_are_written(run, table):
    settings = {"n_lags": 3, "penalty": None}
    pair = vk.VolterraRegressor(**settings).fit(table.u, table[["y", "z"]])
    spikes = vk.ThresholdClassifier(vk.VolterraRegressor(**settings)).fit(table.u, table.y > 1)
    for model in (pair, spikes):
        model.save("model")
        run("predict model rig.csv --input u --to out.csv")
        _, *columns = vk.read_recording("out.csv").values()
        assert_close(np.squeeze(columns).T, model.predict(table.u).astype(float))
        assert run("show model").out == f"{model.summary()}\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input u", "names 1 channel(s), but the model has 2: 'u', 'w'"),
        ("--input w u", "in the model's order: 'u', 'w'"),
        ("--input u w --to rig.csv", "is read by this command"),
        ("--input u w --to model", "is read by this command"),
        ("--input u w --to out.wav", "needs a sampling rate"),
        ("--input u w --to out.xlsx", "writes .csv, .wav or .npy"),
    ],
)
def test_mistakes_are_refused(run, model, options, message):
    status, out, err = run(f"predict model rig.csv {options}")
    assert (status, out) == (2, "")
    assert message in err


def test_a_file_at_another_rate_is_refused_until_it_is_resampled(run):
    for rate in 100, 1000:
        time = np.arange(10 * rate) / rate
        u = np.sin(7 * time) + np.sin(19 * time)
        columns = np.column_stack([time, u, 2 * u])
        np.savetxt(f"{rate}.csv", columns, delimiter=",", header="time,u,z", comments="")
    fit = "fit 100.csv --input u --output z --order 1 --lags 1"
    assert run(f"{fit} --save model")[0] == 0
    assert vk.load("model").rate_ == pytest.approx(100)
    commands = ["predict model 1000.csv --input u", "score model 1000.csv --input u --output z"]
    for command in *commands, f"{fit} --test-file 1000.csv":
        status, _, message = run(command)
        assert status != 0
        assert "1,000 Hz, but the model was fitted at 100 Hz" in message
        assert "--rate 100 " in message
        assert run(f"{command} --rate 100")[0] == 0
