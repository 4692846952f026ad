"""Bring channels that are on different clocks to the same rows."""

from collections import defaultdict

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import warn
from volterrakit.recordings.contents import Contents, Timebase, check_size
from volterrakit.recordings.steps import MOST_IRREGULAR, fill_times, is_coarse

AS_THEY_ARE = "pass time=None to pair the rows as they are"


def align_starts(contents: Contents, names: list[str]) -> None:
    """Pad the channels of a group with NaN, so that those of one rate start together."""
    timebases = contents.timebases
    by_length: dict[tuple[str, int], str] = {}
    by_rate = defaultdict(list)
    for name in names:
        group = contents.headings[name].prefix
        length = len(contents.channels[name])
        # Channels of different lengths cannot be paired by mistake.
        first = by_length.setdefault((group, length), name)
        if not _have_same_rate(timebases[first], timebases[name], length):
            raise UnreadableError(_disagreement(first, name, timebases))
        by_rate[group, timebases[first].rate].append(name)
    for (_, rate), members in by_rate.items():
        first = min(members, key=lambda name: timebases[name].start)
        start = timebases[first].start
        leads = {name: round((timebases[name].start - start) * (rate or 0)) for name in members}
        last = max(members, key=leads.__getitem__)
        if leads[last] >= len(contents.channels[first]):
            raise UnreadableError(_disagreement(first, last, timebases))
        if not leads[last]:
            continue
        length = max(leads[name] + len(contents.channels[name]) for name in members)
        check_size(8 * length * len(members))
        for name, lead in leads.items():
            samples = contents.channels[name] * 1.0
            widths = (lead, length - lead - len(samples))
            contents.channels[name] = np.pad(samples, widths, constant_values=np.nan)
            timebases[name] = timebases[first]


def check_same_clock(names: list[str], timebases: dict[str, Timebase], n_rows: int) -> None:
    """Refuse channels of one file whose rows are not the same moments."""
    timed = [name for name in names if name in timebases]
    for name in timed[1:]:
        one, other = timebases[timed[0]], timebases[name]
        rows_apart = abs(one.start - other.start) * (one.rate or 0)
        if rows_apart > 0.5 or not _have_same_rate(one, other, n_rows):
            raise ValueError(f"In the file, {_disagreement(timed[0], name, timebases)}.")


def _have_same_rate(one: Timebase, other: Timebase, n_rows: int) -> bool:
    """Whether they drift apart by under half a sample, as far as their rates are known."""
    return not (one.rate and other.rate) or n_rows * abs(one.rate / other.rate - 1) < 0.5


def _disagreement(first: str, second: str, timebases: dict[str, Timebase]) -> str:
    one, other = timebases[first], timebases[second]
    return (
        f"{first!r} and {second!r} are on different clocks: {one.rate:,.10g} Hz and "
        f"{other.rate or one.rate:,.10g} Hz, with starts {float(abs(one.start - other.start)):.6g} "
        f"s apart. Export them on one clock, or {AS_THEY_ARE}"
    )


def match_rows(inputs: Timebase, outputs: Timebase) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pairs of an input's row and an output's, by date, and whether the outputs are sparser."""
    if inputs.calendar != outputs.calendar:
        raise ValueError(
            f"The input has {inputs.calendar}, but the output has {outputs.calendar}. Write both "
            f"in the same way, or {AS_THEY_ARE}."
        )
    input_rows, input_times = _timed_rows(inputs)
    output_rows, output_times = _timed_rows(outputs)
    output_times = output_times + float(outputs.start - inputs.start)
    if np.array_equal(input_times, output_times):
        return input_rows, output_rows, False
    if min(np.diff(times).min(initial=0) for times in (input_times, output_times)) < 0:
        raise ValueError(
            "The dates go back, as at the end of summer time, so a date does not name one sample. "
            f"Write them with their time zone, or {AS_THEY_ARE}."
        )
    step = np.median(np.diff(input_times) / np.diff(input_rows))
    is_sparser = bool(np.median(np.diff(output_times)) > 1.5 * step)
    # A time that lies midway goes to the earlier sample.
    midpoints = (input_times[1:] + input_times[:-1]) / 2
    lags = output_times - input_times[midpoints.searchsorted(output_times)]
    is_shared = abs(lags) <= step / 2
    if is_shared.sum() < 2:
        raise ValueError(
            f"The input and the output share no stretch of time. Check their dates, or "
            f"{AS_THEY_ARE}."
        )
    # Two clocks of one rate keep their phase. Without it, jitter cannot send a sample astray.
    phase = 0 if is_sparser else np.quantile(lags[is_shared], 0.5, method="lower")
    nearest = midpoints.searchsorted(output_times - phase)
    distances = abs(output_times - phase - input_times[nearest])
    matched = np.flatnonzero(distances <= step / 2)
    by_distance = matched[np.argsort(distances[matched], kind="stable")]
    kept = by_distance[np.unique(nearest[by_distance], return_index=True)[1]]
    n_doubled = len(matched) - len(kept)
    if n_doubled > MOST_IRREGULAR * len(matched):
        raise ValueError(
            f"The output is sampled more often than the input, which has {1 / step:,.6g} Hz. Pass "
            "rate= to resample both."
        )
    if n_doubled:
        warn(f"{n_doubled:,} output(s) are left out, since another is nearer to the same input.")
    return input_rows[nearest[kept]], output_rows[kept], is_sparser


def _timed_rows(timebase: Timebase) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(np.isfinite(timebase.seconds))
    times = timebase.seconds[rows]
    if is_coarse(np.diff(times)) and len(np.unique(times)) > 2:
        # A coarse clock is right only at the moment that it ticks.
        times = fill_times(np.where(np.diff(times, prepend=times[0]) != 0, times, np.nan))
    return rows, times
