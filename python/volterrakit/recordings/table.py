"""Gather the rows of a table into channels, refusing any row that would shift or falsify one."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import has_digit, is_number, is_word
from volterrakit.recordings.columns import Column, parse_columns
from volterrakit.recordings.contents import Contents
from volterrakit.recordings.layout import SAMPLE_ROWS, Row, TableLayout, find_layout

_BLOCK_CELLS = 2**15
_SUMMARY = re.compile(
    r"(?:grand )?(?:totals?|sum|mean|average|avg|median|min|max|std|sd|count):?", re.IGNORECASE
)
# With no header, a table wider than this and than its length has its channels along the rows.
_WIDEST_UNNAMED = 16


def read_table(rows: Iterator[Row], row_word: str) -> Contents:
    """Return the numeric columns of the table in `rows`. Messages call a row `row_word`."""
    sample = list(islice(rows, SAMPLE_ROWS))
    layout = find_layout(sample, row_word)
    body = (row for row in chain(sample, rows) if row.line >= layout.first_line)
    lines, texts = _gather(_sample_rows(body, layout, row_word), layout.width)
    columns = [
        Column(name, text, lines, row_word)
        for name, given, text in zip(_unique(layout.names), layout.names, texts, strict=True)
        if given or text.strip()
    ]
    if not any(layout.names) and len(columns) > max(len(lines), _WIDEST_UNNAMED):
        raise UnreadableError(
            f"it has {len(columns):,} columns and only {len(lines):,} rows. Save it with one "
            "column for each channel, or add a header if that is what it has"
        )
    contents = parse_columns(columns)
    for column in columns:
        if column.name in contents.skipped:
            _check_end_labels(column, is_first=column is columns[0])
    _check_not_a_total(list(contents.channels.values()), f"{row_word} {lines[-1]}")
    return contents


def _sample_rows(body: Iterator[Row], layout: TableLayout, row_word: str) -> Iterator[Row]:
    """Yield each row of samples, padded or cut to the table's width."""
    # Empty rows count only once a sample follows them: spreadsheets leave many at the end.
    empty_lines = array("q")
    doubtful_line = None
    for row in body:
        line, cells, is_comment = row
        if is_comment:
            continue
        if not any(cells):
            if cells:
                empty_lines.append(line)
            elif layout.is_one_column:
                doubtful_line = doubtful_line or line
            continue
        if len(cells) != layout.width:
            if layout.fits(cells):
                row = Row(line, (cells + [""] * layout.width)[: layout.width])
            elif not any(has_digit(cell) for later in chain([row], body) for cell in later.cells):
                return  # a closing remark, such as "End of data"
            else:
                found = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
                raise UnreadableError(
                    f"{row_word} {line} has {found}, and the table has "
                    f"{layout.width}. Give it one for each column, with NaN for a missing sample"
                )
        if doubtful_line:
            raise UnreadableError(
                f"{row_word} {doubtful_line} is blank, which in a table of one column could be "
                "a missing sample. Write NaN there, or delete it"
            )
        if empty_lines:
            yield from (Row(empty, [""] * layout.width) for empty in empty_lines)
            del empty_lines[:]
        yield row


def _gather(rows: Iterator[Row], width: int) -> tuple[array, list[str]]:
    """Join each column into one text, a cell to a line: far smaller than a list of cells."""
    lines = array("q")
    pieces: list[list[str]] = [[] for _ in range(width)]
    while block := list(islice(rows, _BLOCK_CELLS // width)):
        lines.extend(row.line for row in block)
        columns = zip(*(row.cells for row in block), strict=True)
        for piece, column in zip(pieces, columns, strict=True):
            piece.append("\n".join(column))
    return lines, ["\n".join(piece) for piece in pieces]


def _unique(names: list[str]) -> list[str]:
    """Name unnamed columns, and every one of a repeated name, by their place in the file."""
    counts = Counter(names)
    return [
        f"column{place}" if not name else name if counts[name] == 1 else f"{name}_{place}"
        for place, name in enumerate(names, start=1)
    ]


def _check_end_labels(column: Column, is_first: bool) -> None:
    """Refuse "Rate" above a text column or "Total" below it: their numbers pass for samples."""
    cells = column.text.split("\n")
    middle = cells[len(cells) // 2]
    is_time = is_first and middle[:1].isdigit() and not is_number(middle)
    for index in (0, len(cells) - 1):
        cell = cells[index]
        is_summary = index > 0 and _SUMMARY.fullmatch(cell) and cells.count(cell) == 1
        if is_summary or (is_time and is_word(cell)):
            raise UnreadableError(
                f"{column.row_word} {column.lines[index]} has {cell!r} in {column.name!r}, so it "
                "looks like a summary or a setting, not a sample. Delete it"
            )


def _check_not_a_total(channels: list[np.ndarray], last_row: str) -> None:
    """Refuse a last row of sums that has no label."""
    # A time column is seldom summed, and its cell is left empty.
    filled = [samples for samples in channels if np.isfinite(samples[-1])]
    if filled and all(map(_ends_in_its_sum, filled)):
        raise UnreadableError(f"{last_row} is the total of the rows above, not a sample. Delete it")


def _ends_in_its_sum(samples: np.ndarray) -> bool:
    rest = samples[:-1][np.isfinite(samples[:-1])]
    # Few or whole values add up to the last by chance, unless it stands out from them.
    is_whole = np.array_equal(rest, np.round(rest))
    if len(rest) < 5 or (is_whole and abs(samples[-1]) <= np.abs(rest).max()):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(abs(rest.sum() - samples[-1]) < 1e-9 * abs(samples[-1]))
