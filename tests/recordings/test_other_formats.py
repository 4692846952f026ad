"""Gzipped text, HDF5, and the formats of the extra."""

import gzip
import sys
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pytest
from edfio import Edf, EdfSignal
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose, assert_equal

from volterrakit.recordings.reading import read_recording

U, Y = np.random.default_rng(0).uniform(-1, 1, size=(2, 200))


def write_edf(path):
    Edf([EdfSignal(U, 100, label="u"), EdfSignal(Y, 100, label="y")]).write(path)


def write_tdms(path):
    with TdmsWriter(path) as writer:
        pairs = {"u": U, "y": Y}.items()
        writer.write_segment([ChannelObject("a", *pair, {"wf_increment": 0.01}) for pair in pairs])


def write_frame(path):
    table = pd.DataFrame({"u": U, "y": Y}, pd.date_range("2024", periods=200, freq="10ms"))
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["u"], file["y"], file["note"], file.attrs["sample_rate"] = U, Y, "rest", 100


WRITERS = {
    "a.edf": write_edf,
    "a.tdms": write_tdms,
    "a.parquet": write_frame,
    "a.csv.gz": write_frame,
    "a.h5": write_hdf5,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_read_whole_or_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    recording = read_recording(path)
    assert (list(recording), recording.rate) == (["u", "y"], 100)
    assert_allclose(list(recording.values()), [U, Y], atol=1e-4)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="Cannot read"):
        read_recording(path)


