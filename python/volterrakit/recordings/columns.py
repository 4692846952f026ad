"""Turn columns of cells into numbers, once every cell is known to mean one thing."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import GAP, GAP_WORDS, GROUPING, NUMBER, NUMBER_BY_DECIMAL
from volterrakit.recordings.contents import Contents


def _cells_like(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^(?:{pattern})$", re.MULTILINE)


def _cells_unlike(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^(?!(?:{pattern}|{GAP})$).+", re.MULTILINE)


_MISFIT_BY_DECIMAL = {mark: _cells_unlike(number) for mark, number in NUMBER_BY_DECIMAL.items()}
_TEXT = _cells_unlike(NUMBER)
_NOT_BOOLEAN = _cells_unlike("(?i:true|false)")
# Accountants' negatives count too, so that their column is refused instead of left out.
_NUMERIC = _cells_like(rf"{NUMBER}|\((?:{NUMBER})\)|(?:{NUMBER})-")
_MARKED = _cells_like(r"[^.,\n]*[.,].*")
_WHOLE = _cells_like(r"-?[1-9][0-9]*")
_PADDED = _cells_like(r"[^.\n]*\.[0-9]{2}0")
_PLAIN = str.maketrans("−", "-", GROUPING)


class Column(NamedTuple):
    """A column's cells, one to a line of `text`, and the line of the file that each came from."""

    name: str
    text: str
    lines: Sequence[int]
    row_word: str

    def refuse(self, cell: re.Match[str], problem: str) -> NoReturn:
        line = self.lines[self.text.count("\n", 0, cell.start())]
        raise UnreadableError(
            f"{cell[0][:40]!r} in {self.row_word} {line}, column {self.name!r}, {problem}"
        )


def parse_columns(columns: list[Column]) -> Contents:
    """Make a channel of each column that is mostly numbers, and skip the others."""
    columns = [_spell_booleans_as_numbers(column) for column in columns]
    possible = [_possible_decimal_marks(column) for column in columns]
    certain = {marks for marks in possible if len(marks) == 1}
    contents = Contents()
    for column, marks in zip(columns, possible, strict=True):
        if marks:
            decimal = marks if len(marks) == 1 else _settle_decimal_mark(column, certain)
            contents.add_channel(column.name, _parse(column.text, decimal))
        else:
            contents.skipped[column.name] = "holds text, dates or times"
    return contents


def _spell_booleans_as_numbers(column: Column) -> Column:
    if _NOT_BOOLEAN.search(column.text):
        return column
    digits = re.sub("(?i)true|false", lambda word: str(int(word[0][0] in "tT")), column.text)
    return column._replace(text=digits)


def _possible_decimal_marks(column: Column) -> str:
    """Return the marks under which every cell is a number or a gap: none for a text column."""
    misfits = {mark: pattern.search(column.text) for mark, pattern in _MISFIT_BY_DECIMAL.items()}
    if marks := "".join(mark for mark, misfit in misfits.items() if misfit is None):
        return marks
    first_text = _TEXT.search(column.text)
    if first_text is None:
        later = max(filter(None, misfits.values()), key=re.Match.start)
        column.refuse(later, "has another decimal mark than the numbers above it. Use only one")
    if _count(_NUMERIC, column.text) >= _count(_TEXT, column.text):
        column.refuse(first_text, "is not a number. Correct it, write NaN, or delete its row")
    return ""


def _count(pattern: re.Pattern[str], text: str) -> int:
    return sum(1 for _ in pattern.finditer(text))


def _settle_decimal_mark(column: Column, certain: set[str]) -> str:
    """Decide whether 1,234 or 1.234 is a fraction, from the marks that other columns show."""
    marked = _MARKED.search(column.text)
    if marked is None:
        return "."
    mark = "," if "," in marked[0] else "."
    is_fraction = certain == {mark} or (mark == "." and not certain)
    # A program that writes 1.500 for one and a half does not write 500 without decimals.
    looks_grouped = _WHOLE.search(column.text) and _PADDED.search(column.text.replace(",", "."))
    if not is_fraction or looks_grouped:
        column.refuse(
            marked,
            "could have a decimal mark or a thousands separator. "
            "Save the file with decimal points and without thousands separators",
        )
    return mark


def _parse(text: str, decimal: str) -> np.ndarray:
    import pandas as pd

    # From 3.1, pandas reads floats exactly and warns about the option that asks for it.
    rounds_by_default = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    thousands = "," if decimal == "." else "."
    # The heading keeps a column that starts with empty cells from looking like an empty file.
    cells = "samples\n" + text.translate(_PLAIN).replace(thousands, "") + "\n"
    table = pd.read_csv(
        io.BytesIO(cells.encode()),
        sep=";",
        decimal=decimal,
        dtype=np.float64,
        na_values=GAP_WORDS,
        skip_blank_lines=False,
        **({"float_precision": "round_trip"} if rounds_by_default else {}),
    )
    return table["samples"].to_numpy(copy=True)
