"""Text exports whose layout no general rule finds, each known by its first lines."""

import re

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import BREAK, IGNORED, is_number
from volterrakit.recordings.clocks import rates_of, stated_rates
from volterrakit.recordings.table import TableLayout

# The text, with any headers between its blocks blanked; its separator, layout and stated rates.
Export = tuple[str, str, TableLayout, set[float]]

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
    for i in range(1, len(headers)):
        continues = _continues(
            headers[i - 1], headers[i], parts[2 * i], parts[2 * i + 2], separator
        )
        parts[2 * i + 1] = _blanked(parts[2 * i + 1], is_break=not continues)
    steps = {step for header in headers for step in header.get("Delta_X", [])[1:] if step}
    is_time = headers[0].get("X_Dimension", ["", "Time"])[1:2] == ["Time"]
    units = ["s" if name == "X_Value" and is_time else "" for name in names]
    has_times = not parts[2].lstrip("\n\x1e").startswith(separator)
    layout = TableLayout(first_line, names if has_times else [None, *names[1:]], units)
    # LabVIEW writes a step of 1 for samples that came with none.
    rates = {rate for step in steps if is_time for rate in rates_of(step)} - {1}
    return "".join(parts), separator, layout, rates


def _continues(
    before: dict[str, list[str]], after: dict[str, list[str]], old: str, new: str, separator: str
) -> bool:
    """Whether a segment starts a step after the last sample of the one before, by any clock."""

    def seconds(cell: str) -> float:
        fields = reversed(cell.replace(",", ".").split(":"))
        return sum(float(field or "nan") * 60**i for i, field in enumerate(fields))

    def setting(header: dict[str, list[str]], key: str) -> float:
        return seconds([*header.get(key, [key]), ""][1])

    count = setting(before, "Samples")
    step = setting(before, "Delta_X")
    last = old.rstrip("\n\t,; \x1e").rpartition("\n")[2]
    first = new.lstrip("\n\x1e")
    jumps = [setting(after, key) - setting(before, key) - count * step for key in ("X0", "Time")]
    elapsed = seconds(first.partition(separator)[0]) - seconds(last.partition(separator)[0])
    return count == 1 or any(abs(jump) < step / 2 for jump in [elapsed - step, *jumps])


def _labchart(text: str, head: list[str]) -> Export | None:
    """Blocks under `Key=` lines, with comments after the last channel."""
    if not (start := re.match(r"Interval=([\t,;]) *([\d.,e+-]+) *(\w+)", head[0])):
        return None
    separator, interval, unit = start.groups()
    headers = _LABCHART_HEADER.findall("\n" + text)
    if len({tuple(re.findall("\n(?:Interval|ChannelTitle)=.*", block)) for block in headers}) > 1:
        raise UnreadableError("its blocks differ in rate or channels. Export each to its own file")
    n_lines = headers[0].count("\n")
    first_line = "".join(head[n_lines : n_lines + 1])
    first_row = _cells(first_line.partition(separator + "#")[0], separator)
    titles = [_cells(line, separator)[1:] for line in head if line.startswith("ChannelTitle=")]
    names = titles[0] if titles else [""] * len(first_row)
    # The time and the date are optional, and have no titles.
    lead = first_row[: max(len(first_row) - len(names), 0)]
    clocks = ["Date" if re.fullmatch(r"\d+([-/.])\w+\1\d+", cell) else "Time" for cell in lead]
    layout = TableLayout(n_lines + 1, clocks + names, [unit] * len(clocks))
    text = _LABCHART_HEADER.sub(lambda header: _blanked(header[0]), text)
    return text, separator, layout, rates_of(interval, unit)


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
        return text, separator, TableLayout(at + 1, [""] * len(names), used_width=len(names)), rates
    has_counts = re.fullmatch(rf"(?:[{separator} ]|\d++(?: samples)?)+", below) is not None
    units = [] if names[0].startswith("CH") else names[:1]
    return text, separator, TableLayout(at + 2 + has_counts, names, units), rates


def _rigol(text: str, head: list[str]) -> Export | None:
    """Oscilloscopes that put the time base in the header, to the right of the channels."""
    if match := re.match(r"(X([,;\t]).*)\2Start\2Increment", head[0]):
        separator = match[2]
        names = _cells(match[1], separator)
        rates = rates_of(_cells(head[1], separator)[len(names) + 1])
        return text, separator, TableLayout(3, names, used_width=len(names)), rates
    if match := re.match(r"(.*), *t0 *=.*tInc *= *([\d.eE+-]+)", head[0]):
        names = _cells(match[1], ",")
        return text, ",", TableLayout(2, names, used_width=len(names)), rates_of(match[2])
    if re.fullmatch(r'"?X"?(?:,"?CH \d \(V\)"?)+', head[0]):
        names = _cells(head[0], ",")
        return text, ",", TableLayout(2, names, ["s"], len(names)), set()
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
    return text, start[1], TableLayout(1, names), stated_rates(settings)


def _ltspice(text: str, head: list[str]) -> Export | None:
    """Stepped runs, each under a line of "Step Information"."""
    if not "".join(head[1:2]).startswith("Step Information"):
        return None
    names = _cells(head[0], "\t")
    text = re.sub("\nStep Information.*", f"\n{BREAK}", text)
    return text, "\t", TableLayout(2, names, used_width=len(names)), set()


def _empatica(text: str, head: list[str]) -> Export | None:
    """Wristbands: a row of Unix start times and a row of rates, then the samples."""
    if not (start := _EMPATICA.match(text)):
        return None
    width = head[0].count(",") + 1
    return text, ",", TableLayout(3, [""] * width, used_width=width), {float(start[2])}


def _blanked(header: str, is_break: bool = True) -> str:
    """A line with no sample for each of the header's, so that later lines keep their numbers."""
    return f"\n{BREAK if is_break else IGNORED}" * header.count("\n")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.rstrip(f"{separator} ").split(separator)]
