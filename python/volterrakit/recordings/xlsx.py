"""Excel workbooks."""

import re
import zipfile
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.cells import is_number
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.table import SAMPLE_ROWS, find_layout, read_table

MAX_XML_BYTES = 2**30
# calamine allocates the whole rectangle around a sheet's cells, however few they are.
MAX_CELLS = 50_000_000
# A sheet with this many times fewer numbers than the fullest holds notes or a summary.
_NOTES_RATIO = 10


def read_xlsx(path: Path) -> Contents:
    """Read each sheet that holds a table. With several, a channel is called ``sheet.column``."""
    from python_calamine import CalamineWorkbook

    written_rows = _check_workbook(path)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        grids = {}
        for name in workbook.sheet_names:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            grids[name] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    counts = {name: _count_numbers(grid) for name, grid in grids.items()}
    most = max(counts.values(), default=0)
    tables = [name for name, count in counts.items() if count * _NOTES_RATIO > most]
    contents = Contents()
    for sheet in grids:
        if sheet not in tables:
            contents.skipped[sheet] = "is a sheet with few numbers or none"
            continue
        try:
            table = _read_sheet(grids[sheet], written_rows)
        except UnreadableError as error:
            cause = re.sub(r"\bline (?=\d)", "row ", str(error), count=1)
            raise UnreadableError(f"in sheet {sheet!r}, {cause}") from error
        contents.add_table(f"{sheet}." if len(tables) > 1 else "", table)
    return contents


def _read_sheet(grid: list[list[Any]], written_rows: set[int]) -> Contents:
    lines = ["\t".join(map(_as_text, values)) for values in grid]
    for i, line in enumerate(lines):
        # pandas writes a row of gaps as cells with no value. A row with no cells may be spacing.
        if not line.strip():
            lines[i] = "\t" * max(len(line), 1) if i + 1 in written_rows else ""
    # A sheet has no comments, so "#" may start a name.
    layout = find_layout([f"\xa0{line}" if line.strip() else "" for line in lines[:SAMPLE_ROWS]])
    return read_table("\n".join(lines) + "\n", layout, is_sheet=True)


def _as_text(value: Any) -> str:
    """Spell a cell as a text file would, so that one set of rules finds both kinds of table."""
    if isinstance(value, float | int):
        return repr(float(value)).removesuffix(".0")
    # An error such as #DIV/0! carries its spelling in `value`.
    return " ".join(str(getattr(value, "value", value)).split())


def _count_numbers(grid: list[list[Any]]) -> int:
    return sum(bool(is_number(_as_text(value))) for row in grid[:SAMPLE_ROWS] for value in row)


def _check_workbook(path: Path) -> set[int]:
    """Refuse what calamine would misread or run out of memory on. Return the rows with cells."""
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), MAX_XML_BYTES)
        # A part may have any name and folder, so it is known by its root element.
        roots = {name: _root(archive, name) for name in archive.namelist()}
        books = [archive.read(name) for name, root in roots.items() if root == b"workbook"]
        awaits_calculation = any(b'fullCalcOnLoad="1"' in book for book in books)
        n_cells = 0
        written_rows = set[int]()
        for name in (name for name, root in roots.items() if root == b"worksheet"):
            with archive.open(name) as sheet:
                n_cells += _check_sheet(sheet, awaits_calculation, written_rows)
    if n_cells > MAX_CELLS:
        raise UnreadableError(
            f"its sheets span {n_cells:,} cells, and the limit is {MAX_CELLS:,}. "
            "Clear any stray cell far from the table, or save it as CSV"
        )
    return written_rows


def _root(archive: zipfile.ZipFile, name: str) -> bytes | None:
    with archive.open(name) as part:
        tag = re.search(rb"<(?:\w+:)?(\w+)", part.read(4096))
    return tag[1] if tag else None


def _check_sheet(sheet: IO[bytes], awaits_calculation: bool, written_rows: set[int]) -> int:
    """Refuse formulas without results, and return the number of cells that the sheet spans."""
    columns = set()
    n_rows = 0
    # The first formula with no result, with the result 0, and with another.
    formulas: dict[str, str] = {}
    for _, element in iterparse(sheet):
        tag = element.tag.rpartition("}")[2]
        if tag == "row":
            if len(element):
                written_rows.add(int(element.get("r", 0)))
            element.clear()
        elif tag == "c" and len(element):
            address = element.get("r", "A1")
            if match := re.fullmatch(r"([A-Z]+)(\d+)", address.upper()):
                columns.add(match[1])
                n_rows = max(n_rows, int(match[2]))
            if element[0].tag.rpartition("}")[2] == "f" and element.get("t") != "str":
                result = element.findtext("{*}v") or ""
                formulas.setdefault(result if result in ("", "0") else "other", address)
    # Some programs that write formulas store 0 for each, and ask Excel to calculate on opening.
    if "" in formulas or (awaits_calculation and list(formulas) == ["0"]):
        raise UnreadableError(
            f"the formula in cell {formulas.get('') or formulas['0']} has no stored value. "
            "Open the workbook in a spreadsheet program, recalculate it and save it"
        )
    return n_rows * max(map(_column_number, columns), default=0)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))
