"""Parse the rows of a table into channels, refusing any row that would shift or falsify one."""

import io
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import BREAK, GAP_WORDS, IGNORED, is_number, is_word
from volterrakit.recordings.columns import Column, parse_columns, plain_marks
from volterrakit.recordings.contents import Contents, Heading, check_size
from volterrakit.recordings.layout import SAMPLE_ROWS, Layout
from volterrakit.recordings.lines import sort_lines

_PIECE_BYTES = 2**20
_SUMMARY = "(?i)(?:grand )?(?:totals?|sum|mean|average|avg|median|min|max|std|sd|count):?"
# With no header, a table wider than this and than its length has its channels along the rows.
_WIDEST_UNNAMED = 16


def read_table(
    text: str, layout: Layout, is_sheet: bool = False, separator: str = "\t"
) -> Contents:
    body, rows, contents = sort_lines(text, layout, is_sheet, separator)
    width = len(layout.names)
    lines = rows + layout.first_line
    counts = Counter(layout.names)
    check_size(8 * width * int(rows[-1]))
    if not any(layout.names) and width > max(len(rows), _WIDEST_UNNAMED):
        raise UnreadableError(
            f"it has {width:,} columns and only {len(rows):,} rows. Save it with one "
            "column for each channel, or add a header if that is what it has"
        )
    columns = []
    described = zip_longest(layout.names, layout.units[:width], _parse(body, width, rows))
    for place, (label, unit, (cells, values)) in enumerate(described, start=1):
        is_empty = not cells.strip() and (values is None or np.isnan(values).all())
        if label or (label == "" and not is_empty):
            name = (f"{label}_{place}" if counts[label] > 1 else label) if label else ""
            heading = Heading(label, unit or "")
            columns.append(Column(name or f"column{place}", heading, cells, values, lines))
    for column, values in zip(columns, parse_columns(columns), strict=True):
        if values is None:
            _check_end_labels(column, is_first=column is columns[0])
            contents.add_text(column.name, column.text, column.heading)
        else:
            contents.add_channel(column.name, values, column.heading)
    # A time column is seldom summed, and its cell is left empty.
    filled = [samples for samples in contents.channels.values() if np.isfinite(samples[-1])]
    if filled and all(map(_ends_in_its_sum, filled)):
        raise UnreadableError(
            f"line {lines[-1]} is the total of the rows above. If it is no sample, move it out"
        )
    return contents


def _parse(body: bytes, width: int, rows: np.ndarray) -> list[tuple[str, np.ndarray | None]]:
    """Each column's text, or else its first cells and its values, in the given rows."""
    import pandas as pd

    heading = "\t".join(map(str, range(width))).encode() + b"\n"
    # From 3.1, pandas reads floats exactly and warns about the option that asks for it.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    options: dict[str, Any] = {} if is_exact else {"float_precision": "round_trip"}
    options |= {"na_values": ["", IGNORED, BREAK, *GAP_WORDS], "keep_default_na": False}
    options |= {"sep": "\t", "quoting": 3, "skip_blank_lines": False}
    # Skipping spaces slows pandas by a third, even where there are none.
    options["skipinitialspace"] = b" " in body

    def read(span: tuple[int, int], **more: Any) -> Any:
        piece = io.BytesIO(heading + memoryview(body)[slice(*span)])
        return pd.read_csv(piece, usecols=range(width), index_col=False, **options, **more)

    # pandas lets other threads run while it parses, so pieces are read side by side.
    ends = {body.index(b"\n", at) + 1 for at in range(_PIECE_BYTES, len(body), _PIECE_BYTES)}
    spans = list(pairwise(sorted({0, *ends, len(body)})))
    head = read(spans[0], dtype=object, nrows=SAMPLE_ROWS)
    texts = {name: _join(head[name].to_numpy()[rows[rows < len(head)]]) for name in head}
    marks = {name: plain_marks(text) for name, text in texts.items()}
    decimal = "," if {","} in marks.values() else "."
    kinds = {name: np.float64 if decimal in marks[name] else object for name in head}
    with ThreadPoolExecutor() as pool:
        try:
            pieces = list(pool.map(lambda span: read(span, dtype=kinds, decimal=decimal), spans))
        except ValueError:
            # A cell further down is no plain number. As text, it can be read or reported.
            pieces = list(pool.map(lambda span: read(span, dtype=object), spans))
        chosen = rows if len(rows) < sum(map(len, pieces)) else slice(None)
        columns = pool.map(lambda name: np.concatenate([p[name] for p in pieces])[chosen], head)
        table = dict(zip(head, columns, strict=True))
    return [(_join(v), None) if v.dtype == object else (texts[n], v) for n, v in table.items()]


def _join(cells: np.ndarray) -> str:
    # A gap is NaN, which differs from itself.
    return "\n".join(map(str.strip, np.where(cells == cells, cells, "")))


def _check_end_labels(column: Column, is_first: bool) -> None:
    """Refuse "Rate" above a text column or "Total" below it: their numbers pass for samples."""
    cells = column.text.split("\n")
    middle = cells[len(cells) // 2]
    is_time = is_first and middle[:1].isdigit() and not is_number(middle)
    for index, cell in (0, cells[0]), (-1, cells[-1]):
        is_summary = index and re.fullmatch(_SUMMARY, cell) and cells.count(cell) == 1 < len(cells)
        if is_summary or (is_time and is_word(cell)):
            raise UnreadableError(
                f"line {column.lines[index]} has {cell!r} in {column.name!r}, so it looks like a "
                "summary or a setting. If it is no sample, move it out of the table"
            )


def _ends_in_its_sum(samples: np.ndarray) -> bool:
    rest = samples[:-1]
    last = samples[-1]
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = abs(np.sum(rest, where=np.isfinite(rest)) - last) < 1e-9 * abs(last)
        if not is_sum or len(rest) < 5:
            return False
        # Few or whole values add up to the last by chance, unless it stands out from them.
        return bool(np.any(rest % 1 > 0) or not np.any(abs(rest) >= abs(last)))
