import io
import json
import pickle
import re
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import volterrakit as vk
from support import assert_close
from volterrakit import SeparableVolterraNetwork as Separable
from volterrakit import ThreeLayerPerceptron as Perceptron
from volterrakit import VolterraRegressor as Volterra

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

VERSION_1 = Path(__file__).with_name("version1")

_rng = np.random.default_rng(0)
X = 0.4 + _rng.normal(size=600)
_U = lfilter([0.4], [1, -0.6], X)
Y = _U + 0.5 * _U**2 - 0.2 * _U**3 + 0.05 * _rng.normal(size=600)
# The first input is far from zero, so the operating point is neither zero nor the mean.
FRAME = pd.DataFrame({"pressure": 90 + 5 * X, "CO₂": _rng.normal(size=600)})
TWO = np.column_stack([Y + X * FRAME["CO₂"], _U + 0.05 * _rng.normal(size=600)])
BANK = _rng.normal(size=(3, 12))
ROUGH = vk.penalties.roughness(6)
QUICK = {"n_init": 1, "max_iter": 10}

MODELS = {
    "default": lambda: Volterra().fit(X, Y),
    "sizes by order": lambda: Volterra(3, basis=vk.Laguerre([9, 5, 3], 0.5), penalty=None).fit(
        X, Y
    ),
    "long reach": lambda: Volterra(basis=vk.Laguerre(5, 0.97), penalty=None).fit(X, Y),
    "no linear term": lambda: Volterra(n_lags=[0, 4], penalty=None, fit_intercept=False).fit(X, Y),
    "kautz": lambda: Volterra(basis=vk.Kautz(5, [0.5 + 0.4j, 0.3]), penalty=None).fit(X, Y),
    "filter bank": lambda: Volterra(basis=vk.FilterBank(BANK), penalty=None).fit(X, Y),
    "kernel penalty": lambda: Volterra(n_lags=6, penalty=vk.KernelPenalty([None, ROUGH])).fit(X, Y),
    "channels": lambda: Volterra(basis=[vk.Laguerre(4, 0.5), vk.Taps(2)], delay=[1, 0]).fit(
        FRAME, TWO
    ),
    "pieces": lambda: Volterra(n_lags=4).partial_fit(X[:99], Y[:99]).partial_fit(X[99:], Y[99:]),
    "dead time": lambda: Volterra().fit(X, np.roll(Y, 40)),
    "levels and a glitch": lambda: Volterra(n_lags=8).fit(
        np.split(X, 2), np.split(Y + np.repeat([0, 9], 300) + 1e30 * (np.arange(600) == 450), 2)
    ),
    "given kernels": lambda: Volterra.from_kernels([1, [1, 2, 3], None, np.ones((2, 2, 2))], 2),
    "separable": lambda: Separable(2, basis=vk.Laguerre(4, 0.5), **QUICK).fit(FRAME, TWO),
    "given network": lambda: Separable.from_parameters([[1, 2]], [[0.5, 1, 2]]),
    "perceptron": lambda: Perceptron(2, "arctan", 2.0, "tanh", n_lags=4, **QUICK).fit(X, Y / 20),
    "threshold": lambda: vk.ThresholdClassifier(Volterra(n_lags=4)).fit(X, Y > 0.8),
    "threshold network": lambda: vk.ThresholdClassifier(Separable(1, n_lags=3, **QUICK), 0.3).fit(
        X, np.where(Y > 0.8, 5, -1).astype(np.int8)
    ),
}
WITH_ERRORS = list(MODELS)[:11]


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    """A model, and the path of its file."""
    model, path = MODELS[request.param](), tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    return model, path


@pytest.fixture
def path(tmp_path):
    Volterra(n_lags=3, penalty=None).fit(X, Y).save(tmp_path / "model.vk")
    return tmp_path / "model.vk"


