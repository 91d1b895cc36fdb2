"""The reader of spreadsheets. Importing this needs python-calamine.

A worksheet has the titles, units and totals of a CSV file, so it is converted to one.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from fastmix._io.arrow_table import convert_read_errors
from fastmix._io.csv.reader import read_csv
from fastmix._io.input_file import InputFile
from fastmix._io.messages import format_list
from fastmix._io.request import ReadRequest
from fastmix._io.table import Table
from fastmix._utils.errors import InputError, Message, Parameter

ROWS_PER_BUFFER = 1024
MAX_INSPECTED_ROWS = 500


def read_excel(file: InputFile, request: ReadRequest) -> Table:
    """Read the requested worksheet, or else the first visible one with numbers."""
    with convert_read_errors(file.name, "Excel", CalamineError), file.open_bytes() as stream:
        workbook = CalamineWorkbook.from_filelike(stream)
        sheet = _select_sheet(workbook, file.name, request.sheet)
    text_file = InputFile.from_buffers(file.name, _format_sheet(sheet))
    options = replace(request.csv_options, separator=",", encoding="utf-8")
    table = read_csv(text_file, request._replace(csv_options=options))
    if request.sheet is None and len(workbook.sheet_names) > 1:
        note = (
            t"Read sheet {sheet.name!r} of {file.name}, which has "
            t"{format_list(workbook.sheet_names)}; {Parameter('sheet', ...)} selects another."
        )
        table.notes.append(Message(note))
    return table


def _select_sheet(workbook: Any, path: str, key: str | int | None) -> Any:
    names = workbook.sheet_names
    if key is None:
        sheets = (
            workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        )
        if sheet := next(filter(_has_numeric_rows, sheets), None):
            return sheet
        key = 1
    if key in names:
        return workbook.get_sheet_by_name(key, load_merged_cells=False)
    if str(key).isdecimal() and 1 <= int(key) <= len(names):
        return workbook.get_sheet_by_index(int(key) - 1, load_merged_cells=False)
    raise InputError(t"{path} has no sheet {key!r}; its sheets are {format_list(names)}.")


def _has_numeric_rows(sheet: Any) -> bool:
    """Return whether two rows have numbers, unlike a cover sheet with a version number."""
    rows = sheet.to_python(nrows=MAX_INSPECTED_ROWS)
    return sum(any(type(cell) in (int, float) for cell in row) for row in rows) >= 2


def _format_sheet(sheet: Any) -> Iterator[bytes]:
    """Yield CSV text in which line numbers and column positions are those of the worksheet."""
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for batch in batched(rows, ROWS_PER_BUFFER, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(map(_format_cell, row) for row in batch)
        yield buffer.getvalue().encode()


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)
