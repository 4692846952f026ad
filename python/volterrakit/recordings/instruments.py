"""Text exports whose layout no general rule finds, each known by its first lines."""

import re
from decimal import Decimal
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import BREAK, IGNORED, is_number
from volterrakit.recordings.table import TableLayout
from volterrakit.recordings.units import rates_of, stated_rates


class Export(NamedTuple):
    # With any headers between its blocks blanked.
    text: str
    separator: str
    layout: TableLayout
    rates: set[float]
    # Why its rows are not the same moments in every channel.
    conflict: str = ""


# The rows of a LabVIEW segment's header, by their first cell.
Header = dict[str, list[str]]

_LVM_SPECIAL = re.compile(r"(?s)\n\*\*\*Start_Special(?:(?!Start_).)*?End_Special[^\n]*")
# A segment's header ends in the names of the columns.
_SEGMENT = re.compile(r"(\n(?:Notes|Channels|Packet_Notes|Test_\w+|UUT_)(?:.*\n){1,50}?X_Value.*)")
_LABCHART_HEADER = re.compile(r"\nInterval=.*(?:\n\w+=.*)*")
_EMPATICA = re.compile(r"([12]\d{9}(?:\.\d+)?)(?:, ?\1)*\n([1-9]\d{0,4}(?:\.\d+)?)(?:, ?\2)*\n")


def recognise(text: str, head: list[str]) -> Export | None:
    instruments = (_labview, _labchart, _biopac, _rigol, _tektronix, _ltspice, _empatica)
    return next(filter(None, (instrument(text, head) for instrument in instruments)), None)


def _labview(text: str, head: list[str]) -> Export | None:
    """Measurement files (lvm): a file header, then segments with or without a header each."""
    if not head[0].startswith("LabVIEW Measurement"):
        return None
    separator = next((line[9] for line in head if re.match("Separator[,;]", line)), "\t")
    # A line of bare separators is spacing here, and no row of gaps.
    text = re.sub(r"\n[\t,; ]+(?=\n)", "\n", text)
    parts = _SEGMENT.split(_LVM_SPECIAL.sub(lambda block: _blanked(block[0], False), text))
    if len(parts) == 1:
        return None
    rows = [[_cells(line, separator) for line in part.split("\n")] for part in parts[1::2]]
    headers = [{row[0]: row for row in header} for header in rows]
    names = [name for name in headers[0]["X_Value"] if name != "Comment"]
    if any(header["X_Value"][: len(names)] != names for header in headers):
        raise UnreadableError("its segments hold different channels. Save each in its own file")
    first_line = (parts[0] + parts[1]).count("\n") + 2
    continues, steps = _join_segments(headers, parts[2::2], separator)
    for i, is_joined in enumerate(continues, start=1):
        parts[2 * i + 1] = _blanked(parts[2 * i + 1], is_break=not is_joined)
    is_time = headers[0].get("X_Dimension", ["", "Time"])[1:2] == ["Time"]
    units = ["s" if name == "X_Value" and is_time else "" for name in names]
    has_times = not parts[2].lstrip("\n\x1e").startswith(separator)
    layout = TableLayout(first_line, names if has_times else [None, *names[1:]], units)
    # LabVIEW writes a step of 1 for samples that came with none.
    rates = {rate for step in steps if is_time for rate in rates_of(str(step))} - {1}
    conflict = ""
    if not all(map(_shares_a_clock, headers)) or (len(rates) > 1 and not has_times):
        conflict = (
            "its channels or segments are on different clocks, by their Delta_X or X0. Save each "
            "clock's in its own file, or pass time=None to take the rows as they are"
        )
    return Export("".join(parts), separator, layout, rates, conflict)


def _seconds(cell: str) -> float:
    fields = reversed(cell.replace(",", ".").split(":"))
    return sum(float(field or "nan") * 60**i for i, field in enumerate(fields))


def _setting(header: Header, key: str) -> list[float]:
    """A segment's value for each channel."""
    return [_seconds(cell) for cell in header.get(key, [])[1:] if cell] or [np.nan]