def assert_same(got, want):
    assert type(got) is type(want) or np.isscalar(want)
    if hasattr(want, "get_params"):
        assert_same(got.get_params(deep=False), want.get_params(deep=False))
    elif hasattr(want, "to_fields"):
        assert_same(repr(got), repr(want))
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def rewrite(path, edit_header=None, members=None, compression=zipfile.ZIP_STORED):
    """Edits a saved file. A member given as None is removed."""
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(contents["header.json"])
    if edit_header:
        edit_header(header)
    contents |= {"header.json": json.dumps(header), **(members or {})}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in contents.items():
            if data is not None:
                archive.writestr(name, data)


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_predictions_come_back_identical(saved):
    model, path = saved
    x, loaded = FRAME if model.n_features_in_ == 2 else X, vk.load(path)
    assert_same(loaded.predict(x), model.predict(x))
    assert_same(pickle.loads(pickle.dumps(loaded)).predict(x), model.predict(x))


def test_settings_attributes_and_kernels_come_back_whole(saved):
    model, path = saved
    loaded = vk.load(path)
    assert_same(clone(loaded), model)
    assert loaded.summary() == model.summary()
    inner = [getattr(each, "model_", each) for each in (loaded, model)]
    for got, want in [(loaded, model), inner]:
        for name in dir(want):
            if name.endswith("_") and not name.startswith("_") and hasattr(want, name):
                assert_same(getattr(got, name), getattr(want, name))
    for q in range(4):
        assert_same(*(each.kernel(q, 5) for each in inner))


def test_a_loaded_model_saves_to_the_same_bytes(saved, tmp_path):
    vk.load(saved[1]).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved[1].read_bytes()


def test_the_file_is_small_and_holds_no_samples(saved):
    data = saved[1].read_bytes()
    assert len(data) < 50_000
    for sample in np.r_[X, Y, FRAME["pressure"]]:
        assert struct.pack("<d", sample) not in data
        assert repr(float(sample)).encode() not in data


@pytest.fixture
def as_large(saved, tmp_path, monkeypatch):
    """The model, loaded from a file that has no room for its covariance."""
    monkeypatch.setattr("volterrakit.system.feed_forward.MOST_SAVED_VALUES", 0)
    saved[0].save(tmp_path / "large")
    return vk.load(tmp_path / "large")


@pytest.mark.parametrize("saved", WITH_ERRORS, indirect=True)
def test_a_plain_file_keeps_every_band(saved):
    x = np.random.default_rng(0).normal(size=(30, saved[0].n_features_in_))
    if saved[0].system_.input_names:
        x = FRAME[:30]
    loaded = vk.load(saved[1])
    for band in (
        lambda model: model.predict(x, return_std=True)[1],
        lambda model: model.frequency_response_std(np.hstack(model.orders_).max(), [0, 0.2]),
        lambda model: model.kernel_std(0, about=7),
    ):
        assert_close(band(loaded), band(saved[0]), 1e-12)


@pytest.mark.parametrize("saved", WITH_ERRORS, indirect=True)
def test_standard_errors_are_kept_at_any_length(saved, as_large):
    model, loaded = saved[0], as_large
    for q in {0, 1, 2} & {0, *np.hstack(model.orders_).tolist()}:
        for n_lags, about in [(None, None), (2, 0), (40, "mean")]:
            want = model.kernel_std(q, n_lags, about)
            assert_close(loaded.kernel_std(q, n_lags, about), want, 1e-5)


@pytest.mark.parametrize("saved", WITH_ERRORS, indirect=True)
def test_the_same_modes_matter_after_loading(saved, as_large):
    found = (vk.principal_modes(model) for model in (as_large, saved[0]))
    for got, want in zip(*map(np.atleast_1d, found), strict=True):
        assert_close(got.values, want.values)


@pytest.mark.parametrize("saved", ["sizes by order"], indirect=True)
def test_what_a_loaded_model_cannot_do_is_explained(as_large):
    loaded = as_large
    with pytest.raises(ValueError, match="save it with resumable=True"):
        loaded.predict(X, return_std=True)
    with pytest.raises(ValueError, match="save it with resumable=True"):
        loaded.frequency_response_std(1, [0.1])
    with pytest.raises(ValueError, match="up to order 2"):
        loaded.kernel_std(3)
    with pytest.raises(ValueError, match="operating point, 0 and 'mean'"):
        loaded.kernel_std(1, about=7)
    with pytest.raises(ValueError, match="keeps no sums"):
        loaded.partial_fit(X, Y)