@pytest.mark.parametrize(
    ("name", "module"), [("a.edf", "edfio"), ("a.tdms", "nptdms"), ("a.parquet", "pyarrow.parquet")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match="the formats extra"):
        read_recording(tmp_path / name)


def test_each_hdf5_group_has_its_own_clock(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a/t"], file["a/u"] = [0, 1, 2, 4.0], U[:4]
        file["b/time"], file["b/u"] = [3, 2, 1, 0.0], U[:4]
    recording = read_recording(tmp_path / "a.h5")
    assert_equal([recording["a.u"], recording["b.u"]], [np.insert(U[:4], 3, np.nan), U[3::-1]])


@pytest.mark.parametrize(
    ("unit", "rate"),
    [
        ("ms", 500),
        (np.bytes_("microseconds"), 500_000),
        (["ms"], 500),
        ("hours since 2001-01-01 00:00:00", 1 / 7200),
        ("samples", None),
    ],
)
def test_hdf5_states_the_unit_of_time(tmp_path, unit, rate):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["time"], file["u"] = 2 * np.arange(200), U
        file["time"].attrs["units"] = unit
    assert read_recording(tmp_path / "a.h5").rate == pytest.approx(rate)


def test_hdf5_values_are_unpacked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"] = np.int16([100, -32768, 30_000])
        file["u"].attrs.update(scale_factor=[2], add_offset=0.5, _FillValue=np.int16([-32768]))
        file["y"] = np.float32([1, 2, -999.9])
        file["y"].attrs["missing_value"] = -999.9
        file["fs"] = 48
        file["fs"].attrs["units"] = "kHz"
    recording = read_recording(tmp_path / "a.h5")
    assert_equal(dict(recording), {"u": [200.5, np.nan, 60_000.5], "y": [1, 2, np.nan]})
    assert recording.rate == 48_000


def read_waveforms(path, first, second, **options):
    with TdmsWriter(path / "a.tdms") as writer:
        writer.write_segment(
            [ChannelObject("a", "u", U, first), ChannelObject("a", "y", Y, second)]
        )
    return read_recording(path / "a.tdms", **options)


@pytest.mark.parametrize(("unit", "rate"), [("ms", 500), ("", 0.5), ("Hz", None)])
def test_tdms_states_the_unit_of_its_increment(tmp_path, unit, rate):
    properties = {"wf_increment": 2.0, "wf_xunit_string": unit}
    assert read_waveforms(tmp_path, properties, properties).rate == rate


def test_tdms_states_the_unit_of_a_time_channel(tmp_path):
    time = ChannelObject("a", "Time", 2.0 * np.arange(200), {"unit_string": "ms"})
    with TdmsWriter(tmp_path / "a.tdms") as writer:
        writer.write_segment([time, ChannelObject("a", "u", U)])
    assert read_recording(tmp_path / "a.tdms").rate == 500


@pytest.mark.parametrize(
    "later",
    [{"wf_start_offset": 0.03}, {"wf_start_time": np.datetime64("2024-01-01T00:00:00.030")}],
)
def test_a_tdms_channel_that_starts_later_is_padded(tmp_path, later):
    first = {"wf_increment": 0.01, "wf_start_time": np.datetime64("2024-01-01T00:00:00.000")}
    gap = [np.nan] * 3
    recording = read_waveforms(tmp_path, first, first | later)
    assert_equal(dict(recording), {"u": np.r_[U, gap], "y": np.r_[gap, Y]})


@pytest.mark.parametrize("other", [{"wf_increment": 0.02}, {"wf_start_offset": 1e12}])
def test_tdms_channels_on_different_clocks_are_refused(tmp_path, other):
    first = {"wf_increment": 0.01}
    with pytest.raises(ValueError, match=r"'u' and 'y' are on different clocks.*time=None"):
        read_waveforms(tmp_path, first, first | other)
    assert_equal(dict(read_waveforms(tmp_path, first, first | other, time=None)), {"u": U, "y": Y})


def read_parquet(path, table):
    table.to_parquet(path / "a.parquet")
    return read_recording(path / "a.parquet")


def test_each_level_of_a_parquet_index_is_a_column(tmp_path):
    index = pd.MultiIndex.from_product([[1, 2], np.arange(100) / 50], names=["trial", "time"])
    recording = read_parquet(tmp_path, pd.DataFrame({"u": U}, index))
    assert (list(recording), recording.rate) == (["trial", "time", "u"], 50)
    assert_equal(recording["u"], np.insert(U, 100, np.nan))
    index = pd.MultiIndex.from_product([np.arange(100) / 50, ["a", "b"]], names=["time", "probe"])
    with pytest.raises(ValueError, match="a row for each 'probe'"):
        read_parquet(tmp_path, pd.DataFrame({"u": U}, index))


@pytest.mark.parametrize(
    ("times", "rate"),
    [
        (17 * 10**17 + 100 * np.arange(200), 1e7),
        (pd.period_range("2024", periods=200, freq="h"), 1 / 3600),
        (pd.date_range("2024", periods=200, freq="2s").time, 0.5),
        ([Decimal(i) / 100 for i in range(200)], 100),
    ],
    ids=["nanoseconds", "periods", "times of day", "decimals"],
)
def test_parquets_types_of_time(tmp_path, times, rate):
    recording = read_parquet(tmp_path, pd.DataFrame({"time": times, "u": U}).drop(index=9))
    assert_equal(recording["u"], np.where(np.arange(200) == 9, np.nan, U))
    assert recording.rate == pytest.approx(rate)


def test_parquets_decimals_are_numbers(tmp_path):
    table = pd.DataFrame({"u": [Decimal("1.25"), None, Decimal("-3")]})
    assert_equal(read_parquet(tmp_path, table)["u"], [1.25, np.nan, -3])


@pytest.mark.parametrize("mark", [b"EDF+D", b"EDF+D made by a recorder"])
def test_an_edf_file_with_gaps_is_refused(tmp_path, mark):
    Edf([EdfSignal(U, 100, label="u")], annotations=[]).write(path := tmp_path / "a.edf")
    data = path.read_bytes().replace(b"EDF+C".ljust(44), mark.ljust(44))
    path.write_bytes(data)
    assert len(read_recording(path)["u"]) == 200
    path.write_bytes(data.replace(b"+1\x14\x14", b"+7\x14\x14"))
    with pytest.raises(ValueError, match="discontinuous"):
        read_recording(path)


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1\n" * 2**19) * 100)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", shape=(10**11,), dtype=float, chunks=(1000,))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="limit"):
            read_recording(path)