def _shares_a_clock(header: Header) -> bool:
    """Whether a segment's channels are within half a step of each other, to its last row."""
    steps = _setting(header, "Delta_X")
    drift = (max(_setting(header, "Samples")) - 1) * np.ptp(steps)
    return not np.fmax(np.ptp(_setting(header, "X0")), drift) > min(steps) / 2


def _join_segments(
    headers: list[Header], bodies: list[str], separator: str
) -> tuple[np.ndarray, set[float]]:
    """Whether each segment starts a step after the one before ends, by any clock; and the steps."""

    def by_segment(key: str) -> np.ndarray:
        return np.array([_setting(header, key)[0] for header in headers])

    def time_of(row: str) -> float:
        return _seconds(row.partition(separator)[0])

    counts = by_segment("Samples")[:-1]
    steps = by_segment("Delta_X")
    spans = np.array([np.diff(by_segment("X0")), np.diff(by_segment("Time")) % 86400])
    # Delta_X is rounded, and the time that a segment takes gives its further digits.
    written = [*headers[0].get("Delta_X", []), "", ""][1].replace(",", ".") or "0"
    rounding = 10.0 ** int(Decimal(written).as_tuple().exponent) / 2
    implied = spans / np.maximum(counts, 1)
    possible = implied[(abs(implied - steps[0]) <= rounding) & (counts > 1)]
    if len(possible) and not np.any(abs(possible - steps[0]) * counts.max() < steps[0] / 2):
        steps[steps == steps[0]] = np.quantile(possible, 0.5, method="lower")
    ends = [time_of(body.rstrip("\n\t,; \x1e").rpartition("\n")[2]) for body in bodies[:-1]]
    starts = [time_of(body.lstrip("\n\x1e")) for body in bodies[1:]]
    jumps = np.vstack([spans - counts * steps[:-1], np.subtract(starts, ends) - steps[:-1]])
    return (counts == 1) | np.any(abs(jumps) < steps[:-1] / 2, axis=0), set(steps.tolist())


def _labchart(text: str, head: list[str]) -> Export | None:
    """Blocks under `Key=` lines, with comments after the last channel."""
    if not (start := re.match(r"Interval=([\t,;]) *([\d.,e+-]+) *(\w+)", head[0])):
        return None
    separator, interval, unit = start.groups()
    headers = _LABCHART_HEADER.findall("\n" + text)
    if len({tuple(re.findall("\n(?:Interval|ChannelTitle)=.*", block)) for block in headers}) > 1:
        raise UnreadableError("its blocks differ in rate or channels. Export each to its own file")
    if len({_labchart_units(header, separator) for header in headers}) > 1:
        raise UnreadableError(
            "a channel's unit differs between its blocks. Export each to its own file"
        )
    n_lines = headers[0].count("\n")
    first_line = "".join(head[n_lines : n_lines + 1])
    first_row = _cells(first_line.partition(separator + "#")[0], separator)
    titles = [_cells(line, separator)[1:] for line in head if line.startswith("ChannelTitle=")]
    names = titles[0] if titles else [""] * len(first_row)
    # The time and the date are optional, and have no titles.
    lead = first_row[: max(len(first_row) - len(names), 0)]
    clocks = ["Date" if re.fullmatch(r"\d+([-/.])\w+\1\d+", cell) else "Time" for cell in lead]
    # Times are in seconds, whatever the unit of the interval.
    layout = TableLayout(n_lines + 1, clocks + names, ["s"] * len(clocks))
    text = _LABCHART_HEADER.sub(lambda header: _blanked(header[0]), text)
    return Export(text, separator, layout, rates_of(interval, unit))


def _labchart_units(header: str, separator: str) -> tuple[str, ...]:
    """Each channel's unit: its UnitName, or with "*" there, the one that ends its Range."""
    settings = {row[0]: row[1:] for row in (_cells(line, separator) for line in header.split("\n"))}
    pairs = zip_longest(settings.get("UnitName=", []), settings.get("Range=", []), fillvalue="")
    return tuple(name.strip("*") or re.sub(r"^[-+\d.,]+ *", "", span) for name, span in pairs)


