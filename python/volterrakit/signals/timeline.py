"""Several records laid end to end, with a row of NaN between them.

The Rust filters restart at a NaN, so records, gaps and history all take the same path.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.signals.arrays import Signal, as_columns, is_dask, window
from volterrakit.signals.runs import Runs


class Part(NamedTuple):
    """Samples that occupy `[start, end)`: an array, or a Dask chunk that is not yet computed."""

    start: int
    end: int
    values: Any


@dataclass(frozen=True)
class Locator:
    """Words a row of the timeline as the user would index it."""

    name: str
    is_list: bool
    # Where each record's own samples lie, which is after its history.
    records: Runs
    # For each of those, the user's record that it is part of, and its first index there.
    origins: NDArray[np.int64]
    # The index of the first sample, when this is one block of many.
    first_index: int = 0

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """The user's record and index of each row. A row of history has a negative index."""
        own = np.minimum(self.records[:, 1].searchsorted(rows, "right"), len(self.records) - 1)
        return self.origins[own, 0], rows - self.records[own, 0] + self.origins[own, 1]

    def refuse(self, row: int, values: Floats) -> ValueError:
        """The error for a row that holds a value which is not allowed."""
        record, index = self.locate(row)
        name = (self.name if index >= 0 else "history") + (f"[{record}]" if self.is_list else "")
        infinite = np.isinf(values)
        column = int(np.argmax(infinite if infinite.any() else np.isnan(values)))
        where = f"index {index}" + (f", column {column}" if len(values) > 1 else "")
        if self.first_index:
            where += f" of this block (sample {self.first_index + index} of the record)"
        if infinite.any():
            return ValueError(f"{name} holds infinity at {where}. Replace or remove that sample.")
        return ValueError(
            f"{name} holds NaN at {where}. Fill it in, or set missing='skip' to treat it as a gap."
        )


class Timeline:
    """The records of one signal, each after `leads[i]` rows that are kept for its history.

    A record is cut into several at its `breaks`.
    """

    def __init__(
        self,
        signal: Signal,
        breaks: Mapping[int, Sequence[int]],
        leads: Sequence[int] | None = None,
        history: Signal | None = None,
        first_index: int = 0,
    ) -> None:
        self.signal = signal
        self.parts: list[Part] = []
        self.is_lazy = False
        spans, origins, start = [], [], 0
        for index, record in enumerate(signal.records):
            if history is not None:
                self._add(start, history.records[index])
            start += leads[index] if leads else 0
            for first, end in pairwise([0, *breaks.get(index, ()), record.shape[0]]):
                self._add(start, window(record, first, end) if index in breaks else record)
                spans.append((start, start + end - first))
                origins.append((index, first))
                start += end - first + 1
        self.records = np.array(spans, dtype=np.int64)
        self.locator = Locator(
            signal.name, signal.is_list, self.records, np.array(origins), first_index
        )
        self._ends = [part.end for part in self.parts]

    def _add(self, start: int, record: Any) -> None:
        if not is_dask(record):
            self.parts.append(Part(start, start + record.shape[0], record))
            return
        self.is_lazy = True
        whole_rows = record.rechunk({1: -1}) if record.ndim == 2 else record
        bounds = (start + np.cumsum([0, *whole_rows.chunks[0]])).tolist()
        for (first, end), chunk in zip(pairwise(bounds), whole_rows.to_delayed().flat, strict=True):
            self.parts.append(Part(first, end, chunk))

    def chunk_end(self, row: int) -> int:
        """The end of the part that holds `row`."""
        return self._ends[min(bisect_right(self._ends, row), len(self._ends) - 1)]

    def cut(self, start: int, end: int) -> list[tuple[int, Any]]:
        """The slices that lie in `[start, end)`, each with its offset from `start`."""
        slices = []
        for index in range(bisect_right(self._ends, start), len(self.parts)):
            part = self.parts[index]
            if part.start >= end:
                break
            first, last = max(start, part.start), min(end, part.end)
            if last > first:
                slices.append((first - start, part.values[first - part.start : last - part.start]))
        return slices


def join(slices: list[tuple[int, Any]], n_rows: int, n_channels: int) -> Floats:
    """The result of `Timeline.cut` as one float64 array, with NaN where there are no samples."""
    if len(slices) == 1 and len(slices[0][1]) == n_rows:
        return as_columns(slices[0][1])
    joined = np.full((n_rows, n_channels), np.nan)
    for offset, values in slices:
        joined[offset : offset + len(values)] = as_columns(values)
    return joined
