"""Rigol oscilloscopes, which put the time base in the header, to the right of the channels."""

import re

from volterrakit.recordings.instruments.export import Export, cells
from volterrakit.recordings.layout import Layout
from volterrakit.recordings.stated_rate import rates_of


def recognise(text: str, head: list[str]) -> Export | None:
    if match := re.match(r"(X([,;\t]).*)\2Start\2Increment", head[0]):
        names = cells(match[1], match[2])
        separator = match[2]
        rates = rates_of(cells(head[1], separator)[len(names) + 1])
        return text, separator, Layout(3, names, used_width=len(names)), rates
    if match := re.match(r"(.*), *t0 *=.*tInc *= *([\d.eE+-]+)", head[0]):
        names = cells(match[1], ",")
        return text, ",", Layout(2, names, used_width=len(names)), rates_of(match[2])
    if re.fullmatch(r'"?X"?(?:,"?CH \d \(V\)"?)+', head[0]):
        names = cells(head[0], ",")
        return text, ",", Layout(2, names, ["s"], len(names)), set()
    return None
