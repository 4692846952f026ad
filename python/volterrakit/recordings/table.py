"""Find the table in tab-separated text and parse it, refusing rows that would falsify a channel."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import (
    BREAK,
    COMMENT_MARK,
    GAP_WORDS,
    IGNORED,
    NOT_PLAIN,
    UNIT,
    Column,
    is_long_integers,
    is_number,
    is_numeral,
    is_value,
    is_word,
    parse_columns,
)
from volterrakit.recordings.clocks import names_a_time
from volterrakit.recordings.contents import MAX_CHANNELS, Contents, Heading, check_size

SAMPLE_ROWS = 2000
# The columns are judged on the end of the sample, clear of whatever stands above the table.
TAIL_ROWS = 50

_PIECE_BYTES = 2**20
_SUMMARY = "(?i)(?:grand )?(?:totals?|sum|mean|average|avg|median|min|max|std|sd|count):?"
# With no header, a table wider than this and than its length has its channels along the rows.
_WIDEST_UNNAMED = 16


# The cells of some lines, by line number.
Rows = dict[int, list[str]]


class TableLayout(NamedTuple):
    """Where the samples start, and the columns' names: "" for none, None to leave one out."""

    first_line: int
    names: Sequence[str | None]
    units: Sequence[str] = ()
    # The cells of a row without its trailing separators. None lets rows end early or late.
    used_width: int | None = None
    header_line: int | None = None


def first_lines(text: str) -> list[str]:
    return re.match(rf"(?:.*\n){{0,{SAMPLE_ROWS}}}", text)[0].split("\n")[:-1]  # type: ignore[index]


def find_layout(lines: list[str], is_spaced: bool = False) -> TableLayout:
    """Tell the header and the samples from the titles, comments and units around them."""
    rows = Rows()
    comments = Rows()
    for number, line in enumerate(lines, start=1):
        if mark := COMMENT_MARK.match(line):
            line = line[mark.end() :].lstrip("\t" if is_spaced else "")
        if is_spaced:
            # "u (V)" is one name.
            line = re.sub(r"((?<![^\t])[^\W\d][^\t]*)\t(?=[(\[])", r"\1 ", line)
        if line.strip():
            (comments if mark else rows)[number] = list(map(str.strip, line.split("\t")))
    columns = _ColumnKinds([cells for cells in rows.values() if any(map(is_value, cells))])
    start = next((line for line, cells in rows.items() if columns.is_data(cells)), min(rows))
    above = {line: cells for line, cells in rows.items() if line < start}
    header_rows = _header_rows(above, columns)
    # More words than columns, set apart by a blank line, are a title.
    last = max(header_rows, default=0)
    if not last or (_width(rows[last]) > columns.width and not lines[last].strip(" ")):
        # A row as wide as the table may be a damaged sample, so it is checked with the rest.
        doubtful = (n for n in above if columns.fits(rows[n]) and any(map(is_numeral, rows[n])))
        return _without_header(next(doubtful, start), rows, comments, columns)

    number, header = header_rows.popitem()
    units = list[str]()
    while header_rows and _is_units_row(header, header_rows[max(header_rows)], columns):
        units = header
        number, header = header_rows.popitem()
    if not columns.fits(header):
        raise UnreadableError(
            f"the header in line {number} has {_width(header)} names, and the rows below have "
            f"{columns.width} cells. Give each column one name, and use a separator that appears "
            "in neither names nor numbers"
        )
    return columns.layout(last + 1, header)._replace(units=units, header_line=number)


class _ColumnKinds:
    """Which columns are used, hold labels and hold numbers, in the last rows that have a value."""

    def __init__(self, rows: list[list[str]]) -> None:
        tail = rows[len(rows) // 2 :][-TAIL_ROWS:]
        if not tail:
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

    def layout(self, first_line: int, header: list[str]) -> TableLayout:
        names = (header + [""] * self.width)[: self.width]
        return TableLayout(first_line, names, used_width=max(max(self.used) + 1, _width(names)))


def _width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, start=1) if cell), default=0)


