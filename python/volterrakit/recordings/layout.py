"""Find the table among the first rows of a text file or a sheet."""

import re
from collections import Counter
from typing import NamedTuple

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import is_figure, is_number, is_value, is_word
from volterrakit.recordings.contents import MAX_CHANNELS

SAMPLE_ROWS = 2000
# The columns are judged on the end of the sample, clear of whatever stands above the table.
TAIL_ROWS = 50

_UNIT = re.compile(
    r"[(\[].*[)\]]|-+|[%°]\w?|a\.?u\.?|.+/.+"
    r"|[pnuµμmcdhkM]?(?:s|V|A|m|g|N|Pa|Hz|[lL]|W|K|Ohm|Ω|bar|rad)"
    r"|(?i:sec|msec|min|seconds?|volts?|mmHg|cmH2O|bpm|rpm|dB|deg|degC|psi|counts?|units?)"
)


class Row(NamedTuple):
    """A row and its line number. A blank one has no cells; a comment's come without its mark."""

    line: int
    cells: list[str]
    is_comment: bool = False


class TableLayout(NamedTuple):
    """Where the samples start, and the columns' names ("" where there is none)."""

    first_line: int
    names: list[str]
    # The usual number of cells in a row, and how many are left without trailing separators.
    width: int
    used_width: int
    is_one_column: bool

    def fits(self, cells: list[str]) -> bool:
        """Whether a row differs from the usual in nothing but its trailing separators."""
        if len(cells) < self.width:
            return used_width(cells) == self.used_width
        return len(cells) == self.width or used_width(cells) <= self.used_width


class _Columns(NamedTuple):
    """What the columns hold, judged on rows that are surely data."""

    width: int
    used: set[int]
    numeric: set[int]
    labels: set[int]

    def fits(self, cells: list[str]) -> bool:
        return used_width(cells) <= self.width and max(self.used) < len(cells)


def used_width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, start=1) if cell), default=0)


