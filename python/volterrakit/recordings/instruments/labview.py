"""LabVIEW measurement files (lvm): a file header, then segments with or without their own."""

import re

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.instruments.export import Export, blanked, cells
from volterrakit.recordings.layout import Layout
from volterrakit.recordings.stated_rate import rates_of

_SPECIAL = re.compile(r"(?s)\n\*\*\*Start_Special(?:(?!Start_).)*?End_Special[^\n]*")
# A segment's header ends in the names of the columns.
_HEADER = re.compile(r"(\n(?:Notes|Channels|Packet_Notes|Test_\w+|UUT_)(?:.*\n){1,50}?X_Value.*)")


def recognise(text: str, head: list[str]) -> Export | None:
    if not head[0].startswith("LabVIEW Measurement"):
        return None
    separator = next((line[9] for line in head if re.match("Separator[,;]", line)), "\t")
    # A line of bare separators is spacing here, and no row of gaps.
    text = re.sub(r"\n[\t,; ]+(?=\n)", "\n", text)
    parts = _HEADER.split(_SPECIAL.sub(lambda block: blanked(block[0], False), text))
    if len(parts) == 1:
        return None
    rows = [[cells(line, separator) for line in part.split("\n")] for part in parts[1::2]]
    headers = [{row[0]: row for row in header} for header in rows]
    names = [name for name in headers[0]["X_Value"] if name != "Comment"]
    if any(header["X_Value"][: len(names)] != names for header in headers):
        raise UnreadableError("its segments hold different channels. Save each in its own file")
    first_line = (parts[0] + parts[1]).count("\n") + 2
    for i in range(1, len(headers)):
        runs_on = _runs_on(headers[i - 1], headers[i], parts[2 * i], parts[2 * i + 2], separator)
        parts[2 * i + 1] = blanked(parts[2 * i + 1], is_break=not runs_on)
    steps = {step for header in headers for step in header.get("Delta_X", [])[1:] if step}
    is_time = headers[0].get("X_Dimension", ["", "Time"])[1:2] == ["Time"]
    units = ["s" if name == "X_Value" and is_time else "" for name in names]
    has_times = not parts[2].lstrip("\n\x1e").startswith(separator)
    layout = Layout(first_line, names if has_times else [None, *names[1:]], units)
    # LabVIEW writes a step of 1 for samples that came with none.
    rates = {rate for step in steps if is_time for rate in rates_of(step)} - {1}
    return "".join(parts), separator, layout, rates


def _runs_on(
    before: dict[str, list[str]], after: dict[str, list[str]], old: str, new: str, separator: str
) -> bool:
    """Whether a segment starts a step after the last sample of the one before, by any clock."""

    def seconds(cell: str) -> float:
        fields = reversed(cell.replace(",", ".").split(":"))
        return sum(float(field or "nan") * 60**i for i, field in enumerate(fields))

    def setting(header: dict[str, list[str]], key: str) -> float:
        return seconds([*header.get(key, [key]), ""][1])

    count, step = setting(before, "Samples"), setting(before, "Delta_X")
    last = old.rstrip("\n\t,; \x1e").rpartition("\n")[2]
    first = new.lstrip("\n\x1e")
    jumps = [setting(after, key) - setting(before, key) - count * step for key in ("X0", "Time")]
    jump = seconds(first.partition(separator)[0]) - seconds(last.partition(separator)[0]) - step
    return count == 1 or any(abs(each) < step / 2 for each in [jump, *jumps])