def test_the_highest_order_has_errors_about_any_level(tmp_path, monkeypatch):
    monkeypatch.setattr("volterrakit.system.feed_forward.MOST_SAVED_VALUES", 0)
    model = Volterra(n_lags=3, penalty=None).fit(X, Y)
    model.save(tmp_path / "large")
    assert_close(vk.load(tmp_path / "large").kernel_std(2, about=7), model.kernel_std(2, about=7))


def test_numpy_values_and_generators_are_saved_as_plain_settings(tmp_path):
    settings = {"n_lags": np.int32(2), "delay": np.array([1]), "random_state": _rng.spawn(1)[0]}
    Separable(1, **settings, **QUICK).fit(X, Y).save(tmp_path / "model")
    loaded = vk.load(tmp_path / "model")
    assert (loaded.n_lags, loaded.delay, loaded.random_state) == (2, [1], None)


@pytest.mark.parametrize("name", ["polynomial", "separable", "perceptron", "threshold"])
def test_version_1_files_still_open(name):
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    model = vk.load(VERSION_1 / f"{name}.vk")
    predict = getattr(model, "decision_function", model.predict)
    assert_close(predict(expected["x"]), expected[name], 1e-12)
    if name == "polynomial":
        assert_close(model.kernel_std(2, 3), expected["polynomial kernel_std(2, 3)"], 1e-8)


def formula_record():
    """The signals of the stored pickles, whose fits saw the first 400 samples."""
    squares = np.arange(700) ** 2
    x = 0.3 + np.sin(squares * 0.37) + 0.5 * np.sin(squares * 0.11)
    u = lfilter([0.4], [1, -0.6], x)
    frame = pd.DataFrame({"pressure": 90 + 5 * x, "flow": np.sin(squares * 0.53)})
    return x, u + 0.5 * u**2 - 0.2 * u**3 + 0.05 * np.sin(squares * 0.73), frame


FIRST_DEFAULTS = {"outliers": "keep", "extrapolation": "polynomial", "baseline": "shared"}
PICKLES = json.loads((VERSION_1 / "pickles.json").read_text())


@pytest.mark.parametrize(("name", "expected"), PICKLES.items(), ids=PICKLES)
def test_pickles_of_the_first_release_open_whole(name, expected):
    (x, y, frame), path = formula_record(), VERSION_1 / f"{name}.pickle"
    with pytest.raises(ValueError, match="allow_pickle=True"):
        vk.load(path)
    model = pickle.loads(pickle.dumps(vk.load(path, allow_pickle=True)))
    start = frame[:6] if name == "channels" else x[:6]
    if name == "unfitted":
        return assert_same(model, Volterra(3, basis=vk.Laguerre([4, 3, 2]), **FIRST_DEFAULTS))
    if name == "features":
        return assert_close(model.transform(start), expected["transform"])
    # That pickle holds sums and no solution, so it gets today's choice of penalty.
    tolerance = 0.03 if name == "paused_with_folds" else 1e-10
    assert_close(
        getattr(model, "decision_function", model.predict)(start), expected["predict"], tolerance
    )
    if "kernel_std" in expected and "paused" not in name:
        errors = getattr(model, "model_", model).kernel_std(
            1, 2, None if name == "reloaded" else 0.7
        )
        assert_close(errors, expected["kernel_std"])
    assert "paused" in name or model.summary() == expected["summary"]
    if "resumed" in expected:
        assert_close(
            model.partial_fit(x[400:], y[400:]).predict(start), expected["resumed"], tolerance
        )
        assert model.n_rows_ == expected["rows"]
    return None


def test_a_pickle_holds_the_versioned_fields_and_no_private_class(saved):
    model, data = saved[0], pickle.dumps(saved[0])
    assert (
        model.__getstate__()["version"] == json.loads(np.load(saved[1])["header.json"])["version"]
    )
    modules = set(re.findall(rb"volterrakit\.\w+", data))
    assert modules == {b"volterrakit.estimators"}
    assert_same(pickle.loads(data).summary(), model.summary())