def last_numeric_rows(rows: list[Row]) -> list[Row]:
    numeric = [row for row in rows if not row.is_comment and any(map(is_value, row.cells))]
    return numeric[len(numeric) // 2 :][-TAIL_ROWS:]


def find_layout(sample: list[Row], row_word: str) -> TableLayout:
    """Tell the header and the samples from the titles, comments and units around them."""
    columns = _judge_columns(last_numeric_rows(sample))
    rows = [row for row in sample if any(row.cells) and not row.is_comment]
    start = next((i for i, row in enumerate(rows) if _is_data(row.cells, columns)), 0)
    above, first_data = rows[:start], rows[start]
    headings = _headings(above, columns)
    if not headings or _is_long_title(headings[-1], sample, columns):
        return _layout_without_header(sample, above, first_data, columns, row_word)

    header = last = headings.pop()
    while headings and _is_units_row(header.cells, headings[-1].cells, columns):
        header = headings.pop()
    if not columns.fits(header.cells):
        raise UnreadableError(
            f"the header in {row_word} {header.line} has {used_width(header.cells)} names, and "
            f"the rows below have {columns.width} cells. Give each column one name, and use a "
            "separator that appears in neither names nor numbers"
        )
    return _layout(last.line + 1, header.cells, columns)


def _layout(first_line: int, header: list[str], columns: _Columns) -> TableLayout:
    names = (header + [""] * columns.width)[: columns.width]
    used = columns.used | {index for index, name in enumerate(names) if name}
    return TableLayout(first_line, names, columns.width, max(used) + 1, len(used) == 1)


def _judge_columns(tail: list[Row]) -> _Columns:
    if not tail:
        raise UnreadableError(f"there is no table of numbers in its first {SAMPLE_ROWS:,} rows")
    width = Counter(len(row.cells) for row in tail).most_common(1)[0][0]
    if width > MAX_CHANNELS:
        raise UnreadableError(
            f"it has {width:,} columns, and the limit is {MAX_CHANNELS:,}. "
            "Save it with one column for each channel"
        )
    columns = _Columns(width, set(), set(), set())
    full_rows = [row.cells for row in tail if len(row.cells) == width]
    for index, column in enumerate(zip(*full_rows, strict=True)):
        if filled := [cell for cell in column if cell]:
            columns.used.add(index)
            if 2 * sum(map(is_word, filled)) > len(filled):
                columns.labels.add(index)
            elif any(map(is_value, filled)):
                columns.numeric.add(index)
    return columns


def _is_data(cells: list[str], columns: _Columns) -> bool:
    """Whether a row holds samples. "Rate,100" does not, unless its first column holds labels."""
    index, first = next((index, cell) for index, cell in enumerate(cells) if cell)
    if is_word(first) and not (index in columns.labels and columns.fits(cells)):
        return False
    return any(map(is_value, cells))


def _headings(above: list[Row], columns: _Columns) -> list[Row]:
    """Keep the rows that could give names or units, as opposed to titles and settings."""
    headings: list[Row] = []
    for row in above:
        filled = [cell for cell in row.cells if cell]
        follows_header = bool(headings) and columns.fits(headings[-1].cells)
        # A lone name further right is a header: pandas leaves its index column unnamed.
        is_title = len(filled) == 1 < len(columns.used) and any(row.cells[: min(columns.used) + 1])
        if is_title and not (follows_header and _UNIT.fullmatch(filled[0])):
            continue
        over_numbers = [cell for i, cell in enumerate(row.cells) if cell and i in columns.numeric]
        if follows_header and (not over_numbers or all(map(_mentions_sample, over_numbers))):
            # A first row with only a label, or with "about 1.5", is data and must not vanish.
            continue
        has_figures = any(is_number(cell) or is_figure(cell) for cell in filled)
        if not has_figures or (not follows_header and _counts_up(filled[1:])):
            headings.append(row)
    return headings


def _is_long_title(row: Row, sample: list[Row], columns: _Columns) -> bool:
    """Whether a row has more words than there are columns, and a blank line sets it apart."""
    following = sample[sample.index(row) + 1]
    return used_width(row.cells) > columns.width and not following.cells


def _mentions_sample(cell: str) -> bool:
    return re.search(r"(?<!\w)\d+[.,]\d", cell) is not None


def _counts_up(cells: list[str]) -> bool:
    """Whether cells number the columns from 0 or 1, as oscilloscopes and pandas do."""
    return len(cells) > 1 and any(
        cells == [str(first + i) for i in range(len(cells))] for first in (0, 1)
    )


def _is_units_row(cells: list[str], previous: list[str], columns: _Columns) -> bool:
    if not columns.fits(previous) or not all(previous[i] for i in columns.numeric):
        return False
    filled = [cell for cell in cells if cell]
    names = [cell for cell in previous if cell]
    repeats_alone = len(set(filled)) < len(filled) and len(set(names)) == len(names)
    return repeats_alone or 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) > len(filled)


def _layout_without_header(
    sample: list[Row], above: list[Row], first_data: Row, columns: _Columns, row_word: str
) -> TableLayout:
    # A row as wide as the table may be a damaged sample, so it is checked with the rest.
    doubtful = [
        row
        for row in above
        if columns.fits(row.cells) and any(is_number(c) or is_figure(c) for c in row.cells)
    ]
    first = doubtful[0] if doubtful else first_data
    comments = [row for row in sample if row.is_comment and row.cells and row.line < first.line]
    if comments and _names_columns(comments[-1].cells, columns):
        return _layout(first.line, comments[-1].cells, columns)

    numbering = [cell for cell in first.cells if cell]
    below = [row.cells for row in sample if row.line > first.line and not row.is_comment]
    starts_at_zero = _counts_up(numbering) and numbering[0] == "0"
    if starts_at_zero and not any(cells[-1].lstrip("-").isdigit() for cells in below if cells):
        raise UnreadableError(
            f"{row_word} {first.line} counts 0, 1, …, and could be column names or a sample. "
            "Put a header of names in its place, or above it"
        )
    return _layout(first.line, [], columns)


def _names_columns(comment: list[str], columns: _Columns) -> bool:
    """Whether a comment is the header, as numpy.savetxt writes it."""
    if not columns.fits(comment) or not all(is_word(comment[i]) for i in columns.used):
        return False
    # Any sentence is as wide as a table of one column.
    return columns.width > 1 or " " not in comment[0]
