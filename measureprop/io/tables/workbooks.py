"""Convert an .xlsx sheet to CSV, so that the text reader handles its titles, header and blank rows."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_table_option
from measureprop.io.tables.headers import HeaderDetector

MAX_WORKBOOK_BYTES = 500 * 10**6
_MAX_ROWS = 2**20  # Excel's own limit.


def convert_sheet_to_csv(stream: BinaryIO, name: str, sheet: str | None, detector: HeaderDetector) -> bytes:
    """Return `sheet` as CSV; by default, the only sheet that contains a table."""
    import openpyxl

    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError(
                f"{name} is a zip archive, but not an .xlsx workbook. Unpack it, or save it as CSV."
            )
        _check_size(sum(member.file_size for member in members), name)
        with warnings.catch_warnings(action="ignore"):  # The warnings concern styles, which are not read.
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            text = io.StringIO()
            writer = csv.writer(text)
            worksheet, empty_cells = _select_sheet(workbook.worksheets, name, sheet, detector), set[str]()
            for row in _iter_rows(worksheet, name, empty_cells):
                writer.writerow(row)
                _check_size(text.tell(), name)
            if empty_cells:
                _check_formulas(
                    openpyxl.load_workbook(stream, read_only=True)[worksheet.title], empty_cells, name
                )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The zip and XML parsers raise many exception types.
        raise InputError(
            f"{name} is not a valid .xlsx workbook: {error}. Save it again, or as CSV."
        ) from None
    return text.getvalue().encode()


def _check_formulas(sheet: Any, empty_cells: set[str], name: str) -> None:
    """Raise InputError if one of `empty_cells` is a formula in `sheet`, which was loaded with formulas."""
    sheet.reset_dimensions()
    for cell in itertools.chain.from_iterable(sheet.iter_rows()):
        if cell.data_type == "f" and cell.coordinate in empty_cells:
            raise InputError(
                f"{name}, cell {cell.coordinate}: the formula has no stored value. "
                "Open and save the workbook in a spreadsheet program, or write values instead."
            )


def _check_size(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{name} unpacks to over the limit of {format_bytes(MAX_WORKBOOK_BYTES)}. Save it as CSV."
        )


def _select_sheet(sheets: list[Any], name: str, title: str | None, detector: HeaderDetector) -> Any:
    if title is not None:
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == title.casefold()]
    else:
        heads = [(sheet, list(itertools.islice(_iter_rows(sheet, name, set()), 50))) for sheet in sheets]
        candidates = (
            [sheet for sheet, head in heads if any(map(detector.has_known_names, head))]
            or [sheet for sheet, head in heads if any(sum(map(bool, row)) > 1 for row in head)]
            or sheets[:1]
        )
    if len(candidates) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{name} has the sheets {titles}. Choose one with {name_table_option('sheet')}.")
    return candidates[0]


def _iter_rows(sheet: Any, name: str, empty_cells: set[str]) -> Iterator[list[str]]:
    """Yield the rows as text, and add the stored cells that have no value to `empty_cells`."""
    sheet.reset_dimensions()  # The declared size may be wrong, in either direction.
    width = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            raise InputError(f"{name} has more than the limit of {_MAX_ROWS:,} rows. Save it as CSV.")
        row = [_format_cell(cell) for cell in cells]
        # A formula whose stored value is the empty string has the type "str".
        stored_cells = (cell for cell in cells if cell.value is None and hasattr(cell, "coordinate"))
        empty_cells.update(cell.coordinate for cell in stored_cells if cell.data_type != "str")
        while row and not row[-1]:
            row.pop()
        width = max(width, len(row))
        yield row + [""] * (width - len(row))


def _format_cell(cell: Any) -> str:
    """Return `cell` as displayed: 7.0 is ``7``, or ``007`` with the number format ``000``."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 1
        return str(int(value)).zfill(digits)
    return "" if value is None else str(value).removesuffix(" 00:00:00" if cell.is_date else "")
