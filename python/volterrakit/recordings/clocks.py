"""What a file says about time: its time columns, their units and dates, and any stated rate."""

import contextlib
import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.contents import Contents, Heading

# A clock may start again or be set back, but at no more than this share of its steps.
_MOST_STEPS_BACK = 0.2

_UNIT_NAMES = {
    1e-9: "ns nsec nanos nanosecond",
    1e-6: "us µs μs usec µsec micros microsec microsecond",
    1e-3: "ms msec millis millisec millisecond",
    1.0: "s sec second sek",
    60.0: "min minute",
    3600.0: "h hr hour",
    86400.0: "d day",
}
_SECONDS = {
    word + plural: seconds
    for seconds, words in _UNIT_NAMES.items()
    for word in words.split()
    for plural in (["", "s"] if len(word) > 1 else [""])
}
_TIME = re.compile(
    r"t|tout|(?:date)?time(?:stamp)?s?|date|elapsed|zeit(?:stempel)?|uhrzeit|datum|temps|"
    r"tiempo|tempo|时间"
)
# "Rise time" and "spike time" are measurements, so only these words may stand beside "time".
_QUALIFIER = re.compile(
    r"in|of|stamp|sampl(?:e|ing)|rel(?:ative)?|abs(?:olute)?|unix|epoch|utc|gmt|local|iso|"
    r"sys(?:tem)?|sim(?:ulation)?|test|total|run|log|pc|device|sensor|vec(?:tor)?|axis|[hms]{2}"
)
# As the whole name of a column, these are as often a signal or a part of a date.
_AMBIGUOUS = {"s", "h", "d", "min", "us", "ns", "day", "hour", "minute", "hr"}

_DAY = 86400.0
_ISO = re.compile(r"(?i)\d{4}[-/]\d\d[-/]\d\d(?!.*[ap]m)")
_TIME_OF_DAY = re.compile(r"(?i)\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?")

_AMOUNT = r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_SETTING = re.compile(
    r"\W*(?:sampl(?:e|ing)[ _]?(rate|frequency|interval|period)|fs)"
    rf"(?: ?[(\[](\S+)[)\]])?[\s\"=:,;]+{_AMOUNT}[ \"]*[,;\t]?[ \"]*((?:[^\W\d]|/)*)",
    re.IGNORECASE,
)
_HERTZ = re.compile(r"([kKMG]?)(?i:hz|sa?/s|sps)|")


class Clock(NamedTuple):
    """A time column, the seconds in its unit if they are known, and the channels that it times."""

    name: str
    times: np.ndarray
    unit: float | None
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
    # The innermost struct's clock comes first, and then the one that ticks most often.
    ticks = {clock.name: int(np.sum(abs(np.diff(clock.times)) > 0)) for clock in timed}
    timed.sort(key=lambda clock: (-len(headings[clock.name].prefix), -ticks[clock.name]))
    clocks: list[Clock] = []
    for clock in timed:
        for first in clocks:
            if headings[first.name] == headings[clock.name]:
                _check_same_steps(first, clock)
        taken = {name for earlier in clocks for name in earlier.channels}
        if free := [name for name in clock.channels if name not in taken]:
            clocks.append(clock._replace(channels=free))
    return clocks


def _check_same_steps(first: Clock, second: Clock) -> None:
    drift = np.nan_to_num(np.diff(first.times) - np.diff(second.times)).cumsum()
    if abs(drift).max() > abs(np.nanmean(np.diff(first.times))):
        raise UnreadableError(
            f"its time columns {first.name!r} and {second.name!r} run at different rates. Name "
            "the one for your channels with time=, or pass time=None to take the rows as they are"
        )


def _is_clock(contents: Contents, name: str, heading: Heading) -> bool:
    if name in contents.stamps:
        # Dates need no name to be known for what they are.
        is_typed = not isinstance(contents.stamps[name], str)
        return is_typed or not heading.label or bool(seconds_per(heading.label, heading.unit))
    if heading.label == "T" and not _stated_unit("", heading.unit):
        # A temperature may rise too, but not from zero and in equal steps.
        values = np.asarray(contents.channels[name], float)
        steps = np.diff(values) / (values[1:2] or np.nan) if len(values) > 2 else np.zeros(1)
        return bool(values[0] == 0 and np.allclose(steps, np.maximum(np.rint(steps), 1)))
    return bool(seconds_per(heading.label, heading.unit))


def _read_clock(contents: Contents, name: str) -> Clock | None:
    heading = contents.headings[name]
    if name in contents.stamps:
        times = _stamped_seconds(contents, name)
        # 10:05 could be hours and minutes, or minutes and seconds.
        unit = None if re.fullmatch(r"\d+:\d\d", _first_cell(contents.stamps[name])) else 1.0
    elif np.iscomplexobj(contents.channels[name][:1]):
        return None
    else:
        times = np.asarray(contents.channels[name], float)
        unit = _stated_unit(heading.label, heading.unit) or _unit_by_size(times, heading.label)
    if times is None:
        return None
    steps = np.diff(times[np.isfinite(times)])
    rises = np.sum(steps > 0)
    falls = np.sum(steps < 0)
    runs_one_way = min(rises, falls) < _MOST_STEPS_BACK * (rises + falls)
    channels = [
        channel
        for channel, samples in contents.channels.items()
        if channel.startswith(heading.prefix) and channel.endswith(heading.suffix)
        if len(samples) == len(times)
    ]
    # Times with nothing beside them are events, such as spikes.
    if set(channels) <= {name} or not (runs_one_way or is_shuffled(times)):
        return None
    return Clock(name, times, unit, channels)


