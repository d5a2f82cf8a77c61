"""A file, however it was saved, as a table. Formats are told apart by their content."""

import csv
import io
import json
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from humor_jax.data.encodings import decode, mark_garbled, why_garbled
from humor_jax.data.limits import MAX_BYTES, check_shape, check_size, gunzip, refusing
from humor_jax.data.tables import (
    TITLE_ROWS,
    BadCell,
    Table,
    cell_text,
    column_key,
    find_header,
    from_frame,
    join_tables,
    make_table,
)
from humor_jax.data.workbooks import parse_workbook
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

# An array or an object at the start; or, where the first line is broken, an object on the second.
_JSON = re.compile(r'\s*+(\{|\[\s*+[][{]|.*\n\s*+\{\s*+"\w+"\s*+:)')
_GZIP = b"\x1f\x8b"
_MISQUOTED = "a cell's quotes do not pair up"
_SPARE_CELLS = 32  # Past the header's, so that a row that is too long is one fault among others.


def read_bytes(path: PathLike) -> bytes:
    with refusing(f"Could not read {path}"), Path(path).expanduser().open("rb") as file:
        size = Path(file.name).stat().st_size
        check_size(str(path), size, size)
        content = file.read(MAX_BYTES + 1)  # A pipe has no size until it is read.
    check_size(str(path), len(content), len(content))
    return content


def read_table(path: PathLike, expected: Collection[str]) -> Table:
    """Read a file whose header is the early row with the most of the `expected` columns."""
    return parse_table(read_bytes(path), str(path), expected)


def read_text(path: PathLike) -> str:
    """A plain text file, such as a list of words, with `\\n` for its line ends."""
    content = read_bytes(path)
    if content.startswith(_GZIP):
        content = gunzip(content, str(path))
    text, encoding = decode(content, str(path))
    if "\0" in text:
        raise HumorJaxError(f"{path} is not a text file.")
    lines = re.split(r"\r\n?|\n", text)
    for number, line in enumerate(lines, 1):
        if fault := why_garbled(line, encoding):
            raise HumorJaxError(f"{path}, line {number}: {fault}.")
    return "\n".join(lines)


def read_standard_input(expected: Collection[str]) -> Table:
    name = "standard input"
    content = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    check_size(name, len(content), len(content))
    return parse_table(content, name, expected)


def parse_table(content: bytes, name: str, expected: Collection[str]) -> Table:
    return join_tables(name, list(parse_sheets(content, name, expected).values()))


def parse_sheets(content: bytes, name: str, expected: Collection[str]) -> dict[str, Table]:
    """A workbook's sheets by title. Any other file is one sheet with no title."""
    if content.startswith(_GZIP):
        content = gunzip(content, name)
    if content.startswith(b"PAR1"):
        return {"": _parquet(content, name)}
    if content.startswith(b"PK\x03\x04"):
        return parse_workbook(content, name, expected)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise HumorJaxError(f"{name} is an old or locked Excel file. Save it as .xlsx or CSV.")
    text, encoding = decode(content, name)
    # pandas would end a cell at a NUL.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if text.startswith("```"):  # A Markdown fence, as a chat model writes. Rows keep their numbers.
        text = re.sub(r"\A.*|```\s*\Z", "", text)
    if not text or text.isspace():
        raise HumorJaxError(f"{name} is empty.")
    table = _json(text, name) if _JSON.match(text) else _delimited(text, name, expected)
    return {"": mark_garbled(table, encoding)}


