"""Reading a file of any format as a table. A file's content shows its format, not its name."""

import json
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from humor_jax.config.schema import DataConfig
from humor_jax.data.delimited import parse_delimited
from humor_jax.data.encodings import decode, mark_garbled, why_garbled
from humor_jax.data.limits import MAX_BYTES, check_shape, check_size, gunzip, refusing
from humor_jax.data.tables import (
    BadCell,
    Table,
    from_frame,
    join_tables,
    make_table,
    typed_cell,
)
from humor_jax.data.workbooks import parse_workbook
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

# The start of a JSON object with its first key, alone or in an array.
_JSON = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"(?:[^"\\]|\\.)*+"\s*+:')
_GZIP = b"\x1f\x8b"


def read_bytes(path: PathLike) -> bytes:
    with refusing(f"Could not read {path}"), Path(path).expanduser().open("rb") as file:
        size = Path(file.name).stat().st_size
        check_size(str(path), size, size)
        content = file.read(MAX_BYTES + 1)  # A pipe's size is known only after reading it.
    check_size(str(path), len(content), len(content))
    return content


def read_table(path: PathLike, expected: Collection[str], data: DataConfig | None = None) -> Table:
    """Read a file whose header is the first row that names one of the `expected` columns.

    Pass `data` for a file of texts or edits, which may have no header.
    """
    return parse_table(read_bytes(path), str(path), expected, data)


def read_text(path: PathLike) -> str:
    """Read a plain text file, such as a list of words. Its line ends become `\\n`."""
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


def read_standard_input(expected: Collection[str], data: DataConfig | None = None) -> Table:
    name = "standard input"
    content = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    check_size(name, len(content), len(content))
    return parse_table(content, name, expected, data)


def parse_table(
    content: bytes, name: str, expected: Collection[str], data: DataConfig | None = None
) -> Table:
    return join_tables(name, list(parse_sheets(content, name, expected, data).values()))


def parse_sheets(
    content: bytes,
    name: str,
    expected: Collection[str],
    data: DataConfig | None = None,
    delimited: Callable[..., Table] = parse_delimited,
) -> dict[str, Table]:
    """A workbook's sheets by their titles. Any other file is one sheet with an empty title."""
    if content.startswith(_GZIP):
        content = gunzip(content, name)
    if content.startswith(b"PAR1"):
        return {"": _parquet(content, name)}
    if content.startswith(b"PK\x03\x04"):
        return parse_workbook(content, name, expected, data)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise HumorJaxError(f"{name} is an old or locked Excel file. Save it as .xlsx or CSV.")
    text, encoding = decode(content, name)
    text = text.replace("\0", "")
    if text.startswith("```"):  # Remove a Markdown fence, but not its lines, which are counted.
        text = re.sub(r"\A[^\r\n]*|```\s*\Z", "", text)
    if not text or text.isspace():
        raise HumorJaxError(f"{name} is empty.")
    table = _json(text, name) if _JSON.match(text) else delimited(text, name, expected, data)
    return {"": mark_garbled(table, encoding)}


def _json(text: str, name: str) -> Table:
    # pandas.read_json would change an id of 1.10 to 1.1, and would not name a broken line.
    parse = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None).decode
    is_array, text = text.lstrip().startswith("["), re.sub(r"\r\n?", "\n", text)
    with refusing(f"{name} is not a JSON array of objects"):
        items = parse(text) if is_array else text.split("\n")
    check_shape(name, len(items), 1)
    header: dict[str, None] = {}
    records: dict[int, dict[str, Any]] = {}
    broken = []
    for number, item in enumerate(items, 1):
        if not is_array:
            if not item.strip():
                continue
            with suppress(ValueError, ArithmeticError, RecursionError):
                item = parse(item.rstrip().removesuffix(","))
        if not isinstance(item, dict):
            broken.append(number)
            item = {}
        records[number] = item
        if not item.keys() <= header.keys():
            header |= dict.fromkeys(item)
            check_shape(name, len(items), len(header))
    if broken and not header:
        raise HumorJaxError(f"{name}, row {broken[0]}: not one JSON object.")
    columns = [[typed_cell(row.get(key)) for row in records.values()] for key in header]
    cells = pd.DataFrame(dict(enumerate(columns)), list(records), dtype=object)
    cells.loc[broken] = BadCell("not one JSON object")
    return make_table(name, list(header), cells, of_records=True)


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
            read_dictionary=about.schema.names,  # Hold a text only once if rows share it.
            use_threads=False,
        )
        table = from_frame(frame, name)
    return replace(
        table, read_arrow=pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read
    )
