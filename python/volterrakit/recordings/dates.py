"""A column of times as numbers, from dates, text, digits or a count."""

import contextlib
import re
import warnings
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base.warn import own_filters

DAY = 86400.0
# The times of two files can be compared if they are on the same one of these calendars.
LOCAL = "dates with no time zone"
UNIVERSAL = "dates with a time zone, or Unix times"
TIMES_OF_DAY = "times of day with no date"

_ISO = re.compile(r"(?i)\d{4}[-/]\d\d[-/]\d\d(?!.*[ap]m)|\d{8}T\d+Z?$")
_ZONE = re.compile(r":\d\d[.,\d]* ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$|T\d+Z$")
_TIME_OF_DAY = re.compile(r"(?i)\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?")
# The layouts of a date or a time of day without separators, and how many digits each has.
_DIGITS = {
    "%Y%m%d%H%M%S": 14,
    "%Y%m%d%H%M": 12,
    "%Y%m%d%H": 10,
    "%Y%m%d": 8,
    "%d%m%Y": 8,
    "%m%d%Y": 8,
    "%Y%j": 7,
    "%Y%m": 6,
    "%y%m%d": 6,
    "%H%M%S": 6,
    "%H%M": 4,
}


class Times(NamedTuple):
    """Row `i` was sampled at `start + elapsed[i] * unit` seconds. Dates count from 1970."""

    elapsed: np.ndarray
    unit: float | None
    # A float cannot hold a date to the nanosecond.
    start: Fraction = Fraction(0)
    calendar: str = ""


def from_count(
    values: np.ndarray, unit: float | None, zero: float = 0, calendar: str = ""
) -> Times:
    """The count is 0 at `zero` seconds. Integers lose their first time before they are rounded."""
    least = values[np.isfinite(values)].min()
    start = Fraction(least.item()) * Fraction(str(unit or 1)) + Fraction(zero)
    return Times((values - least).astype(float), unit, start, calendar)


def from_stamps(stamps: Any) -> Times | None:
    """For an array of dates or durations, or a text with one on each line."""
    import pandas as pd

    if not isinstance(stamps, str):
        series = pd.Series(stamps)
        if series.dtype.kind == "m":
            return _from_series(series, "")
        return _from_series(series, UNIVERSAL if series.dt.tz else LOCAL)
    first = stamps.lstrip("\n")[:100].partition("\n")[0]
    calendar = UNIVERSAL if _ZONE.search(first) else "" if " day" in first else LOCAL
    calendar = TIMES_OF_DAY if _TIME_OF_DAY.fullmatch(first) else calendar
    readings = [_from_series(pd.Series(parsed), calendar) for parsed in _parse(stamps, first)]
    # 01/02 and 02/02 are a day or a month apart. The reading with no jumps is the right one.
    times = min(filter(None, readings), key=_longest_step, default=None)
    # 10:05 could be hours and minutes, or minutes and seconds.
    return times._replace(unit=None) if times and re.fullmatch(r"\d+:\d\d", first) else times


