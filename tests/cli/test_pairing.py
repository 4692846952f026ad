"""Inputs and outputs are paired by the times that their files state."""

import numpy as np
import pandas as pd
import pytest
from nptdms import ChannelObject, TdmsWriter
from numpy import nan
from numpy.testing import assert_equal
from scipy.signal import lfilter

from volterrakit.cli.channels import Pair
from volterrakit.cli.choices import Source

# Each value is its own sample's number, so paired values must be equal.
AT = np.arange(1000)
DAYS = pd.date_range("2001", periods=1000)


@pytest.fixture
def pair(tmp_path):
    def write_and_read(x_times, y_times, x_rows=AT, y_rows=AT, rate=None, time="auto", skip=False):
        for name, times, rows in [("x", x_times, x_rows), ("y", y_times, y_rows)]:
            table = pd.DataFrame({"time": times, name: AT}).iloc[rows]
            table.to_csv(tmp_path / f"{name}.csv", index=False)
        files = tmp_path / "x.csv", tmp_path / "y.csv"
        return Pair.read(Source(files[0], ["x"], ["y"], files[1], None, skip, rate, time))

    return write_and_read


@pytest.mark.parametrize(
    ("x_times", "y_times"),
    [
        (DAYS, DAYS),
        (DAYS, DAYS.strftime("%Y%m%d")),
        (DAYS.strftime("%d.%m.%Y"), DAYS + pd.Timedelta(hours=9)),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        (pd.to_datetime(1.7e9 + AT, unit="s", utc=True), 1.7e9 + AT),
        (17 * 10**17 + 10 * AT,) * 2,
        (pd.date_range("1940", periods=1000, freq="MS"),) * 2,
        (pd.date_range("2001 10:00", periods=1000, freq="s").time,) * 2,
        (1.7e9 + AT // 10,) * 2,
    ],
)
def test_dated_files_are_paired_over_the_time_that_they_share(pair, x_times, y_times):
    paired = pair(x_times, y_times, AT[5:], AT[:-5])
    assert_equal([paired.x[:], paired.y[:]], [AT[5:-5]] * 2)
    assert not paired.source.skip_missing


def test_jitter_between_two_clocks_loses_no_sample(pair, rng):
    x_times, y_times = 1.7e9 + AT + rng.uniform(-0.1, 0.1, (2, 1000))
    paired = pair(x_times, y_times + 0.5)
    assert set(paired.x[:] - paired.y[:]) in ({0}, {1})


@pytest.mark.parametrize("is_regular", [True, False])
@pytest.mark.parametrize("rate", [None, 1 / 86400])
def test_a_sparser_output_has_missing_samples(pair, rng, is_regular, rate):
    visits = AT[3::14] if is_regular else np.sort(rng.choice(AT, 70, replace=False))
    paired = pair(DAYS, DAYS, y_rows=visits[::-1], rate=rate)
    shared = AT[visits[0] : visits[-1] + 1]
    assert_equal(
        [paired.x[:], paired.y[:]], [shared, np.where(np.isin(shared, visits), shared, nan)]
    )
    assert paired.source.skip_missing
    assert paired.rate == pytest.approx(1 / 86400)


def test_a_huge_pause_takes_no_memory_and_shifts_no_sample(pair):
    times = 1.7e9 + AT / 1000 + 1e8 * (AT >= 500)
    paired = pair(times, times, y_rows=AT[5:], skip=True)
    assert_equal([paired.x[:], paired.y[:]], [np.r_[5:500, nan, 500:1000]] * 2)


def test_a_denser_output_is_resampled_if_asked(pair):
    with pytest.raises(ValueError, match=r"more often than the input.*rate="):
        pair(DAYS, DAYS, x_rows=AT[::2])
    paired = pair(DAYS, DAYS, x_rows=AT[::2], rate=1 / 172_800)
    assert_equal([paired.x[:], paired.y[:]], [AT[::2]] * 2)


@pytest.mark.parametrize(
    ("y_times", "cause"),
    [
        (DAYS + pd.Timedelta(days=9000), "share no stretch of time"),
        (DAYS.tz_localize("UTC"), "with no time zone, but the output has dates with a time zone"),
        (DAYS[AT % 600], "dates go back"),
    ],
)
def test_dates_that_cannot_be_matched_are_refused(pair, y_times, cause):
    with pytest.raises(ValueError, match=f"{cause}.*time=None"):
        pair(DAYS, y_times)
    assert_equal(pair(DAYS, y_times, time="none").y[:], AT)


def test_times_with_no_date_are_paired_by_row(pair):
    assert_equal(pair(AT / 10, AT / 10).y[:], AT)
    with pytest.warns(UserWarning, match="start at different times"):
        assert_equal(pair(AT / 10, 5 + AT / 10).y[:], AT)


def test_a_well_that_is_read_every_two_weeks_is_fitted(run, rng):
    rain = rng.normal(size=3000)
    days = pd.date_range("2001", periods=3000)
    table = pd.DataFrame({"date": days, "rain": rain, "level": lfilter([1, 0.5, 0.2], 1, rain)})
    table[["date", "rain"]].to_csv("rain.csv", index=False)
    table[["date", "level"]][9::14].to_csv("well.csv", index=False)
    line = "fit rain.csv --input rain --output-file well.csv --output level --order 1 --lags 3"
    assert run(f"{line} --json").figures["holdout_nmse"] < 1e-6


def test_two_sheets_are_paired_by_date(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"date": DAYS, "x": AT})[5:].to_excel(book, sheet_name="a", index=False)
        pd.DataFrame({"date": DAYS, "y": AT})[:-5].to_excel(book, sheet_name="b", index=False)
    paired = Pair.read(Source(path, ["a.x"], ["b.y"], None, None, False, None, "auto"))
    assert_equal([paired.x[:], paired.y[:]], [AT[5:-5]] * 2)


@pytest.mark.parametrize("other", [{"wf_increment": 0.02}, {"wf_start_offset": 0.05}])
def test_groups_on_different_clocks_are_not_paired(run, other):
    clock = {"wf_increment": 0.01}
    with TdmsWriter("a.tdms") as file:
        x = ChannelObject("a", "x", np.sin(AT), clock)
        file.write_segment([x, ChannelObject("b", "y", np.sin(AT), clock | other)])
    error = run("fit a.tdms --input a.x --output b.y").err
    assert "'a.x' and 'b.y' are on different clocks" in error
    assert "--time none" in error