def _counts_up(cells: list[str], first: int) -> bool:
    return cells == [str(first + i) for i in range(len(cells))]


def _header_rows(above: Rows, columns: _ColumnKinds) -> Rows:
    """The rows that could give names or units, as opposed to titles and settings."""
    header_rows = Rows()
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
            header_rows[line] = cells
            follows_header = columns.fits(cells)
    return header_rows


def _is_units_row(cells: list[str], previous: list[str], columns: _ColumnKinds) -> bool:
    # The first column may go without a name, but "Time" in it is a name and not a unit.
    is_named = columns.fits(previous) and all(previous[i] for i in columns.numeric - {0})
    if not is_named or (names_a_time(cells[0]) and not UNIT.fullmatch(cells[0])):
        return False
    filled = list(filter(None, cells))
    names = list(filter(None, previous))
    repeats_alone = len(set(filled)) < len(filled) and len(set(names)) == len(names)
    return repeats_alone or 2 * len(list(filter(UNIT.fullmatch, filled))) > len(filled)


def _without_header(first: int, rows: Rows, comments: Rows, columns: _ColumnKinds) -> TableLayout:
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


def read_table(
    text: str, layout: TableLayout, is_sheet: bool = False, separator: str = "\t"
) -> Contents:
    body, rows, contents = _classify_lines(text, layout, is_sheet, separator)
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
    for position, (label, unit, (cells, values)) in enumerate(described, start=1):
        is_empty = not cells.strip() and (values is None or np.isnan(values).all())
        if label or (label == "" and not is_empty):
            name = f"{label}_{position}" if label and counts[label] > 1 else label
            heading = Heading(label, unit or "")
            columns.append(Column(name or f"column{position}", heading, cells, values, lines))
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

    header = "\t".join(map(str, range(width))).encode() + b"\n"
    # From 3.1, pandas reads floats exactly and warns about the option that asks for it.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    options: dict[str, Any] = {} if is_exact else {"float_precision": "round_trip"}
    options |= {"na_values": ["", IGNORED, BREAK, *GAP_WORDS], "keep_default_na": False}
    options |= {"sep": "\t", "quoting": 3, "skip_blank_lines": False}
    # Skipping spaces slows pandas by a third, even where there are none.
    options["skipinitialspace"] = b" " in body

    def read(span: tuple[int, int], **more: Any) -> Any:
        piece = io.BytesIO(header + memoryview(body)[slice(*span)])
        return pd.read_csv(piece, usecols=range(width), index_col=False, **options, **more)

    # pandas lets other threads run while it parses, so pieces are read side by side.
    ends = {body.index(b"\n", at) + 1 for at in range(_PIECE_BYTES, len(body), _PIECE_BYTES)}
    spans = list(pairwise(sorted({0, *ends, len(body)})))
    head = read(spans[0], dtype=object, nrows=SAMPLE_ROWS)
    texts = {name: _join(head[name].to_numpy()[rows[rows < len(head)]]) for name in head}
    marks = {name: {m for m in NOT_PLAIN if not NOT_PLAIN[m].search(texts[name])} for name in head}
    decimal = "," if {","} in marks.values() else "."
    floats = {name for name in head if decimal in marks[name] and not is_long_integers(texts[name])}
    kinds = {name: np.float64 if name in floats else object for name in head}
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


