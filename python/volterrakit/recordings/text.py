"""Delimited text, plain or gzipped: bring it to the tab-separated form, and find its table."""

import csv
import gzip
import io
import re
from dataclasses import replace
from pathlib import Path

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import COMMENT_MARK, IGNORED, is_number, is_value
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.instruments import recognise
from volterrakit.recordings.table import TAIL_ROWS, find_layout, first_lines, read_table
from volterrakit.recordings.units import stated_rates

MAX_TEXT_BYTES = 2 * 2**30
MAX_LINE_LENGTH = 2**17
# Tables of numbers compress by a factor of 3 to 50.
MAX_COMPRESSION = 200
_ALWAYS_UNPACKED_BYTES = 2**25

# Offered every encoding, chardet garbles most cp1252 headers.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]

# These never occur inside a number, as commas and spaces can.
_SURE_SEPARATORS = ("\t", ";", "|")
# Stands for the separator of a file with one column.
_NO_SEPARATOR = "\x1f"


def read_text(path: Path) -> Contents:
    text = _decode(_read_bytes(path))
    head = first_lines(text)
    if max(map(len, head)) > MAX_LINE_LENGTH:
        raise UnreadableError(
            f"it has a line of more than {MAX_LINE_LENGTH:,} characters. "
            "Save it with one line for each sample"
        )
    if export := recognise(text, head):
        table = read_table(_with_tabs(export.text, export.separator), export.layout)
        return replace(table, rates=export.rates, conflict=export.conflict)
    separator = remaining = _find_separator(head)
    # Where each separator only has to become a tab, that is left to the copy which is made anyway.
    if separator == " " or any(mark in text for mark in '"#%/\t'.replace(separator, "")):
        text = _with_tabs(text, separator)
        remaining = "\t"
    lines = [line.replace(remaining, "\t") for line in first_lines(text)]
    layout = find_layout(lines, is_spaced=separator == " ")
    if any(mark in text for mark in "#%/"):
        text = re.sub(rf"\n{COMMENT_MARK.pattern}.*", f"\n{IGNORED}", text)
    rates = stated_rates(head[: layout.first_line - 1])
    return replace(read_table(text, layout, separator=remaining), rates=rates)


def _read_bytes(path: Path) -> bytes:
    n_bytes = path.stat().st_size
    check_size(n_bytes, MAX_TEXT_BYTES)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    limit = min(MAX_TEXT_BYTES, max(MAX_COMPRESSION * n_bytes, _ALWAYS_UNPACKED_BYTES))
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


def _find_separator(head: list[str]) -> str:
    lines = [line for line in head if line.strip() and not COMMENT_MARK.match(line)]
    numeric = list(filter(re.compile(r"(?i)\d|\b(?:nan|inf)\b").search, lines))
    tail = numeric[len(numeric) // 2 :][-TAIL_ROWS:]
    candidates = (*_SURE_SEPARATORS, ",", " ")
    scores = {mark: score for mark in candidates if (score := _score(mark, lines, tail))}
    if not scores:
        return _NO_SEPARATOR
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores.get(" ") == scores[","]:
        raise UnreadableError(
            f"{tail[-1].strip()[:60]!r} can be split at its commas or at its spaces. "
            "Add a header, or save it with semicolons between the columns"
        )
    if best == "," and _commas_are_decimal(lines, tail, has_header=scores[","][2]):
        return _NO_SEPARATOR
    return best


def _score(mark: str, lines: list[str], tail: list[str]) -> tuple[bool, bool, bool, float] | None:
    """Rank a separator by how well it splits the last lines; None if it does not."""
    rows = [cells for line in tail if len(cells := _split(line, mark)) > 1]
    filled = [cell for cells in rows for cell in cells if cell]
    n_values = len(list(filter(is_value, filled)))
    if 2 * len(rows) < len(tail) or n_values == 0:
        return None
    width = len(rows[len(rows) // 2])
    above = (_split(line, mark) for line in lines[:TAIL_ROWS] if line not in tail)
    has_header = any(len(cells) == width and not any(map(is_value, cells)) for cells in above)
    share = n_values / len(filled)
    return share > 0.9, mark in _SURE_SEPARATORS, has_header, share


def _commas_are_decimal(lines: list[str], tail: list[str], has_header: bool) -> bool:
    """Tell one column of numbers such as 1,5 from two columns of whole numbers."""
    if not all(is_number(line.strip()) or line.strip() in ("NaN", "nan") for line in tail):
        return False
    numbers = [line.strip() for line in lines if is_number(line.strip()) and "," in line]
    if any(re.match(r"-0,", number) for number in numbers):
        return True
    if has_header or any(re.fullmatch(r"\d+,-\d+", line.strip()) for line in lines):
        return False
    if any(re.match(r"-?(?:0|[1-9]\d*),0\d", number) for number in numbers):
        return True
    # Decimals are written to a fixed length, or else without trailing zeros.
    fractions = [number.rpartition(",")[2] for number in numbers]
    if len(set(map(len, fractions))) > 1 and any(re.fullmatch(r"\d+0", f) for f in fractions):
        return False
    raise UnreadableError(
        f"{tail[-1].strip()[:40]!r} could be one number or two. For two columns, add a header "
        "such as 'u,y'. For one, save it with decimal points and without thousands separators"
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line.strip(" ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]