def from_digits(values: np.ndarray) -> Times | None:
    """For numbers such as 20230131 or 235959. None if they are a count."""
    if np.nanmax(values) < 100:
        return None
    # A count seldom has a valid month, hour or minute in all of a few hundred rows.
    some = values[:: len(values) // 300 + 1]
    layouts = [layout for layout in _DIGITS if _from_layout(some, layout)]
    readings = list(filter(None, (_from_layout(values, layout) for layout in layouts)))
    if not readings:
        return None
    n_jumps = [_count_jumps(times.elapsed, times.calendar == TIMES_OF_DAY) for times in readings]
    # With no year to tell them by, they must explain a jump of the count, as from 59 to 100.
    if np.nanmax(values) < 1e7 and min(n_jumps) >= _count_jumps(values.astype(float), False):
        return None
    best, *equals = (times for times, n in zip(readings, n_jumps, strict=True) if n == min(n_jumps))
    is_certain = all(np.array_equal(best.elapsed, t.elapsed, equal_nan=True) for t in equals)
    return best if is_certain else best._replace(unit=None)


def _from_layout(values: np.ndarray, layout: str) -> Times | None:
    import pandas as pd

    # Seconds may have a fraction, or three more digits for the milliseconds.
    scale = 1000 if np.fmax.reduce(values) > 1e16 else 1
    whole, fraction = np.divmod(values.astype(np.result_type(values, np.int64)), scale)
    if np.fmin.reduce(whole) < 0 or (np.nansum(fraction) and not layout.endswith("%S")):
        return None
    rows, distinct = pd.factorize(whole)
    try:
        dates = pd.to_datetime([f"{n:0{_DIGITS[layout]}.0f}" for n in distinct], format=layout)
    except ValueError:
        return None
    if not np.all((dates.year >= 1800) & (dates.year < 2100)):
        return None
    series = pd.Series(dates.take(rows, fill_value=pd.NaT))
    times = _from_series(series, TIMES_OF_DAY if layout.startswith("%H") else LOCAL)
    return times and times._replace(elapsed=times.elapsed + fraction / scale)


def _from_series(series: Any, calendar: str) -> Times | None:
    if series.isna().all():
        return None
    least = series.min()
    per_second = 1000 ** ["s", "ms", "us", "ns"].index(least.unit)
    start = Fraction(int(least.to_numpy().astype(np.int64)), per_second)
    elapsed = (series - least).dt.total_seconds().to_numpy(float)
    return Times(elapsed, 1.0, start % int(DAY) if calendar == TIMES_OF_DAY else start, calendar)


def _longest_step(times: Times) -> float:
    return abs(np.diff(times.elapsed[np.isfinite(times.elapsed)])).max(initial=0)


def _count_jumps(times: np.ndarray, wraps_daily: bool) -> int:
    """How many steps are nearer to none or to two usual steps than to one."""
    steps = np.diff(times[np.isfinite(times)])
    steps = abs((steps + DAY / 2) % DAY - DAY / 2 if wraps_daily else steps)
    steps = steps[steps > 0]
    return int(np.sum(np.rint(steps / np.median(steps)) != 1)) if len(steps) else 0


def _parse(text: str, first: str) -> list[Any]:
    """The times under each format that fits every cell."""
    import pandas as pd

    text = re.sub(r"(?<=:\d\d),", ".", text) if "," in text else text
    first = re.sub(r"(?<=:\d\d),", ".", first)
    if re.fullmatch(r"\d+:\d\d\.\d+", first):
        text = re.sub(r"(?m)^(?=\d)", "0:", text)
    elif re.fullmatch(r"\d+:\d\d", first):
        text = re.sub(r"(?m)(?<=\d)$", ":00", text)
    cells = text.split("\n")
    if re.fullmatch(r"(?:\d+ days? )?\d+:[\d:.]+", first):
        times = pd.to_timedelta(cells, errors="coerce")
        return [times] if times.isna().sum() == cells.count("") else []
    readings = []
    for date_format in ["ISO8601"] if _ISO.match(first) else _date_formats(first):
        with contextlib.suppress(ValueError):
            readings.append(pd.to_datetime(cells, format=date_format, utc=True))
    return readings


def _date_formats(stamp: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if not re.search(r"\d[-/:. ]", stamp):
        return []
    if half_day := re.search(r"(?i) ?[ap]m$", stamp):
        suffix = half_day[0][:-2] + "%p"
        formats = _date_formats(stamp[: half_day.start()])
        return [date_format.replace("%H", "%I") + suffix for date_format in formats]
    with own_filters():
        # pandas warns when the day cannot come where it was asked to look for it.
        warnings.simplefilter("ignore")
        guesses = {guess_datetime_format(stamp, dayfirst=order) for order in (False, True)}
    # A year that comes first is followed by the month.
    if formats := sorted(guess for guess in guesses if guess and not re.match("%Y.%d", guess)):
        return formats
    # pandas guesses nothing for a year of two digits, or with no date.
    clock = {0: "", 1: "%H:%M"}.get(stamp.count(":"), "%H:%M:%S")
    clock += ".%f" if re.search(r":\d\d\.", stamp) else ""
    dates = ["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"]
    return [f"{date} {clock}".strip() for date in dates] + ([clock] if clock else [])