def _classify_lines(
    text: str, layout: TableLayout, is_sheet: bool, separator: str
) -> tuple[bytes, np.ndarray, Contents]:
    """Return the lines with tabs, the indexes of the rows, and the breaks and doubt among them."""
    head = first_lines(text)[: layout.first_line - 1]
    above = [line.replace(separator, "\t") + "\n" for line in head]
    body = _as_bytes(text, sum(map(len, above)), separator)
    width = len(layout.names)
    # A logger that starts again repeats its header. Looking for one byte of it is far quicker.
    header = "".join(above[layout.header_line - 1 :] if layout.header_line else []).encode()
    if header and max(header) in body:
        body = body.replace(b"\n" + header, b"\n" + f"{BREAK}\n".encode() * header.count(b"\n"))

    # The usual case: every line is a whole row, and the last holds a number.
    with ThreadPoolExecutor() as pool:
        parts = np.array_split(np.frombuffer(body, np.uint8), 1 + len(body) // 2**20)
        outline = b"".join(pool.map(lambda part: part.compress(part <= ord("\n")).data, parts))
    last = body[body.rfind(b"\n", 0, -1) + 1 :]
    is_whole = outline == (b"\t" * (width - 1) + b"\n") * (len(outline) // width)
    has_marks = width == 1 and re.search(rb"\n *[\n\x1d\x1e]", b"\n" + body)
    if is_whole and re.search(rb"\d", last) and not has_marks:
        return body, np.arange(len(outline) // width), Contents()

    if layout.used_width and not is_whole:
        body = _without_remark(body, layout)
    # A line's last byte tells its kind: a mark, a tab, the end of the line before, or a cell's.
    data = np.frombuffer(re.sub(rb"\t\t+\n", b"\t\n", body.replace(b" ", b"")), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    is_blank, is_break, is_ignored = (data[ends - 1] == ord(c) for c in ("\n", BREAK, IGNORED))
    is_bare = (data[ends - 1] == ord("\t")) & (np.diff(ends, prepend=-1) == 2)
    filled = np.flatnonzero(~(is_blank | is_break | is_ignored | is_bare))
    if not len(filled):
        raise UnreadableError("there are no samples below its header")
    # A blank line is spacing, unless it is also how a row of gaps would be written.
    is_blank[: filled[0] if width > 1 else 0] = False
    is_blank &= is_sheet or layout.used_width == 1
    is_break &= (np.arange(len(ends)) > filled[0]) & ~np.roll(is_break, 1)
    # Empty rows count only once a sample follows them: spreadsheets leave many at the end.
    rows = np.union1d(filled, np.flatnonzero((is_bare | is_break | is_blank)[: filled[-1]]))
    contents = Contents(breaks=np.flatnonzero(is_break[rows]))
    if is_blank[rows].any():
        contents.doubt = (
            f"{'row' if is_sheet else 'line'} {layout.first_line + is_blank.argmax()} is blank, "
            "and could be a missing sample. If so, write NaN there or pass time=None; if it is "
            "only spacing, remove it"
        )
    return body, rows, contents


def _as_bytes(text: str, start: int, separator: str) -> bytes:
    """In pieces that stay in cache, since fresh memory costs more than these steps do."""
    # No character is shorter than a byte, so all of this buffer is written over.
    body = io.BytesIO(bytes(max(0, len(text) - start)))
    size = 2**18
    shift = np.uint8(ord(separator) - ord("\t"))
    for first in range(start, len(text), size):
        piece = np.frombuffer(text[first : first + size].encode(), np.uint8)
        body.write((piece - (piece == ord(separator)) * shift).data)
    return body.getvalue()


def _without_remark(body: bytes, layout: TableLayout) -> bytes:
    """Drop a closing remark without digits. Refuse other rows that pandas would pad or cut."""
    used = layout.used_width or 1
    cell = r"[^\t\n]*+"
    spare = len(layout.names) - used
    # Only trailing separators may be missing or extra.
    end = rf" *[^\s]{cell}[\t ]*|{cell}(?:\t{cell}){{{spare}}}|(?: *\t){{{spare},}} *"
    fitting = rf"(?:(?:(?:{cell}\t){{{used - 1}}}(?:{end})|[\t {BREAK}{IGNORED}]*)\n)*+"
    at = re.match(fitting.encode(), body).end()  # type: ignore[union-attr]
    if re.search(rb"\d", body[at:]):
        line = layout.first_line + body.count(b"\n", 0, at)
        count = body.count(b"\t", at, body.index(b"\n", at)) + 1
        raise UnreadableError(
            f"line {line} has {count} cell{'s' if count > 1 else ''}, and the table has "
            f"{len(layout.names)}. Give it one for each column, with NaN for a missing sample"
        )
    return body[:at]
