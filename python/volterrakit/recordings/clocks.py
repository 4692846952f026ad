"""Which columns of a file are its clocks, and the unit of each."""

import re
from typing import NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings import dates
from volterrakit.recordings.contents import Contents, Heading
from volterrakit.recordings.dates import DAY, Times
from volterrakit.recordings.units import SECONDS, stated_unit, words_of

# A clock may start again or be set back, but at no more than this share of its steps.
_MOST_STEPS_BACK = 0.2

_TIME = re.compile(
    r"t|tout|(?:date)?time(?:stamp)?s?|date(?:num)?|elapsed|zeit(?:stempel)?|uhrzeit|datum|temps|"
    r"tiempo|tempo|时间"
)
# "Rise time" and "spike time" are measurements, so only these words may stand beside "time".
_QUALIFIER = re.compile(
    r"in|of|stamp|sampl(?:e|ing)|rel(?:ative)?|abs(?:olute)?|unix|epoch|utc|gmt|local|iso|"
    r"sys(?:tem)?|sim(?:ulation)?|test|total|run|log|pc|device|sensor|vec(?:tor)?|axis|[ymdhs]{2,}"
)
# As the whole name of a column, these are as often a signal or a part of a date.
_AMBIGUOUS = {"s", "h", "d", "min", "us", "ns", "ps", "fs", "day", "hour", "minute", "hr"}
# The day numbers of 1 January 1970.
_SPREADSHEET_EPOCH = 25569
_MATLAB_EPOCH = 719529


class Clock(NamedTuple):
    """A time column, and the channels that it times."""

    name: str
    times: Times
    channels: list[str]


def find_clocks(contents: Contents, wanted: str) -> list[Clock]:
    """The clock of each table or struct in the file; or those that are called `wanted`."""
    headings = contents.headings
    if wanted == "auto":
        names = [name for name, heading in headings.items() if _is_clock(contents, name, heading)]
    else:
        spelled = wanted.strip().casefold()
        alike = [n for n, h in headings.items() if spelled in (n.casefold(), h.label.casefold())]
        names = [wanted] if wanted in headings else alike
        if not names:
            raise UnreadableError(f"time= names {wanted!r}, and the columns are {list(headings)}")
    timed = [clock for name in names if (clock := _read_clock(contents, name))]
    if wanted != "auto" and not timed:
        raise UnreadableError(f"{wanted!r} does not hold times that run one way beside a channel")

    def precedence(clock: Clock) -> tuple[int, bool, int]:
        """The innermost struct's clock, one with a surer name, the one that ticks most often."""
        n_ticks = int(np.sum(abs(np.diff(clock.times.elapsed)) > 0))
        return -len(headings[clock.name].prefix), _could_be_temperature(contents, clock), -n_ticks

    clocks: list[Clock] = []
    for clock in sorted(timed, key=precedence):
        for first in clocks:
            if headings[first.name] == headings[clock.name]:
                _check_same_times(first, clock)
        taken = {name for earlier in clocks for name in earlier.channels}
        if free := [name for name in clock.channels if name not in taken]:
            if wanted == "auto" and _could_be_temperature(contents, clock):
                _check_rises(clock)
            clocks.append(clock._replace(channels=free))
    return clocks


def _could_be_temperature(contents: Contents, clock: Clock) -> bool:
    label, unit, *_ = contents.headings[clock.name]
    return words_of(label) == ["t"] and not unit and not clock.times.calendar


def _check_rises(clock: Clock) -> None:
    times = clock.times.elapsed[np.isfinite(clock.times.elapsed)]
    # A clock that starts again goes most of the way back.
    if np.any((times[1:] < times[:-1]) & (times[1:] >= times[:-1] / 2)):
        raise UnreadableError(
            f"{clock.name!r} falls, so it could be a measurement or the times of rows that are out "
            f"of order. Pass time=None to take the rows as they are, or time={clock.name!r}"
        )


def _check_same_times(first: Clock, second: Clock) -> None:
    one, other = first.times, second.times
    apart = one.elapsed - other.elapsed + float(one.start - other.start) / (one.unit or 1)
    if np.fmax.reduce(abs(apart)) > abs(np.nanmean(np.diff(one.elapsed))):
        raise UnreadableError(
            f"its time columns {first.name!r} and {second.name!r} have different rates or starts. "
            "Name the one for your channels with time=, or pass time=None to take the rows as they "
            "are"
        )


def _is_clock(contents: Contents, name: str, heading: Heading) -> bool:
    if name in contents.stamps:
        # Dates need no name to be known for what they are.
        is_typed = not isinstance(contents.stamps[name], str)
        return is_typed or not heading.label or names_a_time(heading.label, heading.unit)
    if heading.label == "T" and not stated_unit("", heading.unit):
        # A temperature may rise too, but not from zero and in equal steps.
        values = np.asarray(contents.channels[name], float)
        steps = np.diff(values) / (values[1:2] or np.nan) if len(values) > 2 else np.zeros(1)
        return bool(values[0] == 0 and np.allclose(steps, np.maximum(np.rint(steps), 1)))
    return names_a_time(heading.label, heading.unit)


