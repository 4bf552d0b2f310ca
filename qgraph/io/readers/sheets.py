"""Excel workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.io.readers.headers import FactColumns
from qgraph.io.readers.layout import TITLE_ROWS
from qgraph.io.readers.triples import show


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in content


def read_sheet(
    content: bytes, path: Path, wanted: FactColumns, chosen: str | None
) -> tuple[bytes, int]:
    """The ``chosen`` sheet, or the only one that fits, as CSV, and how many others have cells."""
    sheets = _sheets(content, path)
    if chosen is not None:
        names = [name for name in sheets if name.casefold() == str(chosen).casefold()]
    else:
        names = [name for name, rows in sheets.items() if _is_headed(rows, wanted)] or list(sheets)
    if not sheets:
        return b"", 0
    if len(names) != 1:
        raise DataError(
            f"{path} has the sheets {show(list(sheets), 100)}: choose one with the sheet option"
        )
    text = io.StringIO()
    csv.writer(text).writerows(map(_text, row) for row in sheets[names[0]])
    return text.getvalue().encode(), len(sheets) - 1


def _is_headed(rows: list[list[Any]], wanted: FactColumns) -> bool:
    top = ([_text(cell) for cell in row] for row in rows[:TITLE_ROWS])
    return any(wanted.is_header(row) or wanted.may_be_header(row) for row in top)


def _text(cell: Any) -> str:
    """Excel holds every number as a float, and shows a whole one without its point."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _sheets(content: bytes, path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineWorkbook

    try:
        _check_size(content, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
        return {s.name: rows for s in sheets if (rows := s.to_python(skip_empty_area=False))}
    except DataError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in the parser is no Exception.
        raise DataError(f"{path} is a truncated or damaged workbook: {error}") from error


def _check_size(content: bytes, path: Path) -> None:
    """The parser holds a sheet as a full rectangle, however few of its cells are in use."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check(f"unpacked bytes in {path}", size, limits.FILE_BYTES)
        limits.check_expansion(str(path), size, len(content))
        for member in archive.infolist():
            width = height = 0
            filled = rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)["'][^<>/]*+>"""
            for cell in re.finditer(filled, archive.read(member)):
                column = sum((c - 64) * 26**i for i, c in enumerate(reversed(cell[1])))
                width, height = max(width, column), max(height, int(cell[2]))
            limits.check(f"cells in a sheet of {path}", width * height, limits.SHEET_CELLS)
