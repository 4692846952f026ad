"""Delimited text, plain or gzipped: bring it to the tab-separated form, and find its table."""

import gzip
import io
import re
from dataclasses import replace
from pathlib import Path

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import COMMENT_MARK, IGNORED, is_value
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.instruments import recognise
from volterrakit.recordings.layout import find_layout, first_lines
from volterrakit.recordings.separator import find_separator
from volterrakit.recordings.stated_rate import stated_rates
from volterrakit.recordings.table import read_table

MAX_TEXT_BYTES = 2 * 2**30
MAX_LINE_LENGTH = 2**17
# Tables of numbers pack by a factor of 3 to 50.
MAX_PACKING, _ANY_PACKING_BYTES = 200, 2**25

# Offered every encoding, chardet garbles most cp1252 headers.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_text(path: Path) -> Contents:
    text = _decode(_read_bytes(path))
    head = first_lines(text)
    if max(map(len, head)) > MAX_LINE_LENGTH:
        raise UnreadableError(
            f"it has a line of more than {MAX_LINE_LENGTH:,} characters. "
            "Save it with one line for each sample"
        )
    if export := recognise(text, head):
        text, separator, layout, rates = export
        return replace(read_table(_with_tabs(text, separator), layout), rates=rates)
    separator = left = find_separator(head)
    # Where each separator only has to become a tab, that is left to the copy which is made anyway.
    if separator == " " or any(mark in text for mark in '"#%/\t'.replace(separator, "")):
        text = _with_tabs(text, separator)
        left = "\t"
    lines = [line.replace(left, "\t") for line in first_lines(text)]
    layout = find_layout(lines, is_spaced=separator == " ")
    if any(mark in text for mark in "#%/"):
        text = re.sub(rf"\n{COMMENT_MARK.pattern}.*", f"\n{IGNORED}", text)
    rates = stated_rates(head[: layout.first_line - 1])
    return replace(read_table(text, layout, separator=left), rates=rates)


def _read_bytes(path: Path) -> bytes:
    n_bytes = path.stat().st_size
    check_size(n_bytes, MAX_TEXT_BYTES)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    limit = min(MAX_TEXT_BYTES, max(MAX_PACKING * n_bytes, _ANY_PACKING_BYTES))
    with gzip.open(path) as file:
        # Seeking unpacks without keeping anything.
        if (length := file.seek(limit + 1)) > limit:
            raise UnreadableError(f"it unpacks to more than its limit of {limit:,} bytes")
        file.seek(0)
        return file.read(length)


def _decode(data: bytes) -> str:
    import chardet

    encoding = chardet.detect(data, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UnreadableError("it is not text, and its suffix names no format that can be read")
    # NUL pads fixed-width text.
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read().replace("\0", " ")
    return text if text.endswith("\n") else text + "\n"


def _with_tabs(text: str, separator: str) -> str:
    """Put tabs for the separators, and take the quotes off cells."""
    if separator != "\t":
        text = text.replace("\t", " ")
    inside: list[str] = []
    if '"' in text:
        edge = re.escape(separator) + r"\n"
        text = re.sub(r'\n""(?=\n)', "\nNaN", text)
        parts = re.split(rf'(?<![^{edge}]) *+"((?:[^"]++|"")*+)" *(?=[{edge}])', text)
        _check_quotes(parts, separator)
        # NUL holds each quoted cell's place. A no-break space keeps it from being a comment.
        quoted = re.sub(rf"\0(?={COMMENT_MARK.pattern})", "\0\xa0", "\0" + "\0".join(parts[1::2]))
        inside = re.sub("[\t\n]", " ", quoted).replace('""', '"').split("\0")[1 : len(parts)]
        text = "\0".join(parts[::2])
    if separator == " ":
        while "  " in text:
            text = text.replace("  ", " ")
        text = text.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")
    text = text.replace(separator, "\t")
    if inside:
        parts[::2] = text.split("\0")
        parts[1::2] = inside
        return "".join(parts)
    return text


def _check_quotes(parts: list[str], separator: str) -> None:
    """Two stray quotes make one well-formed cell of all the rows between them."""
    for cell in filter(re.compile("\n").search, parts[1::2]):
        if any(is_value(part.strip()) for part in re.split(f"[\n{separator}]", cell)):
            line = "".join(parts[: parts.index(cell)]).count("\n") + 1
            raise UnreadableError(f"line {line} has a stray quotation mark. Remove the mark")
