"""A file, however it was saved, as rows of text cells under a header."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from humor_jax.data.tables import Table, cell_text, column_key, make_table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

MAX_BYTES = 512 * 2**20
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".xlsx")
_TITLE_ROWS = 50  # How far down a header is looked for.

Line = tuple[int, Sequence[Any]]


def _table(name: str, columns: list[str], lines: Iterable[Line]) -> Table:
    rows = {n: [*map(cell_text, cells), *[""] * (len(columns) - len(cells))] for n, cells in lines}
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    cells = cells.reindex(columns=range(max(len(columns), cells.shape[1])))
    return make_table(name, columns, cells.where(cells.notna(), ""))


def read_table(path: PathLike, expected: Collection[str]) -> Table:
    """Read a file whose header is the first row with some of the `expected` columns."""
    try:
        with Path(path).expanduser().open("rb") as file:
            too_large = Path(path).expanduser().stat().st_size > MAX_BYTES
            content = b"" if too_large else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise HumorJaxError(f"Could not read {path}: {error.strerror}.") from None
    if too_large or len(content) > MAX_BYTES:
        raise HumorJaxError(f"{path} is over the limit of {MAX_BYTES >> 20} MB. Split it.")
    return parse_table(content, str(path), expected)


def parse_table(content: bytes, name: str, expected: Collection[str]) -> Table:
    if content.startswith(b"PAR1"):
        return _parquet(content, name)
    if content.startswith(b"PK\x03\x04"):
        return _workbook(content, name, expected)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise HumorJaxError(f"{name} is an old Excel file. Save it as .xlsx or CSV.")
    text = _decode(content, name)
    if not text or text.isspace():
        raise HumorJaxError(f"{name} is empty.")
    if re.match(r"\s*\{", text):
        return _json_lines(text, name)
    return _delimited(text, name, expected)


def _decode(content: bytes, name: str) -> str:
    encodings = ["utf-8-sig", "cp1252"]
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings:
        try:
            return content.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise HumorJaxError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _find_header(lines: Iterable[Line], expected: Collection[str]) -> tuple[int, int, list[str]]:
    """The early row with the most expected columns: how many, its number, and its columns."""
    best: tuple[int, int, list[str]] = (0, 0, [])
    for number, cells in islice(lines, _TITLE_ROWS):
        columns = [column_key(cell or "") for cell in cells]
        matches = len(set(columns) & set(expected))
        if matches > best[0]:
            best = (matches, number, columns)
    return best


def _below_header(
    candidates: Sequence[Callable[[], Iterator[Line]]], name: str, expected: Collection[str]
) -> tuple[int, int, list[str]]:
    """Which way of reading a file shows the best header, with the header's number and columns."""
    headers = [_find_header(lines(), expected) for lines in candidates]
    choice = max(range(len(headers)), key=lambda i: headers[i][0])
    matches, number, columns = headers[choice]
    if not matches:
        raise HumorJaxError(f"{name} has no header row that names {', '.join(expected)}.")
    return choice, number, columns


def _delimited(text: str, name: str, expected: Collection[str]) -> Table:
    head = re.split(r"\r\n|\r|\n", text[:100_000], maxsplit=_TITLE_ROWS)
    separators = ",\t;|"

    def split_head(separator: str) -> Callable[[], Iterator[Line]]:
        # Line by line, so that a stray quote in a title cannot swallow the header.
        return lambda: (
            (i, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for i, line in enumerate(head, 1)
        )

    choice, header, columns = _below_header(list(map(split_head, separators)), name, expected)
    separator = separators[choice]

    def lines(**dialect: Any) -> Iterator[Line]:
        body = islice(io.StringIO(text, newline=None), header, None)
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True, **dialect)
        number = header + 1
        try:
            for cells in reader:
                yield number, cells
                number = header + reader.line_num + 1
        except csv.Error as error:
            raise HumorJaxError(
                f"{name}, row {number}: a cell is too long or its quotes do not pair up ({error})."
            ) from None

    if separator == "\t":
        # Many programs write tab-separated text with no quoting, and headlines hold quotes.
        try:
            if all("\t" not in cell for _, cells in lines(strict=True) for cell in cells):
                return _table(name, columns, lines())
        except HumorJaxError:
            pass
        return _table(name, columns, lines(quoting=csv.QUOTE_NONE))
    return _table(name, columns, lines(strict=True))


def _json_lines(text: str, name: str) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            if line.strip():
                try:
                    # Numbers stay text, so that an id of 1.10 is not rewritten as 1.1.
                    record = json.loads(line, parse_int=str, parse_float=str)
                    yield number, {column_key(key): value for key, value in record.items()}
                except (ValueError, AttributeError):
                    raise HumorJaxError(f"{name}, row {number}: not one JSON object.") from None

    columns = list(dict.fromkeys(key for _, record in records() for key in record))
    return _table(name, columns, ((n, [r.get(key) for key in columns]) for n, r in records()))


def _parquet(content: bytes, name: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read(use_threads=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise HumorJaxError(f"{name} is a damaged Parquet file: {error}") from None
    cells = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return _table(name, list(map(column_key, table.column_names)), enumerate(cells, 1))


def _workbook(content: bytes, name: str, expected: Collection[str]) -> Table:
    import openpyxl

    def read(sheet: Any) -> Callable[[], Iterator[Line]]:
        sheet.reset_dimensions()  # Some writers record a wrong size, which would hide rows.
        return lambda: enumerate(sheet.iter_rows(values_only=True), 1)

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise.
        raise HumorJaxError(f"{name} is not a readable .xlsx workbook: {error}") from None
    sheets = [read(sheet) for sheet in book.worksheets]
    choice, header, columns = _below_header(sheets, name, expected)
    rivals = [
        sheet.title
        for sheet, lines in zip(book.worksheets, sheets, strict=True)
        if _find_header(lines(), expected)[2] == columns
    ]
    if len(rivals) > 1:
        raise HumorJaxError(f"{name} has rows on several sheets ({', '.join(rivals)}). Keep one.")
    return _table(name, columns, islice(sheets[choice](), header, None))
