"""A time column gives the rate, and puts the samples on an even grid."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_equal

from volterrakit.recordings.reading import read_recording

RNG = np.random.default_rng(0)
AT = np.arange(600)
U = np.round(RNG.normal(size=600), 4)
LOST = np.isin(AT, RNG.choice(AT[1:-1], 40))
JITTER = RNG.uniform(-1, 1, 600)
UNEVEN = np.cumsum(RNG.uniform(0.001, 0.008, 600))
MIDNIGHT = pd.date_range("2024-03-01 23:55", periods=600, freq="2s")


@pytest.fixture
def read(read_lines):
    def log_and_read(times, rows=AT, name="Time (s)", values=U, **options):
        table = pd.DataFrame({name: times, "u": values}).iloc[rows]
        return read_lines(table.to_csv(index=False), **options)

    return log_and_read


CLOCKS = {
    "even": (AT / 250, 250),
    "a round interval": (AT * 0.003, 1 / 0.003),
    "jitter": ((AT + 0.1 * JITTER) / 250, 250),
    "rounded to milliseconds": (np.round(AT / 300, 3), 300),
    "a late stamp": ((AT + 0.9 * (AT == 303)) / 250, 250),
}


@pytest.mark.parametrize(("times", "rate"), CLOCKS.values(), ids=CLOCKS)
@pytest.mark.parametrize("is_lost", [AT < 0, AT == 300, LOST], ids=["none", "one", "many"])
def test_dropped_rows_become_gaps(read, times, rate, is_lost):
    recording = read(times, AT[~is_lost])
    assert_equal(recording["u"], np.where(is_lost, nan, U))
    assert recording.rate == pytest.approx(rate, rel=1e-9)


@pytest.mark.parametrize(
    ("times", "rate"),
    [
        (AT // 10, 10),
        (np.round(AT / 2500, 3), 2500),
        (np.round(AT / 750, 3), 750),
        ((AT + 0.35 * JITTER) / 250, 250),
        ([f"{t:.1e}" for t in (AT - 200) / 1000], 1000),
    ],
)
def test_a_coarse_or_shaky_clock_leaves_the_rows_alone(read, times, rate):
    recording = read(times, values=np.round(U))
    assert_equal(recording["u"], np.round(U))
    assert recording.rate == rate


def test_a_clock_that_is_only_just_too_coarse_leaves_the_rows_alone(read):
    recording = read(np.round(AT / 1024, 3))
    assert_equal(recording["u"], U)
    # The times give the duration to one tick in 600.
    assert recording.rate == pytest.approx(1024, rel=1 / 600)


def test_a_coarse_clock_shows_an_outage(read):
    is_lost = (AT >= 200) & (AT < 230)
    assert_equal(read(AT // 10, AT[~is_lost])["u"], np.where(is_lost, nan, U))


@pytest.mark.parametrize(
    "rows", [np.sort(np.r_[AT, AT[LOST]]), np.repeat(AT, 2), AT[::-1], RNG.permutation(AT)]
)
def test_repeated_reversed_and_shuffled_rows_are_put_right(read, rows):
    recording = read(AT / 250, rows)
    assert_equal(dict(recording), {"Time (s)": AT / 250, "u": U})
    assert_equal(read(AT / 250, rows, time=None)["u"], U[rows])


@pytest.mark.parametrize("times", [AT % 300 / 250, AT / 250 + 1e8 * (AT >= 300)])
def test_a_restart_or_a_huge_gap_is_one_nan(read, times):
    recording = read(times)
    assert_equal(recording["u"], np.r_[U[:300], nan, U[300:]])
    assert recording.rate == 250


def test_a_row_without_a_time_keeps_its_sample(read):
    assert_equal(read(np.where(LOST | (AT == 0), nan, AT / 250))["u"], U)


@pytest.mark.parametrize(
    ("name", "times", "rate"),
    [
        ("time_ms", 4 * AT, 250),
        ("Elapsed Time [min]", AT / 120, 2),
        ("TimeStamp", 1_700_000_000_000 + 4 * AT, 250),
        ("timestamp", 4 * AT, None),
        ("Date", 45292 + AT / 24, 1 / 3600),
        ("time", 45292 + AT / 4, None),
        ("timestamp", 17 * 10**17 + 400 * AT, 2.5e6),
        ("time_ns", 17 * 10**17 + 100 * AT, 1e7),
        ("Time (ps)", 20 * AT, 5e10),
        ("datenum", 738000 + AT / 24, 1 / 3600),
        ("time", 738000 + AT / 24, None),
        ("T", AT / 250, 250),
        ("t", AT / 250 - 1, 250),
        ("", MIDNIGHT, 0.5),
        ("time", MIDNIGHT.tz_localize("Europe/Paris"), 0.5),
        ("time", MIDNIGHT - MIDNIGHT[0], 0.5),
        *(
            ("time", MIDNIGHT.strftime(spelling), 0.5)
            for spelling in (
                *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M:%S", "%H:%M:%S,%f"),
                *("%d %b %Y %H:%M:%S", "%Y/%m/%d %H:%M:%S", "%H:%M:%S", "%I:%M:%S %p"),
            )
        ),
    ],
)
def test_names_units_and_spellings_of_time(read, name, times, rate):
    recording = read(times, AT[~LOST], name)
    assert_equal(recording["u"], np.where(LOST, nan, U))
    assert recording.rate == pytest.approx(rate)


@pytest.mark.parametrize(
    ("name", "values"),
    [("T", 20 + UNEVEN), ("t (°C)", UNEVEN), ("rise time", UNEVEN), ("time", U), ("x", UNEVEN)],
)
def test_a_measurement_is_no_clock(read, name, values):
    recording = read(values, name=name)
    assert_equal(dict(recording), {name: values, "u": U})
    assert recording.rate is None


@pytest.mark.parametrize(
    ("layout", "step", "rate"),
    [
        ("%Y%m%d", "D", 1 / 86400),
        ("%d%m%Y", "D", 1 / 86400),
        ("%y%m%d", "D", 1 / 86400),
        ("%Y%j", "D", 1 / 86400),
        ("%Y%m%d%H", "h", 1 / 3600),
        ("%Y%m%d%H%M", "10min", 1 / 600),
        ("%Y%m%d%H%M%S", "s", 1),
        ("%Y%m%d%H%M%S.%f", "250ms", 4),
        ("%Y%m%d%H%M%S000", "s", 1),
        ("%Y%m%dT%H%M%S", "s", 1),
        ("%H%M%S", "s", 1),
        ("%H%M%S.%f", "200ms", 5),
        ("%H%M", "min", 1 / 60),
    ],
)
@pytest.mark.parametrize("name", ["date", "time"])
@pytest.mark.parametrize("is_lost", [AT < 0, LOST], ids=["whole", "with losses"])
def test_dates_written_as_digits_are_no_counts(read, name, layout, step, rate, is_lost):
    times = pd.date_range("2023-12-31 23:59", periods=600, freq=step).strftime(layout)
    recording = read(times, AT[~is_lost], name)
    assert_equal(recording["u"], np.where(is_lost, nan, U))
    assert recording.rate == pytest.approx(rate)


def test_months_written_as_digits(read):
    months = pd.date_range("1971", periods=600, freq="MS").strftime("%Y%m")
    assert_equal(read(months, name="date")["u"], U)


def test_a_date_and_a_time_in_digits_are_one_clock(read_lines):
    hours = pd.date_range("2023-01-20", periods=600, freq="h")
    table = pd.DataFrame(
        {"date": hours.strftime("%Y%m%d"), "time": hours.strftime("%H%M%S"), "u": U}
    )
    is_lost = (AT >= 100) & (AT < 148)
    recording = read_lines(table[~is_lost].to_csv(index=False))
    assert_equal((recording["u"], recording.rate), (np.where(is_lost, nan, U), 1 / 3600))


@pytest.mark.parametrize("times", [AT, 120000 + AT, 100 * AT[:50], np.r_[0:20, 105:135]])
def test_a_count_is_no_time_of_day(read, times):
    recording = read(times, AT[: len(times)], "time", U[: len(times)])
    step = times[1] - times[0]
    assert_equal(recording["u"][(times - times[0]) // step], U[: len(times)])
    assert recording.rate == 1 / step


def test_unix_nanoseconds_keep_their_digits(read):
    times = 17 * 10**17 + 1 + 400 * AT
    for cells in times, [f"{time}.0" for time in times]:
        assert read(cells, name="timestamp")["timestamp"].tolist() == times.tolist()


@pytest.mark.parametrize("rate", [720, 800, 860, 900, 960, 990])
def test_rounded_times_or_even_losses_are_settled_by_a_rate(read, read_lines, rate):
    times = np.round(AT / rate, 3)
    with pytest.raises(ValueError, match=r"rounded to 0.001, or 1,000 Hz with \d+ rows lost"):
        read(times)
    assert_equal(read(times, rate=rate)["u"], U)
    assert_equal(read(times, rate=1000)["u"][np.rint(1000 * times).astype(int)], U)
    text = pd.DataFrame({"time": times, "u": U}).to_csv(index=False)
    stated = read_lines(f"# Sampling rate: {rate} Hz\n{text}")
    assert_equal((stated["u"], stated.rate), (U, rate))


def test_rounded_times_keep_a_pause_and_hide_no_lost_row(read, read_lines):
    times = np.round(AT / 860, 3)
    is_paused = (AT >= 300) & (AT < 340)
    paused = read(times, AT[~is_paused], rate=860)["u"]
    assert_equal(np.r_[paused[:300], paused[-260:]], U[~is_paused])
    assert abs(np.isnan(paused).sum() - 40) <= 1
    text = pd.DataFrame({"time": times, "u": U})[AT != 300].to_csv(index=False)
    with pytest.raises(ValueError, match="varies"):
        read_lines(f"fs = 860\n{text}")


@pytest.mark.parametrize("share", [0.005, 0.02, 0.1, 0.3])
def test_random_losses_are_not_taken_for_rounding(read, share):
    is_lost = np.r_[False, np.random.default_rng(1).random(598) < share, False]
    assert_equal(read(AT / 1000, AT[~is_lost])["u"], np.where(is_lost, nan, U))


@pytest.mark.parametrize("last", [20, 0])
def test_a_falling_t_could_be_a_temperature(read, read_lines, last):
    falling = np.linspace(80, last, 600)
    with pytest.raises(ValueError, match=r"'t' falls.*time=None.*time='t'"):
        read(falling, name="t")
    assert_equal(read(falling, name="t", time="t")["u"], U[::-1])
    table = pd.DataFrame({"t": falling, "time": AT // 2, "u": U})
    assert_equal(read_lines(table.to_csv(index=False))["u"], U)


@pytest.mark.parametrize(("unit", "rate"), [("ps", 5e11), ("[ms]", 500), ("(ticks)", None)])
def test_a_row_of_units_gives_the_unit_of_time(read_lines, unit, rate):
    assert read_lines(f"time,u\n{unit},V\n0,1.5\n2,2.5\n4,0.5\n").rate == rate


def test_a_variable_step_of_no_known_unit_is_not_resampled(read):
    with pytest.raises(ValueError, match="Put its unit in its name"):
        read(np.rint(1e4 * UNEVEN), name="timestamp", rate=100)


@pytest.mark.parametrize(
    ("setting", "rate"),
    [
        ("rate: 250 [kHz]", 250_000),
        ("rate [kHz]: 250", 250_000),
        ("interval: 2 (ms)", 500),
        ("rate: 48 000 Hz", 48_000),
        ("rate: 1'250'000.5 Hz", 1_250_000.5),
        ("rate: 200 samples/s", 200),
        ("rate: 48,000 Hz", None),
        ("rate: 1.000.000 Hz", None),
        ("rate: 10^3 Hz", None),
        ("rate: 2 * 500 Hz", None),
        ("rate: 100 200", None),
        ("interval: 01:30", None),
    ],
)
def test_a_stated_rate_is_read_whole_or_not_at_all(read_lines, setting, rate):
    assert read_lines(f"# Sampling {setting}\nu,y\n1.5,2.5\n0.5,3.5\n").rate == rate


def test_times_alone_are_events(read_lines):
    assert_equal(read_lines(pd.Series(UNEVEN, name="time").to_csv(index=False))["time"], UNEVEN)


@pytest.mark.parametrize(
    "times",
    [
        UNEVEN,
        np.cumsum(np.where(AT < 300, 0.01, 0.012)),
        np.cumsum(np.minimum(1e-9 * 2.0**AT, 0.01)),
        np.cumsum(np.where(AT % 3, 0.005 + 0.002 * JITTER, 1e-4)),
    ],
    ids=["random", "another rate halfway", "a simulator's start", "a simulator's least step"],
)
def test_a_variable_step_is_refused_or_resampled(read, times):
    with pytest.raises(ValueError, match=r"step of 'Time \(s\)' varies.*rate="):
        read(times)
    recording = read(times, values=np.sin(5 * times), rate=200)
    grid = times[0] + np.arange(int(np.ptp(times) * 200 + 1e-6) + 1) / 200
    assert_allclose(recording["u"], np.sin(5 * grid), atol=1e-3)
    assert recording.rate == 200


def test_resampling_bridges_neither_lost_rows_nor_blocks(read):
    recording = read(AT % 300 / 100, AT[AT != 10], values=AT, rate=50)
    expected = np.r_[0:300:2, nan, 300:600:2]
    assert_allclose(recording["u"], np.where(expected == 10, nan, expected))
    paused = read(UNEVEN + 5 * (AT >= 300), rate=100)
    assert 499 <= np.isnan(paused["u"]).sum() <= 502


def test_a_rate_that_would_fill_the_memory_is_refused(read):
    with pytest.raises(ValueError, match="limit"):
        read(UNEVEN, rate=1e12)


def test_time_names_any_column(read):
    recording = read(AT / 250, AT[~LOST], "Clock", time="clock")
    assert (recording.rate, len(recording["u"])) == (250, 600)
    for name, cause in [("tick", "the columns are"), ("u", "run one way")]:
        with pytest.raises(ValueError, match=cause):
            read(AT, time=name)


def test_a_given_rate_never_contradicts_the_file_unasked(read_lines):
    assert read_lines("u\n1.5\n2.5\n", rate=50).rate == 50
    with pytest.raises(ValueError, match="states a rate of 100 Hz"):
        read_lines("fs = 100\nu\n1.5\n2.5\n", rate=50)
    assert read_lines("fs = 100\nu\n1.5\n2.5\n", rate=50, time=None).rate == 50


@pytest.mark.parametrize("rate", [0, -1, nan, np.inf, "100", True])
def test_a_rate_must_be_a_positive_number(read, rate):
    with pytest.raises(ValueError, match="rate must be"):
        read(AT, rate=rate)


def test_a_clock_times_only_the_arrays_of_its_length(tmp_path):
    np.savez(tmp_path / "a.npz", t=AT[~LOST] / 250, z=1j * U[~LOST], taps=U[:5])
    recording = read_recording(tmp_path / "a.npz")
    assert_equal(recording["z"], np.where(LOST, nan, 1j * U))
    assert_equal(recording["taps"], U[:5])