def _delimited(text: str, name: str, expected: Collection[str]) -> Table:
    head = text[:100_000].split("\n")[:TITLE_ROWS]
    # Line by line, so that a stray quote in a title cannot swallow the header.
    headers = {
        sep: find_header(
            (next(csv.reader([line], delimiter=sep, skipinitialspace=True)) for line in head),
            expected,
        )
        for sep in ",\t;|"
    }
    sep = max(headers, key=lambda sep: len(headers[sep].found))
    found, first, _ = headers[sep]
    if not found:
        raise HumorJaxError(f"{name} has no header row that names {', '.join(expected)}.")
    body = text[sum(len(line) + 1 for line in head[: first - 1]) :]
    lines = body.count("\n") + (not body.endswith("\n"))
    check_shape(name, lines, 1)
    sound, misquoted = _blank_misquoted_rows(body, sep)
    quoting: Any = csv.QUOTE_MINIMAL
    if misquoted and sep == "\t":  # Many programs write tab-separated text with no quoting.
        sound, misquoted, quoting = body, [], csv.QUOTE_NONE
    if 0 in misquoted:
        raise HumorJaxError(f"{name}, row {first}: {_MISQUOTED}.")

    def read(width: int) -> pd.DataFrame:
        check_shape(name, lines, width)
        return pd.read_csv(
            io.BytesIO(("\n" * (first - 1) + sound).encode()),
            sep=sep,
            names=range(width),
            skiprows=first - 1,  # Blanked, not cut, so that pandas names the right line.
            dtype=object,
            na_filter=False,  # None, NA and null are words.
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=quoting,
            low_memory=False,  # One check of the rows' lengths, not one for each chunk.
        )

    with refusing(f"{name} has a row that does not fit its header"):
        each_line = (line[0] for line in re.finditer(".*\n?", sound))
        header = next(csv.reader(each_line, delimiter=sep, skipinitialspace=True, quoting=quoting))
        try:
            cells = read(len(header))
        except pd.errors.ParserError:
            cells = read(len(header) + _SPARE_CELLS)
    cells.index = pd.RangeIndex(first, first + len(cells))
    if len(cells) < lines:  # Some cells have several lines.
        breaks = pd.Series(["".join(row).count("\n") for row in cells.to_numpy()])
        cells.index += (breaks.cumsum() - breaks).to_numpy()
    if misquoted:
        cells.loc[[first + line for line in misquoted], : len(header) - 1] = BadCell(_MISQUOTED)
    return make_table(name, header, cells.iloc[1:])


def _blank_misquoted_rows(text: str, sep: str) -> tuple[str, list[int]]:
    """The text with those rows emptied, and their lines' numbers from 0.

    pandas drops misplaced quotes without a word, and headlines hold quotes.
    """
    inside = r'[^"\t]' if sep == "\t" else '[^"]'
    cell = rf' *+(?:"(?:{inside}++|"")*+" *+|(?!")[^{sep}\n]*+)'
    sound_rows = rf"(?:{cell}(?:[{sep}]{cell})*+(?:\n|\Z))*+"
    pieces, misquoted, line = [], [], 0
    for found in re.finditer(rf"({sound_rows})(.+\n?)?", text):
        pieces.append(found[1] + "\n" * bool(found[2]))
        line += pieces[-1].count("\n")
        if found[2]:
            misquoted.append(line - 1)
    return "".join(pieces), misquoted


def _json(text: str, name: str) -> Table:
    # pandas.read_json would rewrite an id of 1.10 as 1.1, and names no line at fault.
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    is_array = text.lstrip().startswith("[")
    most = text.count("{" if is_array else "\n")
    check_shape(name, most, 1)
    with refusing(f"{name} is not a JSON array of objects"):
        items = parse(text) if is_array else (line[0] for line in re.finditer("(?m)^.*", text))
    key = cache(column_key)
    headers: dict[str, str] = {}
    records: dict[int, dict[str, Any]] = {}
    broken = []
    for number, item in enumerate(items, 1):
        if not is_array:
            if not item.strip():
                continue
            with suppress(ValueError, RecursionError):
                item = parse(item.rstrip().removesuffix(","))
        if not isinstance(item, dict):
            broken.append(number)
            item = {}
        records[number] = {key(column): cell_text(value) for column, value in item.items()}
        if not records[number].keys() <= headers.keys():
            headers |= {key(column): column for column in item}
            check_shape(name, most, len(headers))
    if broken and not headers:
        raise HumorJaxError(f"{name}, row {broken[0]}: not one JSON object.")
    columns = {column: [row.get(column, "") for row in records.values()] for column in headers}
    cells = pd.DataFrame(columns, list(records), dtype=object)
    cells.loc[broken] = BadCell("not one JSON object")
    return make_table(name, list(headers.values()), cells)


def _parquet(content: bytes, name: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    with refusing(f"{name} is a damaged Parquet file"):
        about = pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        rows, values = sum(g.num_rows for g in groups), sum(c.num_values for c in chunks)
        check_shape(name, rows, values // max(rows, 1))
        check_size(name, max(values, sum(c.total_uncompressed_size for c in chunks)), len(content))
        frame = pd.read_parquet(
            pyarrow.BufferReader(content),
            dtype_backend="numpy_nullable",
            read_dictionary=about.schema.names,  # A text that many rows share is held once.
            use_threads=False,
        )
        return from_frame(frame, name)
