"""A workbook's sheets as tables. pandas.read_excel hides number formats and error cells."""

import io
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Collection
from typing import Any

import pandas as pd

from humor_jax.data.limits import SHEET_ROWS, check_shape, check_size, refusing
from humor_jax.data.tables import (
    TITLE_ROWS,
    BadCell,
    Header,
    Table,
    cell_text,
    column_key,
    find_header,
    make_table,
)
from humor_jax.errors import HumorJaxError

_VOTES = re.compile(r"grades[12]?")  # Digits that are text, like an id. Elsewhere the value counts.
_FORMAT_PART = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.')

log = logging.getLogger(__name__)


def parse_workbook(content: bytes, name: str, expected: Collection[str]) -> dict[str, Table]:
    """Every sheet that has the columns, by its title."""
    from openpyxl.reader.excel import ExcelReader

    with (
        refusing(f"{name} is not a readable .xlsx workbook"),
        warnings.catch_warnings(action="ignore"),  # About styles and extensions that it drops.
    ):
        archive = zipfile.ZipFile(io.BytesIO(content))
        size = sum(part.file_size for part in archive.infolist())
        check_size(name, size, len(content), small=2**20)  # XML is slow to read.
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} is damaged")
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        reader.read()
        book = reader.wb
        if len(book.sheetnames) < len(reader.parser.sheets):  # openpyxl passes over it.
            raise ValueError("a sheet is missing")
        headers = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size, which would hide rows.
            top = sheet.iter_rows(max_row=TITLE_ROWS, values_only=True)
            headers[sheet] = find_header(top, expected)
        enough = min(2, max(len(header.found - {"id"}) for header in headers.values()))
        sheets = [s for s, h in headers.items() if h.found and len(h.found - {"id"}) >= enough]
        if not sheets:
            raise HumorJaxError(f"{name} has no header row that names {', '.join(expected)}.")
        tables = {s.title: _read(s, f"{name}, sheet {s.title}", headers[s]) for s in sheets}
    if others := [sheet.title for sheet in headers if sheet not in sheets]:
        log.warning("%s: left out sheets without the columns: %s.", name, ", ".join(others))
    return tables


def _read(sheet: Any, name: str, header: Header) -> Table:
    width = max(i for i, cell in enumerate(header.cells, 1) if cell is not None)
    texts = header.found - {"pred"}
    as_shown = [key in texts or _VOTES.fullmatch(key) for key in map(column_key, header.cells)]
    rows = {}
    for number, cells in enumerate(sheet.iter_rows(header.row + 1, max_col=width), header.row + 1):
        if number > SHEET_ROWS:
            raise ValueError(f"the sheet {sheet.title} has rows past Excel's last")
        if number % 1000 == 0:
            check_shape(name, number, width)
        if any(cell.value is not None for cell in cells):
            rows[number] = list(map(_text, cells, as_shown))
    frame = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)
    return make_table(name, header.cells[:width], frame)


def _text(cell: Any, as_shown: object) -> str | BadCell:
    if cell.data_type == "e":
        return BadCell(f"the cell {cell.coordinate} holds the error {cell.value}", cell.value)
    if as_shown and type(cell.value) in (int, float):
        return _shown(cell.value, cell.number_format) or cell_text(cell.value)
    return cell_text(cell.value)


def _shown(value: float, number_format: str) -> str | None:
    """A number as its format shows it, such as 007 for 7 under `000`. openpyxl applies none.

    None for a format that would lose digits, or that is not one of plain digits and literal text.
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
    # From the right, each place takes a digit, and the first takes all that are left.
    first, *places = (i for i, part in enumerate(parts) if part in "0#.,")
    shown = [part.removeprefix("\\").strip('"') for part in parts]
    for i in reversed(places):
        digits, shown[i] = digits[:-1], digits[-1:]
    shown[first] = digits
    return "".join(shown)
