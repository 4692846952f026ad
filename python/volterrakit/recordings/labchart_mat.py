"""LabChart's MATLAB export: one vector `data`, and where each channel's blocks lie in it."""

from typing import Any

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.contents import Contents, Heading, check_size, join_blocks


def read_labchart(variables: dict[str, Any]) -> Contents | None:
    if not {"data", "datastart", "dataend", "titles", "samplerate"} <= variables.keys():
        return None
    titles = [str(title).strip() for title in np.atleast_1d(variables["titles"])]

    def by_channel_and_block(name: str, default: float = 0) -> np.ndarray:
        values = variables.get(name, np.full(np.size(variables["datastart"]), default))
        return np.reshape(values, (len(titles), -1)).astype(float)

    starts, ends = (by_channel_and_block(name).astype(int) for name in ("datastart", "dataend"))
    rates = by_channel_and_block("samplerate")
    # A 16-bit export holds counts, and a scale for each block.
    scales = by_channel_and_block("scaleunits", 1)
    offsets = by_channel_and_block("scaleoffset")
    data = np.ravel(variables["data"])
    # Positions count from 1, and are -1 where a channel was off.
    is_on = starts > 0
    if ends.max() > len(data):
        raise UnreadableError("its blocks reach past the end of its data. Export it again")
    durations = np.max((ends - starts + 1) / np.where(is_on, rates, np.inf), axis=0)
    check_size(8 * int(durations.sum() * rates.max(axis=1).sum()))
    contents = Contents(rates=set(rates[is_on].tolist()))
    for i, title in enumerate(titles):
        name = title if titles.count(title) == 1 else f"{title}_{i + 1}"
        if len(set(rates[i, is_on[i]])) != 1:
            changes = "changes its rate between blocks; export each block to its own file"
            contents.skipped[name] = changes if is_on[i].any() else "is empty"
            continue
        blocks = [
            (data[starts[i, j] - 1 : ends[i, j]].astype(float) + offsets[i, j]) * scales[i, j]
            if is_on[i, j]
            else np.full(round(duration * rates[i].max()), np.nan)
            for j, duration in enumerate(durations)
        ]
        contents.add_channel(name, join_blocks(blocks), Heading(""))
    return contents
