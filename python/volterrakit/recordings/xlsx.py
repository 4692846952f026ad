"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import is_number
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.layout import SAMPLE_ROWS, Row
from volterrakit.recordings.table import read_table

MAX_XML_BYTES = 2**30
# calamine allocates the whole rectangle around a sheet's cells, however few they are.
MAX_CELLS = 50_000_000
# A sheet with this many times fewer numbers than the fullest holds notes or a summary.
_NOTES_RATIO = 10

_CELL_ADDRESS = re.compile(r"([A-Z]+)(\d+)")


def read_xlsx(path: Path) -> Contents:
    """Read each sheet that holds a table. With several, a channel is called ``sheet.column``."""
    from python_calamine import CalamineWorkbook

    _check_workbook(path)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        grids = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in workbook.sheet_names
        }
    counts = {name: _count_numbers(grid) for name, grid in grids.items()}
    most = max(counts.values(), default=0)
    tables = [name for name, count in counts.items() if count * _NOTES_RATIO > most]
    contents = Contents()
    for sheet in grids:
        if sheet not in tables:
            contents.skipped[sheet] = "is a sheet with few numbers or none"
            continue
        try:
            table = read_table(_rows(grids[sheet]), row_word="row")
        except UnreadableError as error:
            raise UnreadableError(f"in sheet {sheet!r}, {error}") from error
        prefix = f"{sheet}." if len(tables) > 1 else ""
        for name, samples in table.channels.items():
            contents.add_channel(prefix + name, samples)
        contents.skipped |= {prefix + name: why for name, why in table.skipped.items()}
    return contents


def _rows(grid: list[list[Any]]) -> Iterator[Row]:
    for number, values in enumerate(grid, start=1):
        cells = [_as_text(value) for value in values]
        yield Row(number, cells if any(cells) else [])


def _as_text(value: Any) -> str:
    """Spell a cell as a text file would, so that one set of rules finds both kinds of table."""
    if isinstance(value, float | int):
        return repr(float(value)).removesuffix(".0")
    # An error such as #DIV/0! carries its spelling in `value`.
    return " ".join(str(getattr(value, "value", value)).split())


def _count_numbers(grid: list[list[Any]]) -> int:
    sample = islice(_rows(grid), SAMPLE_ROWS)
    return sum(is_number(cell) for row in sample for cell in row.cells)


def _check_workbook(path: Path) -> None:
    """Refuse what calamine would misread, or run out of memory on."""
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), MAX_XML_BYTES)
        awaits_calculation = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        n_cells = 0
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name, re.IGNORECASE):
                with archive.open(name) as sheet:
                    n_cells += _check_sheet(sheet, awaits_calculation)
    if n_cells > MAX_CELLS:
        raise UnreadableError(
            f"its sheets span {n_cells:,} cells, and the limit is {MAX_CELLS:,}. "
            "Delete any stray cell far from the table, or save it as CSV"
        )


def _check_sheet(sheet: IO[bytes], awaits_calculation: bool) -> int:
    """Refuse formulas without results, and return the number of cells that the sheet spans."""
    columns, n_rows = set(), 0
    first_formula, results = None, set()
    for _, element in iterparse(sheet):
        tag = element.tag.rpartition("}")[2]
        if tag == "row":
            element.clear()
        elif tag == "c" and len(element):
            address = element.get("r", "A1")
            if match := _CELL_ADDRESS.fullmatch(address.upper()):
                columns.add(match[1])
                n_rows = max(n_rows, int(match[2]))
            if element[0].tag.rpartition("}")[2] == "f" and element.get("t") != "str":
                result = element.findtext("{*}v")
                if not result:
                    raise _uncalculated(address)
                first_formula = first_formula or address
                results.add(result == "0")
    # Some programs that write formulas store 0 for each, and ask Excel to calculate on opening.
    if first_formula and awaits_calculation and all(results):
        raise _uncalculated(first_formula)
    return n_rows * max(map(_column_number, columns), default=0)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))


def _uncalculated(address: str) -> UnreadableError:
    return UnreadableError(
        f"the formula in cell {address} has no stored value. "
        "Open the workbook in a spreadsheet program, recalculate it and save it"
    )
