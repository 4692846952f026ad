"""Find the columns that tell when each row was sampled."""

from typing import NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.clock_names import seconds_per, stated_unit, words_of
from volterrakit.recordings.contents import Contents, Heading
from volterrakit.recordings.dates import DAY, as_seconds, has_unit, is_time_of_day

# A clock may start again or be set back, but at no more than this share of its steps.
_MOST_STEPS_BACK = 0.2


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
    found = [clock for name in names if (clock := _read_clock(contents, name))]
    if wanted != "auto" and not found:
        raise UnreadableError(f"{wanted!r} does not hold times that run one way beside a channel")
    # The innermost struct's clock comes first, and then the one that ticks most often.
    found.sort(
        key=lambda c: (-len(headings[c.name].prefix), -int(np.sum(abs(np.diff(c.times)) > 0)))
    )
    clocks: list[Clock] = []
    for clock in found:
        for other in clocks:
            if headings[other.name] == headings[clock.name]:
                _check_same_steps(other, clock)
        taken = {name for other in clocks for name in other.channels}
        if free := [name for name in clock.channels if name not in taken]:
            clocks.append(clock._replace(channels=free))
    return clocks


def _is_clock(contents: Contents, name: str, heading: Heading) -> bool:
    if name in contents.stamps:
        # Dates need no name to be known for what they are.
        is_typed = not isinstance(contents.stamps[name], str)
        return is_typed or not heading.label or bool(seconds_per(heading.label, heading.unit))
    if heading.label == "T" and not stated_unit("", heading.unit):
        # A temperature may rise too, but not from zero and in equal steps.
        values = np.asarray(contents.channels[name], float)
        steps = np.diff(values) / (values[1:2] or np.nan) if len(values) > 2 else np.zeros(1)
        return bool(values[0] == 0 and np.allclose(steps, np.maximum(np.rint(steps), 1)))
    return bool(seconds_per(heading.label, heading.unit))


def _read_clock(contents: Contents, name: str) -> Clock | None:
    heading = contents.headings[name]
    if name in contents.stamps:
        times = _stamped_seconds(contents, name)
        unit = 1.0 if has_unit(contents.stamps[name]) else None
    elif np.iscomplexobj(contents.channels[name][:1]):
        return None
    else:
        times = np.asarray(contents.channels[name], float)
        unit = stated_unit(heading.label, heading.unit) or _unit_by_size(times, heading.label)
    if times is None:
        return None
    steps = np.diff(times[np.isfinite(times)])
    rises = np.sum(steps > 0)
    falls = np.sum(steps < 0)
    runs_one_way = min(rises, falls) < _MOST_STEPS_BACK * (rises + falls)
    channels = [
        other
        for other, samples in contents.channels.items()
        if other.startswith(heading.prefix) and other.endswith(heading.suffix)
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
    seconds = as_seconds(stamps)
    if seconds is None or not is_time_of_day(stamps):
        return seconds
    prefix = contents.headings[name].prefix
    for other, heading in contents.headings.items():
        is_date = words_of(heading.label) in (["date"], ["datum"]) and heading.prefix == prefix
        days = as_seconds(contents.stamps.get(other, "")) if is_date and other != name else None
        if days is not None and np.isfinite(days).all():
            return days + seconds
    # Without a date, a step back by most of a day is midnight.
    known = np.isfinite(seconds)
    seconds = seconds.copy()
    if np.ptp(seconds[known]) < DAY:
        seconds[known] = np.unwrap(seconds[known], period=DAY, discont=0.9 * DAY)
    return seconds


def _unit_by_size(times: np.ndarray, label: str) -> float | None:
    """Seconds, unless the values are dates as Unix or spreadsheets count them."""
    size = np.fmin.reduce(abs(times))
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # The years 2001 to 2096.
        if 1e9 <= size * unit < 4e9:
            return unit
    words = "".join(words_of(label))
    is_date, is_stamp = "dat" in words, "stamp" in words
    # Days since 1900, for the years 1982 to 2064. Under a plain "time", they may be seconds too.
    if 3e4 < size < 6e4:
        return DAY if is_date or (is_stamp and np.nanmedian(abs(np.diff(times))) <= 1) else None
    # Whole stamps count milliseconds as often as seconds.
    is_whole = is_stamp and not np.any(times[np.isfinite(times)] % 1)
    return None if is_date or is_whole else 1.0


def _check_same_steps(first: Clock, second: Clock) -> None:
    drift = np.nan_to_num(np.diff(first.times) - np.diff(second.times)).cumsum()
    if abs(drift).max() > abs(np.nanmean(np.diff(first.times))):
        raise UnreadableError(
            f"its time columns {first.name!r} and {second.name!r} run at different rates. Name "
            "the one for your channels with time=, or pass time=None to take the rows as they are"
        )
