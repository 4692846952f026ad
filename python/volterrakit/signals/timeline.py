"""Several records laid end to end, with a row of NaN between them.

The Rust filters restart at a NaN, so records, gaps and history all take the same path.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.signals.arrays import Signal, as_columns, is_dask, window
from volterrakit.signals.runs import Runs

# So many records, each of fewer values than this, are read in packs of about that many values.
MANY_RECORDS, SHORT_RECORD, PACK_VALUES = 16, 2**14, 2**20


class Part(NamedTuple):
    """Samples that occupy `[start, end)`: an array, or a Dask chunk that is not yet computed."""

    start: int
    end: int
    values: Any


@dataclass(frozen=True, eq=False)
class Pack:
    """Many short records as one, since a step of Python for each would outlast the work on it."""

    first: int
    end: int
    # Joins the signal's records from `first` to `end`, and keeps its latest result.
    read: Callable[[int, int], Floats]

    @staticmethod
    def suits(signal: Signal) -> bool:
        is_many = len(signal.records) > MANY_RECORDS and signal.is_uniform
        return is_many and max(signal.lengths) * signal.n_channels < SHORT_RECORD

    def __getitem__(self, key: slice) -> Floats:
        return self.read(self.first, self.end)[key]


def _packed(records: list[Any], first: int, end: int) -> Floats:
    pieces = [np.full((1, *records[0].shape[1:]), np.nan)] * (2 * (end - first) - 1)
    pieces[::2] = records[first:end]
    return np.concatenate(pieces, dtype=np.float64)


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
    # The samples lie this many rows before those of `records`.
    early: int = 0

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """The user's record and index of each row. A row of history has a negative index."""
        rows = rows + self.early
        piece = np.minimum(self.records[:, 1].searchsorted(rows, "right"), len(self.records) - 1)
        return self.origins[piece, 0], rows - self.records[piece, 0] + self.origins[piece, 1]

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


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the records of an input, and of the signals beside it, lie on the timeline."""

    # For each record that has any: the indexes at which it is cut into several.
    breaks: Mapping[int, Sequence[int]]
    # The rows before each record that are kept for its history.
    leads: Sequence[int] | None = None
    first_index: int = 0
    # The input lies this many rows before its outputs, so that a model which looks ahead is causal.
    lookahead: int = 0
    # The input after each record, `(lookahead, n_inputs)`, and the (record, index) at which each
    # piece starts that is a gap and so gets none.
    padding: Floats | None = None
    gaps: Collection[tuple[int, int]] = ()


class Timeline:
    """The records of one signal. `records` are the rows of their outputs."""

    def __init__(
        self, signal: Signal, layout: Layout, is_input: bool = False, history: Signal | None = None
    ) -> None:
        self.signal = signal
        self.parts: list[Part] = []
        self.is_lazy = False
        early = layout.lookahead if is_input else 0
        is_plain = not (layout.breaks or layout.leads or layout.lookahead)
        if is_plain and Pack.suits(signal):
            self.records, origins = self._add_packs()
        else:
            self.records, origins = self._add_records(layout, early, history)
        self.locator = Locator(
            signal.name, signal.is_list, self.records, origins, layout.first_index, early
        )
        self._ends = [part.end for part in self.parts]

    def _add_records(self, layout: Layout, early: int, history: Signal | None) -> tuple[Runs, Runs]:
        """Gives the `records` and the `origins` of a `Locator`."""
        breaks = layout.breaks
        spans = []
        origins = []
        start = 0
        for index, record in enumerate(self.signal.records):
            if history is not None:
                self._add(start, history.records[index])
            start += layout.leads[index] if layout.leads else 0
            for first, end in pairwise([0, *breaks.get(index, ()), record.shape[0]]):
                start += layout.lookahead
                self._add(start - early, window(record, first, end) if index in breaks else record)
                spans.append((start, start + end - first))
                origins.append((index, first))
                start += end - first + 1
                if early and layout.padding is not None and (index, first) not in layout.gaps:
                    self._add(start - 1 - early, layout.padding)
        return np.array(spans, dtype=np.int64), np.array(origins)

    def _add_packs(self) -> tuple[Runs, Runs]:
        records = self.signal.records
        lengths = np.array(self.signal.lengths, np.int64)
        ends = np.cumsum(lengths + 1) - 1
        latest = lru_cache(1)(partial(_packed, records))
        cuts = 1 + np.flatnonzero(np.diff(ends * self.signal.n_channels // PACK_VALUES))
        for first, end in pairwise([0, *cuts.tolist(), len(records)]):
            start = int(ends[first] - lengths[first])
            self.parts.append(Part(start, int(ends[end - 1]), Pack(first, end, latest)))
        return np.column_stack([ends - lengths, ends]), np.outer(np.arange(len(ends)), [1, 0])

    def _add(self, start: int, record: Any) -> None:
        if not is_dask(record):
            self.parts.append(Part(start, start + record.shape[0], record))
            return
        self.is_lazy = True
        whole_rows = record.rechunk({1: -1}) if record.ndim == 2 else record
        bounds = (start + np.cumsum([0, *whole_rows.chunks[0]])).tolist()
        # Optimising would drop a persisted array's futures, and so release its chunks.
        chunks = whole_rows.to_delayed(optimize_graph=False).flat
        for (first, end), chunk in zip(pairwise(bounds), chunks, strict=True):
            self.parts.append(Part(first, end, chunk))

    def windows(self, runs: Runs) -> list[Any]:
        """The user's own samples in each run, which must lie within one record. None is read."""
        records, starts = self.locator.locate(runs[:, 0])
        parts = zip(records, starts, runs[:, 1] - runs[:, 0], strict=True)
        return [window(self.signal.records[i], start, start + n) for i, start, n in parts]

    def chunk_end(self, row: int) -> int:
        """The end of the part that holds `row`, or of the next."""
        index = bisect_right(self._ends, row)
        return self._ends[index] if index < len(self._ends) else int(self.records[-1, 1])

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


def join_slices(slices: list[tuple[int, Any]], n_rows: int, n_channels: int) -> Floats:
    """The result of `Timeline.cut` as one float64 array, with NaN where there are no samples."""
    if len(slices) == 1 and len(slices[0][1]) == n_rows:
        return as_columns(slices[0][1])
    joined = np.full((n_rows, n_channels), np.nan)
    for offset, values in slices:
        joined[offset : offset + len(values)] = as_columns(values)
    return joined