@pytest.mark.parametrize("saved", WITH_ERRORS, indirect=True)
def test_a_pickle_and_a_resumable_file_keep_every_standard_error(saved, tmp_path):
    saved[0].save(tmp_path / "model", resumable=True)
    for loaded in pickle.loads(pickle.dumps(saved[0])), vk.load(tmp_path / "model"):
        assert_close(loaded.kernel_std(0, about=7), saved[0].kernel_std(0, about=7), 1e-14)


@pytest.mark.parametrize("cut", [2, 300])
def test_a_resumable_file_goes_on_exactly(tmp_path, cut):
    paused = Volterra(n_lags=4).partial_fit(FRAME[:cut], TWO[:cut])
    paused.save(tmp_path / "model", resumable=True)
    got, want = (
        m.partial_fit(FRAME[cut:], TWO[cut:]) for m in (vk.load(tmp_path / "model"), paused)
    )
    assert_same(got.predict(FRAME), want.predict(FRAME))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), Volterra.from_kernels([0, [1]])

    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_saving_follows_a_link_and_keeps_the_mode(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    Volterra.from_kernels([0, [1]]).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert vk.load(path).order == 1


def test_bad_paths_and_unfitted_models_are_refused(path):
    with pytest.raises(NotFittedError):
        Volterra().save(path)
    with pytest.raises(NotFittedError):
        vk.ThresholdClassifier(Volterra()).save(path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        vk.load(path).save(path.parent / "absent" / "model")
    with pytest.raises(OSError, match="is a folder"):
        vk.load(path).save(path.parent)
    with pytest.raises(FileNotFoundError):
        vk.load(path.parent / "absent")


def test_a_truncated_file_is_refused(path):
    data = path.read_bytes()
    for length in [0, 3, len(data) // 2, len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut short"):
            vk.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    data, want = path.read_bytes(), vk.load(path).predict(X)
    for place in range(0, len(data), 23):
        path.write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        try:
            loaded = vk.load(path)
        except ValueError:
            continue
        assert_same(loaded.predict(X), want)


def test_foreign_files_are_refused(path):
    rewrite(path, lambda header: header.update(format="another"))
    others = [path.with_name("arrays.npz"), path.with_name("model.pickle")]
    np.savez(others[0], x=X)
    others[1].write_bytes(pickle.dumps(Volterra()))
    for each in [path, *others]:
        with pytest.raises(ValueError, match="not a volterrakit model"):
            vk.load(each)


COEFFICIENTS = "outputs.0.coefficients.npy"
HUGE = as_npy(np.zeros(10)).replace(b"(10,), }        ", b"(1000000000,), }")


def claim_huge(header):
    header["outputs"][0]["coefficients"]["shape"] = [10**9]


@pytest.mark.parametrize(
    ("edit", "members", "message"),
    [
        (lambda h: h.update(version=4), None, "version 4.*Upgrade"),
        (lambda h: h.update(kind="tree"), None, "no kind of model 'tree'"),
        (lambda h: h.pop("warmup"), None, "'warmup' is missing"),
        (lambda h: h.update(inputs=[]), None, "0 input"),
        (lambda h: h["inputs"][0].update(scale=0), None, "scale must be"),
        (lambda h: h["inputs"][0]["basis"].update(sizes=10**6), None, "header calls for"),
        (lambda h: h["inputs"][0]["basis"].update(type="wavelet"), None, "no type 'wavelet'"),
        (lambda h: h["outputs"][0].update(orders=[1, 2, 3]), None, "do not give the orders"),
        (claim_huge, None, "the header says"),
        (claim_huge, {COEFFICIENTS: HUGE}, "does not hold the 1,000,000,000 values"),
        (None, {COEFFICIENTS: None}, "is missing"),
        (None, {COEFFICIENTS: as_npy(np.zeros(11))}, "the header says"),
        (None, {COEFFICIENTS: as_npy(np.zeros(10, object))}, "holds object"),
        (None, {COEFFICIENTS: as_npy(np.full(10, np.nan))}, "NaN"),
    ],
)
def test_arrays_and_header_must_agree_before_anything_is_allocated(path, edit, members, message):
    rewrite(path, edit, members)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"Cannot load.*{message}"):
            vk.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_compressed_members_are_not_unpacked(path):
    rewrite(path, None, {COEFFICIENTS: as_npy(np.zeros(10**6))}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        vk.load(path)
