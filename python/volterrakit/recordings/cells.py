"""What a cell can hold (a number in either notation, a gap, or text), and a column's values."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.contents import Heading
from volterrakit.recordings.units import GROUPING

# Text files and sheets are brought to one form: a line for each row, with tabs between cells.
# In it, these lines stand for one that holds no sample, and for the start of another block.
IGNORED, BREAK = "\x1e", "\x1d"

GAP_WORDS = [
    *("NaN", "nan", "NAN", "-nan", "NA", "N/A", "n/a", "<NA>", "null", "NULL", "None"),
    *("#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!"),
]
GAP = "|".join(map(re.escape, GAP_WORDS))
# Spreadsheets write #N/A for an error and ##### for a number too wide to show: both are cells.
COMMENT_MARK = re.compile(rf" *(?!{GAP}|###+[,;\t|])(?:#+|%+|//) *")
UNIT = re.compile(
    r"[(\[].*[)\]]|-+|[%°]\w?|a\.?u\.?|.+/.+"
    r"|[fpnuµμmcdhkM]?(?:s|V|A|m|g|N|Pa|Hz|[lL]|W|K|Ohm|Ω|bar|rad)"
    r"|(?i:m?sec|min|seconds?|volts?|amperes?|mmHg|cmH2O|bpm|rpm|dB|degC?|psi|counts?|units?)"
)


def _number(decimal: str, thousands: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{3}})+"
    # NumPy writes "1." for 1.0, but "1," is a number and a separator.
    bare_point = r"|[0-9]+\." if decimal == "." else ""
    digits = rf"(?:{whole})(?:[{decimal}][0-9]+)?|[{decimal}][0-9]+{bare_point}"
    return rf"[-+−]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


NUMBER_BY_DECIMAL = {".": _number(".", ","), ",": _number(",", ".")}
NUMBER = "|".join(NUMBER_BY_DECIMAL.values())
_LETTER = r"[^\W\d_]"

is_number = re.compile(NUMBER).fullmatch
# A float would lose the last digits of these, as of Unix nanoseconds.
is_long_integers = re.compile(r"(?:[0-9]{17,19}(?:\.0+)?(?:\n|$))++").fullmatch
is_value = re.compile(f"{NUMBER}|{GAP}").fullmatch
# A name or a label, unlike a number, a date or a time.
is_word = re.compile(rf"(?!\d|(?:{NUMBER}|{GAP})$).*{_LETTER}").match
# A number, or digits without letters, like a date or a mistyped number.
is_numeral = re.compile(rf"(?:{NUMBER})$|(?!.*{_LETTER}).*\d").match


def _cells_unlike(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^(?!(?:{pattern}|{GAP})$).+", re.MULTILINE)


_MISMATCHES = {mark: _cells_unlike(number) for mark, number in NUMBER_BY_DECIMAL.items()}
# By decimal mark, a cell that is not a number which pandas reads unaided.
NOT_PLAIN = {mark: _cells_unlike(rf"[-+]?\d+[{mark}]?\d*(?:[eE][-+]?\d+)?") for mark in ".,"}
_TEXT = _cells_unlike(NUMBER)
_NOT_BOOLEAN = _cells_unlike("(?i:true|false)")
# Accountants' negatives count too, so that their column is refused instead of left out.
_NUMERIC = re.compile(rf"(?m)^(?:(?:{NUMBER})-?|\((?:{NUMBER})\))$")
_ADVICE = "Save the file with decimal points and without thousands separators"


class Column(NamedTuple):
    """A column's cells, one to a line of `text`, and the line of the file that each came from.

    A column that is already parsed has its `values`, and only its first cells in `text`.
    """

    name: str
    heading: Heading
    text: str
    values: np.ndarray | None
    lines: np.ndarray

    def refuse(self, cell: re.Match[str], problem: str) -> NoReturn:
        line = self.lines[self.text.count("\n", 0, cell.start())]
        raise UnreadableError(f"{cell[0][:40]!r} in line {line}, column {self.name!r}, {problem}")


def parse_columns(columns: list[Column]) -> Iterator[np.ndarray | None]:
    """Yield the values of each column that is mostly numbers, and None for the others."""
    columns = [_spell_booleans_as_numbers(column) for column in columns]
    possible = [_possible_decimal_marks(column) for column in columns]
    certain = {marks for marks in possible if len(marks) == 1}
    for column, marks in zip(columns, possible, strict=True):
        decimal = _settle_decimal_mark(column, certain) if len(marks) == 2 else marks
        yield _parse(column.text, decimal) if marks and column.values is None else column.values


def _spell_booleans_as_numbers(column: Column) -> Column:
    if _NOT_BOOLEAN.search(column.text):
        return column
    return column._replace(text=re.sub("(?i)true", "1", re.sub("(?i)false", "0", column.text)))


def _possible_decimal_marks(column: Column) -> str:
    """Return the marks under which every cell is a number or a gap: none for a text column."""
    mismatches = {mark: pattern.search(column.text) for mark, pattern in _MISMATCHES.items()}
    marks = "".join(mark for mark, mismatch in mismatches.items() if mismatch is None)
    if marks:
        return marks
    first_text = _TEXT.search(column.text)
    if first_text is None:
        later = max(filter(None, mismatches.values()), key=re.Match.start)
        column.refuse(later, "has another decimal mark than the numbers above it. Use only one")
    n_numeric = len(_NUMERIC.findall(column.text))
    if n_numeric and n_numeric >= len(_TEXT.findall(column.text)):
        column.refuse(first_text, "is not a number. Correct it, or write NaN if it is missing")
    return ""


def _settle_decimal_mark(column: Column, certain: set[str]) -> str:
    """Decide whether 1,234 or 1.234 is a fraction, from the marks that other columns show."""
    if not (marked := re.search(r"(?m)^[^.,\n]*[.,].*", column.text)):
        return "."
    mark = "," if "," in marked[0] else "."
    is_fraction = certain == {mark} or (mark == "." and not certain)
    # A program that writes 1.500 for one and a half does not write 500 without decimals.
    has_whole = re.search(r"(?m)^-?[1-9]\d*$", column.text)
    if not is_fraction or (has_whole and re.search(r"(?m)^[^.,\n]*[.,]\d\d0$", column.text)):
        column.refuse(marked, f"could have a decimal mark or a thousands separator. {_ADVICE}")
    return mark


def _parse(text: str, decimal: str) -> np.ndarray:
    plain = str.maketrans("−" + decimal, "-.", GROUPING + ".,".replace(decimal, ""))
    text = re.sub(f"(?m)^(?:{GAP}|)$", "nan", text).translate(plain)
    values = np.array(text.split("\n"), float)
    if is_long_integers(text) and values.max() < 2**63:
        return np.array(re.sub(r"\.0+", "", text).split("\n"), np.int64)
    return values
