"""Reading the sheets of an .xlsx workbook as tables.

This uses openpyxl directly, because pandas.read_excel hides number formats and error cells.
"""

import io
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Collection
from typing import Any

import pandas as pd

from humor_jax.config.schema import DataConfig
from humor_jax.data.header_row import header_names, names_its_columns, no_header
from humor_jax.data.limits import SHEET_ROWS, check_shape, check_size, refusing
from humor_jax.data.tables import (
    TITLE_ROWS,
    BadCell,
    Header,
    Table,
    find_header,
    make_table,
    typed_cell,
)
from humor_jax.preprocessing import column_key

_VOTES = re.compile(r"grades[12]?")  # A column with a digit for each judge, which is read as text.
_FORMAT_PART = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.')

log = logging.getLogger(__name__)


def parse_workbook(
    content: bytes, name: str, expected: Collection[str], data: DataConfig | None
) -> dict[str, Table]:
    """Every sheet that has the `expected` columns, by its title."""
    from openpyxl.reader.excel import ExcelReader

    with (
        refusing(f"{name} is not a readable .xlsx workbook"),
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles that it drops.
    ):
        archive = zipfile.ZipFile(io.BytesIO(content))
        size = sum(part.file_size for part in archive.infolist())
        check_size(name, size, len(content), small=2**20)  # XML is slow to read.
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} is damaged")
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        reader.read()
        book = reader.wb
        if len(book.sheetnames) < len(reader.parser.sheets):  # openpyxl skips it silently.
            raise ValueError("a sheet is missing")
        headers = {s: header for s in book.worksheets if (header := _header(s, expected, data))}
        if not headers:
            raise no_header(name, expected, data)
        # A sheet of notes may name one of the columns too, so a sheet needs two if any has two.
        found = {sheet: len(header.named(expected) - {"id"}) for sheet, header in headers.items()}
        tables = {
            sheet.title: _read(sheet, f"{name}, sheet {sheet.title}", header, expected)
            for sheet, header in headers.items()
            if found[sheet] >= min(2, max(found.values()))
        }
    if others := [sheet.title for sheet in book.worksheets if sheet.title not in tables]:
        log.warning("%s: left out sheets without the columns: %s.", name, ", ".join(others))
    return tables


def _header(sheet: Any, expected: Collection[str], data: DataConfig | None) -> Header | None:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    top = list(sheet.iter_rows(max_row=TITLE_ROWS, values_only=True))
    first = next((row for row in top if any(cell is not None for cell in row)), None)
    if first and data and data.header and not names_its_columns(first, data):
        return Header(0, data.header)
    return find_header(top, header_names(expected, data))


def _read(sheet: Any, name: str, header: Header, expected: Collection[str]) -> Table:
    width = max(i for i, cell in enumerate(header.cells, 1) if cell is not None)
    texts = header.named(expected) - {"pred"}
    as_shown = [key in texts or _VOTES.fullmatch(key) for key in map(column_key, header.cells)]
    rows = {}
    for number, cells in enumerate(sheet.iter_rows(header.row + 1, max_col=width), header.row + 1):
        if number > SHEET_ROWS:
            raise ValueError(f"the sheet {sheet.title} has rows past Excel's last")
        if number % 1000 == 0:
            check_shape(name, number, width)
        if any(cell.value is not None for cell in cells):
            rows[number] = list(map(_text, cells, as_shown))
    if width == 1 and rows:  # With one column, an empty cell between others is an empty text.
        rows = {number: rows.get(number, [""]) for number in range(header.row + 1, max(rows) + 1)}
    frame = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)
    return make_table(name, header.cells[:width], frame)


def _text(cell: Any, as_shown: object) -> str | BadCell:
    if cell.data_type == "e":
        return BadCell(f"the cell {cell.coordinate} holds the error {cell.value}", cell.value)
    if as_shown and type(cell.value) in (int, float):
        return _shown(cell.value, cell.number_format) or typed_cell(cell.value)
    return typed_cell(cell.value)


def _shown(value: float, number_format: str) -> str | None:
    """A number as the spreadsheet shows it, such as 007 for 7 with the number format `000`.

    openpyxl does not apply number formats. The result is None if the format would lose digits, or
    if it has anything but plain digits and literal text.
    """
    parts = [p for p in _FORMAT_PART.findall(number_format.split(";")[0]) if p[0] not in "[_*"]
    codes = "".join(part for part in parts if part in "0#.,%?/@EG")
    shape = re.fullmatch(r"[#,]*([0,]*)(?<=[#0])(?:\.(0+))?(%?)", codes)
    if not shape or value < 0:
        return None
    value *= 100 if shape[3] else 1
    point = len(shape[2] or "")
    width = "," if "," in codes else f"0{len(shape[1]) + point + bool(point)}"
    digits = f"{value:{width}.{point}f}"
    if not math.isclose(float(digits.replace(",", "")), value, rel_tol=1e-12):
        return None
    # Fill the format's digit places from the right. The first place takes all remaining digits.
    first, *places = (i for i, part in enumerate(parts) if part in "0#.,")
    shown = [part.removeprefix("\\").strip('"') for part in parts]
    for i in reversed(places):
        digits, shown[i] = digits[:-1], digits[-1:]
    shown[first] = digits
    return "".join(shown)