def _biopac(text: str, head: list[str]) -> Export | None:
    """The interval, a label and a unit for each channel, then rows of names and counts."""
    start = re.search(r"(?m)^([\d.,e-]+) (\w+)/sample.*\n(\d+) channels?", "\n".join(head[:9]))
    if not start:
        return None
    at = start.string.count("\n", 0, start.end()) + 1 + 2 * int(start[3])
    header, below = [*head[at : at + 2], "", ""][:2]
    separator = next((m for m in "\t;, " if m in header), "\t")
    rates = rates_of(start[1], start[2])
    names = _cells(header, separator)
    if not re.search(r"CH\d", header):
        return Export(
            text, separator, TableLayout(at + 1, [""] * len(names), used_width=len(names)), rates
        )
    has_counts = re.fullmatch(rf"(?:[{separator} ]|\d++(?: samples)?)+", below) is not None
    units = [] if names[0].startswith("CH") else names[:1]
    return Export(text, separator, TableLayout(at + 2 + has_counts, names, units), rates)


def _rigol(text: str, head: list[str]) -> Export | None:
    """Oscilloscopes that put the time base in the header, to the right of the channels."""
    if match := re.match(r"(X([,;\t]).*)\2Start\2Increment", head[0]):
        separator = match[2]
        names = _cells(match[1], separator)
        rates = rates_of(_cells(head[1], separator)[len(names) + 1])
        return Export(text, separator, TableLayout(3, names, used_width=len(names)), rates)
    if match := re.match(r"(.*), *t0 *=.*tInc *= *([\d.eE+-]+)", head[0]):
        names = _cells(match[1], ",")
        return Export(text, ",", TableLayout(2, names, used_width=len(names)), rates_of(match[2]))
    if re.fullmatch(r'"?X"?(?:,"?CH \d \(V\)"?)+', head[0]):
        names = _cells(head[0], ",")
        return Export(text, ",", TableLayout(2, names, ["s"], len(names)), set())
    return None


def _tektronix(text: str, head: list[str]) -> Export | None:
    """Oscilloscopes that put three columns of settings before each time and waveform."""
    if not (start := re.match(r'"?Record Length"?([,;\t])', head[0])):
        return None
    rows = [_cells(line, start[1]) for line in head[:30]]
    if len(rows[0]) < 5 or not is_number(rows[0][4]):
        return None
    names: list[str | None] = ["" if is_number(cell) else None for cell in rows[0]]
    for at in (i for i, cell in enumerate(rows[0]) if cell == "Record Length"):
        sources = [row[at + 1] for row in rows if row[at:-1][:1] == ["Source"]]
        names[at : at + 5] = [None, None, None, "Time", sources[0] if sources else ""]
    settings = [" ".join(row[:2]) for row in rows]
    return Export(text, start[1], TableLayout(1, names), stated_rates(settings))


def _ltspice(text: str, head: list[str]) -> Export | None:
    """Stepped runs, each under a line of "Step Information"."""
    if not "".join(head[1:2]).startswith("Step Information"):
        return None
    names = _cells(head[0], "\t")
    text = re.sub("\nStep Information.*", f"\n{BREAK}", text)
    return Export(text, "\t", TableLayout(2, names, used_width=len(names)), set())


def _empatica(text: str, head: list[str]) -> Export | None:
    """Wristbands: a row of Unix start times and a row of rates, then the samples."""
    if not (start := _EMPATICA.match(text)):
        return None
    width = head[0].count(",") + 1
    return Export(text, ",", TableLayout(3, [""] * width, used_width=width), {float(start[2])})


def _blanked(header: str, is_break: bool = True) -> str:
    """A line with no sample for each of the header's, so that later lines keep their numbers."""
    return f"\n{BREAK if is_break else IGNORED}" * header.count("\n")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.rstrip(f"{separator} ").split(separator)]
