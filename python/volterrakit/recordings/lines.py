"""Sort the lines below a header into samples, gaps and the rest, all at once."""

import io
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import BREAK, IGNORED
from volterrakit.recordings.contents import Contents
from volterrakit.recordings.layout import Layout, first_lines


def sort_lines(
    text: str, layout: Layout, is_sheet: bool, separator: str
) -> tuple[bytes, np.ndarray, Contents]:
    """Return the lines with tabs, the indexes of the rows, and the breaks and doubt among them."""
    above = [
        line.replace(separator, "\t") + "\n" for line in first_lines(text)[: layout.first_line - 1]
    ]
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

    body = body if is_whole or not layout.used_width else _without_remark(body, layout)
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


def _without_remark(body: bytes, layout: Layout) -> bytes:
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
            f"line {line} has {count} cell{'s' * (count > 1)}, and the table has "
            f"{len(layout.names)}. Give it one for each column, with NaN for a missing sample"
        )
    return body[:at]