def is_shuffled(times: np.ndarray) -> bool:
    """Whether the times, once sorted, are evenly spaced."""
    steps = np.diff(np.sort(times[np.isfinite(times)]))
    return len(steps) > 1 and bool(np.ptp(steps) < steps.min() / 2)


def _stamped_seconds(contents: Contents, name: str) -> np.ndarray | None:
    stamps = contents.stamps[name]
    seconds = _as_seconds(stamps)
    if seconds is None or not _TIME_OF_DAY.fullmatch(_first_cell(stamps)):
        return seconds
    prefix = contents.headings[name].prefix
    for column, heading in contents.headings.items():
        is_date = _words(heading.label) in (["date"], ["datum"]) and heading.prefix == prefix
        days = _as_seconds(contents.stamps.get(column, "")) if is_date and column != name else None
        if days is not None and np.isfinite(days).all():
            return days + seconds
    # Without a date, a step back by most of a day is midnight.
    known = np.isfinite(seconds)
    seconds = seconds.copy()
    if np.ptp(seconds[known]) < _DAY:
        seconds[known] = np.unwrap(seconds[known], period=_DAY, discont=0.9 * _DAY)
    return seconds


def _unit_by_size(times: np.ndarray, label: str) -> float | None:
    """Seconds, unless the values are dates as Unix or spreadsheets count them."""
    size = np.fmin.reduce(abs(times))
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # The years 2001 to 2096.
        if 1e9 <= size * unit < 4e9:
            return unit
    words = "".join(_words(label))
    is_date = "dat" in words
    is_stamp = "stamp" in words
    # Days since 1900, for the years 1982 to 2064. Under a plain "time", they may be seconds too.
    if 3e4 < size < 6e4:
        return _DAY if is_date or (is_stamp and np.nanmedian(abs(np.diff(times))) <= 1) else None
    # Whole stamps count milliseconds as often as seconds.
    is_whole = is_stamp and not np.any(times[np.isfinite(times)] % 1)
    return None if is_date or is_whole else 1.0


def _words(label: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)
    return re.findall(r"[^\W_]+|[%°]", spaced.lower())


def _stated_unit(label: str, unit: str = "") -> float | None:
    """The seconds in the unit that a column's name, or the row of units, gives."""
    if ":" in label + unit:
        return None
    words = _words(unit) + _words(label)
    return next((_SECONDS[word] for word in words if word in _SECONDS), None)


def seconds_per(label: str, unit: str = "") -> float | None:
    """The seconds in one unit of a column that is named as a time; None for any other column."""
    words = _words(label)
    scale = _stated_unit(label, unit)
    rest = [word for word in words if not _TIME.fullmatch(word)]
    is_plain = all(word in _SECONDS or _QUALIFIER.fullmatch(word) for word in rest)
    if is_plain and len(rest) < len(words):
        # A unit that is no time, as in "t" over "°C", rules the column out.
        is_other_quantity = words == ["t"] and _words(unit) and not scale
        return None if is_other_quantity else scale or 1.0
    # An axis, or a column named by its unit alone.
    is_axis = words in ([], ["x"], ["source"], ["x", "axis"], ["x", "value"], _words(unit))
    if is_axis and len(_words(unit)) == 1:
        return _stated_unit("", unit)
    return scale if len(words) == 1 and words[0] in _SECONDS.keys() - _AMBIGUOUS else None


def _as_seconds(stamps: Any) -> np.ndarray | None:
    """Seconds from an arbitrary origin, for an array of times or a text with one on each line."""
    import pandas as pd

    times = map(pd.Series, _parse_stamps(stamps) if isinstance(stamps, str) else [stamps])
    seconds = [(t - t.min()).dt.total_seconds().to_numpy(float) for t in times if t.notna().any()]
    # 01/02 and 02/02 are a day or a month apart. The reading with no jumps is the right one.
    return min(
        seconds, key=lambda s: np.nanmax(abs(np.diff(s, prepend=s[0])), initial=0), default=None
    )


def _first_cell(stamps: Any) -> str:
    return stamps.lstrip("\n")[:100].partition("\n")[0] if isinstance(stamps, str) else ""


def _parse_stamps(text: str) -> list[Any]:
    """The times under each format that fits every cell."""
    import pandas as pd

    text = re.sub(r"(?<=:\d\d),", ".", text) if "," in text else text
    first = _first_cell(text)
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
    with warnings.catch_warnings():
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


def rates_of(interval: str, unit: str = "s") -> set[float]:
    """The rate for a sampling interval as a file spells it, if that is positive."""
    seconds = float(interval.replace(",", ".")) * _SECONDS.get(unit.lower(), 0)
    return {float(f"{1 / seconds:.12g}")} if 0 < seconds < math.inf else set()


def stated_rates(lines: list[str]) -> set[float]:
    """The sampling rates that the settings above a table state."""
    rates: set[float] = set()
    for match in filter(None, map(_SETTING.match, lines)):
        kind, unit_before, amount, unit_after = match.groups("")
        unit = unit_before or unit_after
        if re.fullmatch(r"[1-9]\d*,\d{3}", amount):
            continue  # a thousands separator or a decimal comma
        if kind.lower() in ("interval", "period"):
            rates |= rates_of(amount, unit or "s")
        elif hertz := _HERTZ.fullmatch(unit):
            scale = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}.get(hertz[1] or "", 1)
            rates.add(float(amount.replace(",", ".")) * scale)
    return rates - {0}