def names_a_time(label: str, unit: str = "") -> bool:
    words = words_of(label)
    rest = [word for word in words if not _TIME.fullmatch(word)]
    if len(rest) < len(words) and all(w in SECONDS or _QUALIFIER.fullmatch(w) for w in rest):
        # A unit that is no time, as in "t" over "°C", rules the column out.
        return words != ["t"] or not words_of(unit) or bool(stated_unit("", unit))
    # An axis, or a column named by its unit alone.
    is_axis = words in ([], ["x"], ["source"], ["x", "axis"], ["x", "value"], words_of(unit))
    if (is_axis and unit) or " since " in unit:
        return bool(stated_unit("", unit))
    return len(words) == 1 and words[0] in SECONDS.keys() - _AMBIGUOUS


def _read_clock(contents: Contents, name: str) -> Clock | None:
    heading = contents.headings[name]
    times = _read_times(contents, name)
    if times is None:
        return None
    if times.calendar == dates.TIMES_OF_DAY:
        times = _with_date(contents, name, times)
    steps = np.diff(times.elapsed[np.isfinite(times.elapsed)])
    rises = np.sum(steps > 0)
    falls = np.sum(steps < 0)
    runs_one_way = min(rises, falls) < _MOST_STEPS_BACK * (rises + falls)
    channels = [
        channel
        for channel, samples in contents.channels.items()
        if channel.startswith(heading.prefix) and channel.endswith(heading.suffix)
        if len(samples) == len(times.elapsed)
    ]
    # Times with nothing beside them are events, such as spikes.
    if set(channels) <= {name} or not (runs_one_way or is_shuffled(times.elapsed)):
        return None
    return Clock(name, times if times.unit else times._replace(calendar=""), channels)


def is_shuffled(times: np.ndarray) -> bool:
    """Whether the times, once sorted, are evenly spaced."""
    steps = np.diff(np.sort(times[np.isfinite(times)]))
    return len(steps) > 1 and bool(np.ptp(steps) < steps.min() / 2)


def _read_times(contents: Contents, name: str) -> Times | None:
    if name in contents.stamps:
        return dates.from_stamps(contents.stamps[name])
    label, unit_text, *_ = contents.headings[name]
    values = np.asarray(contents.channels[name])
    if values.dtype.kind == "c" or not np.isfinite(values).any():
        return None
    values = values if values.dtype.itemsize == 8 else values.astype(float)
    unit = stated_unit(label, unit_text)
    if unit and (zero := dates.from_stamps(unit_text.partition(" since ")[2])):
        return dates.from_count(values, unit, float(zero.start), zero.calendar)
    if not unit and not all(map(_QUALIFIER.fullmatch, words_of(unit_text))):
        return dates.from_count(values, None)
    if not unit and (times := dates.from_digits(values)):
        return times
    size = np.fmin.reduce(abs(values))
    for unix_unit in [unit] if unit else [1.0, 1e-3, 1e-6, 1e-9]:
        # The years 2001 to 2096.
        if 1e9 <= size * unix_unit < 4e9:
            return dates.from_count(values, unix_unit, calendar=dates.UNIVERSAL)
    return dates.from_count(values, unit) if unit else _from_bare_count(contents, label, values)


def _from_bare_count(contents: Contents, label: str, values: np.ndarray) -> Times:
    """Seconds, unless the values could be days as spreadsheets or MATLAB count them."""
    size = np.fmin.reduce(abs(values))
    is_date = "dat" in label.lower()
    is_stamp = "stamp" in label.lower()
    # The years 1982 to 2064, and 1900 to 2100. Under a plain "time", they may be seconds too.
    is_datenum = 6.94e5 < size < 7.67e5
    if 3e4 < size < 6e4 or is_datenum:
        is_likely = is_stamp or (is_datenum and contents.is_matlab)
        if is_date or (is_likely and np.nanmedian(abs(np.diff(values * 1.0))) <= 1):
            epoch = _MATLAB_EPOCH if is_datenum else _SPREADSHEET_EPOCH
            return dates.from_count((values - float(epoch)) * DAY, 1.0, calendar=dates.LOCAL)
        return dates.from_count(values, None)
    # Whole stamps count milliseconds as often as seconds.
    is_whole = is_stamp and not np.any(values[np.isfinite(values)] % 1)
    return dates.from_count(values, None if is_date or is_whole else 1.0)


def _with_date(contents: Contents, name: str, times: Times) -> Times:
    """Times of day, on the days of a date column beside them."""
    prefix = contents.headings[name].prefix
    for column, heading in contents.headings.items():
        is_date = words_of(heading.label) in (["date"], ["datum"]) and heading.prefix == prefix
        days = _read_times(contents, column) if is_date and column != name else None
        if days and days.calendar and np.isfinite(days.elapsed).all():
            elapsed = days.elapsed + times.elapsed
            return Times(elapsed, times.unit, days.start + times.start, dates.LOCAL)
    # Without a date, a step back by most of a day is midnight.
    elapsed = times.elapsed.copy()
    known = np.isfinite(elapsed)
    if np.ptp(elapsed[known]) < DAY:
        elapsed[known] = np.unwrap(elapsed[known], period=DAY, discont=0.9 * DAY)
    return times._replace(elapsed=elapsed)
