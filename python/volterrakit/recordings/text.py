"""Delimited text: choose the separator, and split lines into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import GAP, is_number, is_value, is_word
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.layout import SAMPLE_ROWS, TAIL_ROWS, Row
from volterrakit.recordings.table import read_table

MAX_TEXT_BYTES = 2 * 2**30
MAX_LINE_LENGTH = 2**20

# Offered every encoding, chardet garbles most cp1252 headers.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
# These never occur inside a number, as commas and spaces can.
_SURE_SEPARATORS = ("\t", ";", "|")
# Stands for the separator of a file with one column.
_NO_SEPARATOR = "\x1f"
# Spreadsheets write #N/A for an error and ##### for a number too wide to show: both are cells.
_COMMENT_MARK = re.compile(rf"(?!{GAP}|###+[,;\t|])(?:#+|%+|//) *")


def read_text(path: Path) -> Contents:
    import chardet

    n_bytes = path.stat().st_size
    check_size(n_bytes, MAX_TEXT_BYTES)
    guess = chardet.detect(path.read_bytes(), max_bytes=n_bytes, include_encodings=_ENCODINGS)
    if guess["encoding"] is None:
        raise UnreadableError(
            "it is not text, and its name does not end in .xlsx, .mat, .npy, .npz or .wav"
        )
    with path.open(encoding=guess["encoding"]) as file:
        head = list(islice(file, SAMPLE_ROWS))
        if max(map(len, head), default=0) > MAX_LINE_LENGTH:
            raise UnreadableError(
                f"it has a line of more than {MAX_LINE_LENGTH:,} characters. "
                "Save it with one line for each sample"
            )
        return read_table(_rows(chain(head, file), _find_separator(head)), row_word="line")


def _split(line: str, separator: str) -> list[str]:
    """Split one line, forgiving any quotes: for comments, and for trying separators."""
    line = line.replace("\t", " ").strip() if separator == " " else line.strip(" \n")
    if '"' not in line:
        # The usual case, and several times quicker than a csv reader for each line.
        cells = line.split(separator)
        return [cell.strip() for cell in cells if cell or separator != " "]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _find_separator(head: list[str]) -> str:
    lines = [line for line in head if line.strip() and not _COMMENT_MARK.match(line.lstrip(" "))]
    numeric = [line for line in lines if re.search(r"(?i)\d|\b(?:nan|inf)\b", line)]
    tail = numeric[len(numeric) // 2 :][-TAIL_ROWS:]
    scores = {
        separator: score
        for separator in (*_SURE_SEPARATORS, ",", " ")
        if (score := _score(separator, lines, tail))
    }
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


def _score(
    separator: str, lines: list[str], tail: list[str]
) -> tuple[bool, bool, bool, float] | None:
    """Rank a separator by how well it splits the last lines; None if it does not."""
    rows = [cells for line in tail if len(cells := _split(line, separator)) > 1]
    filled = [cell for cells in rows for cell in cells if cell]
    n_values = sum(map(is_value, filled))
    if 2 * len(rows) < len(tail) or n_values == 0:
        return None
    width = len(rows[len(rows) // 2])
    has_header = any(
        len(cells := _split(line, separator)) == width and not any(map(is_value, cells))
        for line in lines[:TAIL_ROWS]
        if line not in tail
    )
    share = n_values / len(filled)
    return share > 0.9, separator in _SURE_SEPARATORS, has_header, share


def _commas_are_decimal(lines: list[str], tail: list[str], has_header: bool) -> bool:
    """Tell one column of numbers such as 1,5 from two columns of whole numbers."""
    numbers = [line.strip() for line in lines if is_number(line.strip()) and "," in line]
    if not all(is_number(line.strip()) or line.strip() in ("NaN", "nan") for line in tail):
        return False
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


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    # pandas pads a short line with gaps and cannot say which line a row came from, so it is
    # given the cells only after their rows have been checked.
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        line = line.strip(" \n")
        if not line:
            yield Row(number, [])
        elif line[0] in "#%/" and (mark := _COMMENT_MARK.match(line)):
            yield Row(number, _attach_units(_split(line[mark.end() :], separator), separator), True)
        else:
            if '"' in line:
                cells = _split_quoted(number, line, numbered, separator)
            else:
                cells = _split(line, separator)
            yield Row(number, _attach_units(cells, separator))


def _split_quoted(
    number: int, line: str, later: Iterator[tuple[int, str]], separator: str
) -> list[str]:
    """Split a row with quotes, taking further lines if a quoted cell holds a line break."""
    source: Iterator[str] = chain([line + "\n"], (text.rstrip(" \n") + "\n" for _, text in later))
    if separator == " ":
        source = (text.replace("\t", " ").strip() + "\n" for text in source)
    stray = UnreadableError(f"line {number} has a stray quotation mark. Remove it")
    try:
        cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise stray from error
    # Two stray quotes make one well-formed cell of all the rows between them.
    if any("\n" in cell and _swallows_samples(cell, separator) for cell in cells):
        raise stray
    return [cell.replace("\n", " ").strip() for cell in cells]


def _swallows_samples(cell: str, separator: str) -> bool:
    return any(is_value(part.strip()) for part in re.split(f"[\n{separator}]", cell))


def _attach_units(cells: list[str], separator: str) -> list[str]:
    """Keep "u (V)" in one piece where spaces separate the columns."""
    if separator != " ":
        return cells
    joined: list[str] = []
    for cell in cells:
        if cell[:1] in ("(", "[") and joined and is_word(joined[-1]) and joined[-1][0] not in "([":
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined
