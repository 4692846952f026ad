"""BIOPAC's text export: the interval, a label and a unit for each channel, names and counts."""

import re

from volterrakit.recordings.instruments.export import Export, cells
from volterrakit.recordings.layout import Layout
from volterrakit.recordings.stated_rate import rates_of


def recognise(text: str, head: list[str]) -> Export | None:
    start = re.search(r"(?m)^([\d.,e-]+) (\w+)/sample.*\n(\d+) channels?", "\n".join(head[:9]))
    if not start:
        return None
    at = start.string.count("\n", 0, start.end()) + 1 + 2 * int(start[3])
    header, below = [*head[at : at + 2], "", ""][:2]
    separator = next((m for m in "\t;, " if m in header), "\t")
    rates = rates_of(start[1], start[2])
    if not re.search(r"CH\d", header):
        width = len(cells(header, separator))
        return text, separator, Layout(at + 1, [""] * width, used_width=width), rates
    has_counts = re.fullmatch(rf"(?:[{separator} ]|\d++(?: samples)?)+", below) is not None
    names = cells(header, separator)
    units = [] if names[0].startswith("CH") else names[:1]
    return text, separator, Layout(at + 2 + has_counts, names, units), rates
