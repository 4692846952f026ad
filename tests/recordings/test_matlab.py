import struct

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from scipy.io import savemat
from scipy.sparse import csc_array

from volterrakit.recordings import matlab
from volterrakit.recordings.reading import read_recording

U, Y = np.random.default_rng(0).normal(size=(2, 20))
OBJECT_REFERENCE = np.array([0xDD000000, 2, 1, 1, 1, 1], dtype=np.uint32)


def save(path, variables, version):
    if version != "7.3":
        savemat(path, variables, format=version[0], do_compression=version == "5z")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file that is read in this process, which is much quicker."""
    monkeypatch.setattr(matlab, "_read_in_subprocess", matlab._read_variables)
    return tmp_path / "recording.mat"


@pytest.mark.parametrize("version", ["4", "5", "5z", "7.3"])
def test_rows_columns_and_matrices_in_each_version(path, version):
    pair = np.array([U, Y])
    variables = {"Fs": 250.0, "tall": pair.T, "u": U[None], "wide": pair, "y": Y[:, None]}
    recording = read_recording(save(path, variables, version))
    expected = {"tall_1": U, "tall_2": Y, "u": U, "wide_1": U, "wide_2": Y, "y": Y}
    assert list(recording) == list(expected)
    assert_equal(dict(recording), expected)
    assert recording.rate == 250


def test_structs_cells_and_sparse_vectors(path):
    trials = np.empty(2, dtype=object)
    trials[:] = [U, Y[:5]]
    variables = {
        "run": {"u": U, "fs": 50, "subject": "Anna"},
        "trials": trials,
        "spikes": csc_array((U > 0)[:, None].astype(float)),
    }
    recording = read_recording(save(path, variables, "5"))
    assert_equal(dict(recording), {"run.u": U, "trials_1": U, "trials_2": Y[:5], "spikes": U > 0})
    assert recording.rate == 50


def test_whole_numbers_do_not_overflow(path):
    recording = read_recording(save(path, {"u": np.array([200, 100], np.uint8)}, "5"))
    assert_equal(recording["u"] ** 2, [40_000, 10_000])


@pytest.mark.parametrize("version", ["4", "5", "7.3"])
def test_a_complex_array_is_never_cut_to_its_real_part(path, version):
    recording = read_recording(save(path, {"u": U, "z": U + 1j * Y}, version))
    assert_equal(recording["z"], U + 1j * Y)


def as_parts(values, dtype):
    parts = np.zeros(values.shape, [("real", dtype), ("imag", dtype)])
    parts["real"], parts["imag"] = values.real, values.imag
    return parts


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_complex_integers_in_version_7_3(path, dtype, monkeypatch):
    iq = np.arange(20) - 7j
    with h5py.File(save(path, {"u": U}, "7.3"), "r+") as file:
        file["z"] = as_parts(iq[None], dtype)
        file["z"].attrs["MATLAB_class"] = np.bytes_(dtype)
    with monkeypatch.context() as patch:
        patch.setattr(matlab, "find_spec", lambda _: None)
        with pytest.raises(ValueError, match=r"complex integers.*the formats extra"):
            read_recording(path)
    pytest.importorskip("matio")
    assert_equal(dict(read_recording(path)), {"u": U, "z": iq})


def test_complex_matrices_in_version_7_3_may_be_sparse(path):
    with h5py.File(save(path, {"pair": as_parts(np.c_[U + 1j, Y], float)}, "7.3"), "r+") as file:
        group = file.create_group("s")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(4))
        group["data"] = as_parts(np.array([1 + 2j]), float)
        group["ir"] = np.uint64([2])
        group["jc"] = np.uint64([0, 1])
    expected = {"pair_1": U + 1j, "pair_2": Y, "s": [0, 0, 1 + 2j, 0]}
    assert_equal(dict(read_recording(path)), expected)


@pytest.mark.parametrize(
    ("times", "rate"),
    [(738_000 + np.arange(20) / 1440, 1 / 60), (17 * 10**17 + 100 * np.arange(20), 1e7)],
    ids=["datenums", "Unix nanoseconds"],
)
def test_dates_as_numbers_give_the_rate(path, times, rate):
    recording = read_recording(save(path, {"t": times, "u": U}, "5"))
    assert_equal(recording["u"], U)
    assert recording.rate == pytest.approx(rate)


def test_an_object_in_version_7_3_is_not_a_channel(path):
    with pytest.raises(ValueError, match="'results' is a MATLAB object"):
        read_recording(save(path, {"results": OBJECT_REFERENCE}, "7.3"))


def test_an_object_in_version_5_is_not_a_channel(path):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(array_class, *parts):
        return element(14, element(6, struct.pack("<II", array_class, 0)) + b"".join(parts))

    shape = element(5, struct.pack("<ii", 6, 1))
    reference = matrix(13, shape, element(1, b""), element(6, OBJECT_REFERENCE.tobytes()))
    table = matrix(17, *(element(1, word) for word in (b"results", b"MCOS", b"table")), reference)
    path.write_bytes(save(path, {"u": U}, "5").read_bytes() + table)
    recording = read_recording(path)
    assert_equal(dict(recording), {"u": U})
    assert ["MATLAB object" in reason for reason in recording.skipped.values()] == [True]


def test_a_small_file_that_declares_a_huge_array_is_refused(path):
    with h5py.File(save(path, {"u": U}, "7.3"), "r+") as file:
        file.create_dataset("huge", shape=(1, 10**11), dtype=float, chunks=(1, 1000))
    with pytest.raises(ValueError, match="limit"):
        read_recording(path)


def test_a_huge_sparse_matrix_is_not_expanded(path):
    with pytest.raises(ValueError, match="limit"):
        read_recording(save(path, {"links": csc_array((10**8, 1000))}, "5"))


def test_a_struct_matrix_keeps_every_element_in_matlabs_order(path):
    trials = np.empty((2, 3), dtype=[("u", "O")])
    for row, column in np.ndindex(2, 3):
        trials[row, column] = (U + (row + 2 * column),)
    recording = read_recording(save(path, {"trial": trials}, "5"))
    assert_equal(dict(recording), {f"trial.u_{k + 1}": U + k for k in range(6)})


def test_trials_lie_along_the_last_axis(path):
    recording = read_recording(save(path, {"x": np.dstack([[U, Y], [Y, U], [U, U]])}, "5"))
    assert_equal(recording["x_1"], np.r_[U, np.nan, Y, np.nan, U])


def test_labcharts_one_vector_is_cut_into_channels_and_blocks(path):
    variables = {
        "data": np.r_[U[:12], Y[:12], U[12:]],
        "titles": np.array(["BP  ", "Flow"]),
        "datastart": [[1, 25], [13, -1]],
        "dataend": [[12, 32], [24, -1]],
        "samplerate": [[100, 100], [100, 0]],
    }
    recording = read_recording(save(path, variables, "5"))
    expected = {"BP": np.r_[U[:12], np.nan, U[12:]], "Flow": np.r_[Y[:12], [np.nan] * 9]}
    assert_equal(dict(recording), expected)
    assert recording.rate == 100
    units = {"unittext": np.array(["V   ", "mmHg"]), "unittextmap": [[1, 2], [1, -1]]}
    recording = read_recording(save(path, variables | units, "5"))
    assert list(recording) == ["Flow"]
    assert "its unit" in recording.skipped["BP"]


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_a_timetable_gives_channels_and_rate_or_names_the_extra(path, version, monkeypatch):
    times = pd.Index(np.arange(20).astype("m8[s]") * 2, name="Time")
    pytest.importorskip("matio").save_to_mat(
        str(path), {"run": pd.DataFrame({"u": U}, times)}, version
    )
    recording = read_recording(path)
    assert_equal((dict(recording), recording.rate), ({"run.u": U}, 0.5))
    monkeypatch.setattr(matlab, "find_spec", lambda _: None)
    with pytest.raises(ValueError, match="the formats extra"):
        read_recording(path)


def test_text_may_be_called_mat(path):
    np.savetxt(path, np.c_[U, Y], "%26.18e")
    assert_equal(list(read_recording(path).values()), [U, Y])


def test_a_damaged_tag_does_not_crash_python(tmp_path):
    path = save(tmp_path / "a.mat", {"u": U}, "5")
    assert_equal(read_recording(path)["u"], U)
    path.write_bytes(
        path.read_bytes().replace(struct.pack("<II", 9, 160), struct.pack("<II", 0, 160))
    )
    with pytest.raises(ValueError, match="Cannot read"):
        read_recording(path)
