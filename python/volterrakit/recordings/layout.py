"""Find the table among the first lines of tab-separated text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import COMMENT_MARK, UNIT, is_numeral, is_value, is_word
from volterrakit.recordings.clock_names import seconds_per
from volterrakit.recordings.contents import MAX_CHANNELS

SAMPLE_ROWS = 2000
# The columns are judged on the end of the sample, clear of whatever stands above the table.
TAIL_ROWS = 50

# The cells of some lines, by line number.
Rows = dict[int, list[str]]


class Layout(NamedTuple):
    """Where the samples start, and the columns' names: "" for none, None to leave one out."""

    first_line: int
    names: Sequence[str | None]
    units: Sequence[str] = ()
    # The cells of a row without its trailing separators. None lets rows end early or late.
    used_width: int | None = None
    header_line: int | None = None


def first_lines(text: str) -> list[str]:
    return re.match(rf"(?:.*\n){{0,{SAMPLE_ROWS}}}", text)[0].split("\n")[:-1]  # type: ignore[index]


def find_layout(lines: list[str], is_spaced: bool = False) -> Layout:
    """Tell the header and the samples from the titles, comments and units around them."""
    rows, comments = Rows(), Rows()
    for number, line in enumerate(lines, start=1):
        if mark := COMMENT_MARK.match(line):
            line = line[mark.end() :].lstrip("\t" if is_spaced else "")
        if is_spaced:
            # "u (V)" is one name.
            line = re.sub(r"((?<![^\t])[^\W\d][^\t]*)\t(?=[(\[])", r"\1 ", line)
        if line.strip():
            (comments if mark else rows)[number] = list(map(str.strip, line.split("\t")))
    columns = _Columns([cells for cells in rows.values() if any(map(is_value, cells))])
    start = next((line for line, cells in rows.items() if columns.is_data(cells)), min(rows))
    above = {line: cells for line, cells in rows.items() if line < start}
    headings = _headings(above, columns)
    # More words than columns, set apart by a blank line, are a title.
    last = max(headings, default=0)
    if not last or (_width(rows[last]) > columns.width and not lines[last].strip(" ")):
        # A row as wide as the table may be a damaged sample, so it is checked with the rest.
        doubtful = (n for n in above if columns.fits(rows[n]) and any(map(is_numeral, rows[n])))
        return _without_header(next(doubtful, start), rows, comments, columns)

    (number, header) = headings.popitem()
    units = list[str]()
    while headings and _is_units_row(header, headings[max(headings)], columns):
        units = header
        (number, header) = headings.popitem()
    if not columns.fits(header):
        raise UnreadableError(
            f"the header in line {number} has {_width(header)} names, and the rows below have "
            f"{columns.width} cells. Give each column one name, and use a separator that appears "
            "in neither names nor numbers"
        )
    return columns.layout(last + 1, header)._replace(units=units, header_line=number)


class _Columns:
    """Which columns are used, hold labels and hold numbers, in the last rows that have a value."""

    def __init__(self, rows: list[list[str]]) -> None:
        if not (tail := rows[len(rows) // 2 :][-TAIL_ROWS:]):
            raise UnreadableError(f"there is no table of numbers in its first {SAMPLE_ROWS:,} rows")
        self.width = Counter(map(len, reversed(tail))).most_common(1)[0][0]
        if self.width > MAX_CHANNELS:
            raise UnreadableError(
                f"it has {self.width:,} columns, and the limit is {MAX_CHANNELS:,}. "
                "Save it with one column for each channel"
            )
        full = zip(*(cells for cells in tail if len(cells) == self.width), strict=True)
        used = {i: list(filter(None, cells)) for i, cells in enumerate(full) if any(cells)}
        self.used = used.keys()
        self.labels = {i for i in used if 2 * len(list(filter(is_word, used[i]))) > len(used[i])}
        self.numeric = {i for i in used if any(map(is_value, used[i]))} - self.labels

    def fits(self, cells: list[str]) -> bool:
        return _width(cells) <= self.width and max(self.used) < len(cells)

    def is_data(self, cells: list[str]) -> bool:
        """Whether a row holds samples. "Rate,100" does only if its first column holds labels."""
        first = next(index for index, cell in enumerate(cells) if cell)
        is_setting = is_word(cells[first]) and not (first in self.labels and self.fits(cells))
        return not is_setting and any(map(is_value, cells))

    def layout(self, first_line: int, header: list[str]) -> Layout:
        names = (header + [""] * self.width)[: self.width]
        return Layout(first_line, names, used_width=max(max(self.used) + 1, _width(names)))


def _width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, start=1) if cell), default=0)


def _counts_up(cells: list[str], first: int) -> bool:
    return cells == [str(first + i) for i in range(len(cells))]


def _headings(above: Rows, columns: _Columns) -> Rows:
    """The rows that could give names or units, as opposed to titles and settings."""
    headings = Rows()
    follows_header = False
    for line, cells in above.items():
        filled = list(filter(None, cells))
        # A lone name further right is a header: pandas leaves its index column unnamed.
        is_title = len(filled) == 1 < len(columns.used) and any(cells[: min(columns.used) + 1])
        if is_title and not (follows_header and UNIT.fullmatch(filled[0])):
            continue
        # A first row with only a label, or with "about 1.5", is data and must not vanish.
        over_numbers = [cell for i, cell in enumerate(cells) if cell and i in columns.numeric]
        if follows_header and all(re.search(r"(?<!\w)\d+[.,]\d", cell) for cell in over_numbers):
            continue
        # Oscilloscopes number their channels from 1, and pandas from 0.
        is_numbered = len(filled) > 2 and (_counts_up(filled[1:], 0) or _counts_up(filled[1:], 1))
        if not any(map(is_numeral, filled)) or (is_numbered and not follows_header):
            headings[line] = cells
            follows_header = columns.fits(cells)
    return headings


def _is_units_row(cells: list[str], previous: list[str], columns: _Columns) -> bool:
    # The first column may go without a name, but "Time" in it is a name and not a unit.
    is_named = columns.fits(previous) and all(previous[i] for i in columns.numeric - {0})
    if not is_named or (seconds_per(cells[0]) and not UNIT.fullmatch(cells[0])):
        return False
    filled, names = list(filter(None, cells)), list(filter(None, previous))
    repeats_alone = len(set(filled)) < len(filled) and len(set(names)) == len(names)
    return repeats_alone or 2 * len(list(filter(UNIT.fullmatch, filled))) > len(filled)


def _without_header(first: int, rows: Rows, comments: Rows, columns: _Columns) -> Layout:
    # numpy.savetxt writes the header as a comment. Any sentence is as wide as one column.
    comment = next((comments[line] for line in reversed(comments) if line < first), [])
    is_names = columns.fits(comment) and all(is_word(comment[i]) for i in columns.used)
    if is_names and (columns.width > 1 or " " not in comment[0]):
        return columns.layout(first, comment)
    # pandas calls unnamed columns 0, 1, …, and leaves the cell over its index empty.
    cells = rows[first]
    if not _counts_up(list(filter(None, cells)), 0) or list(rows.values()).count(cells) > 1:
        return columns.layout(first, [])
    if not cells[0] and 0 in columns.used:
        return columns.layout(first + 1, cells)
    raise UnreadableError(
        f"line {first} counts from 0, so it could be pandas' header or a sample. "
        "If it is a sample, put a header of names above it; if not, in its place"
    )
