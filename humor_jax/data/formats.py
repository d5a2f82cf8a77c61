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

import charset_normalizer
import pandas as pd

from humor_jax.data.limits import MAX_BYTES, check_shape, check_size, gunzip, refusing
from humor_jax.data.tables import (
    TITLE_ROWS,
    Table,
    cell_text,
    column_key,
    find_header,
    from_frame,
    make_table,
)
from humor_jax.data.workbooks import parse_workbook
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

_ENCODINGS = ["utf_8", "cp1252", *(f"utf_{n}{o}" for n in (16, 32) for o in ("", "_le", "_be"))]
# How UTF-8 spells accents, punctuation, emoji and other scripts. In cp1252 these are gibberish.
_UTF8 = re.compile(
    rb"[\xc2-\xc5\xe2]([\x80-\xbf]|\Z)|\xf0\x9f|\xef\xbb\xbf|([\xc6-\xef][\x80-\xbf]{1,2}){2}"
)
_SPARE_CELLS = 32  # Past the header's, so that a row that is too long is one fault among others.


def read_table(path: PathLike, expected: Collection[str]) -> Table:
    """Read a file whose header is the early row with the most of the `expected` columns."""
    with refusing(f"Could not read {path}"), Path(path).expanduser().open("rb") as file:
        size = Path(file.name).stat().st_size
        check_size(str(path), size, size)
        content = file.read(MAX_BYTES + 1)  # A pipe has no size until it is read.
    check_size(str(path), len(content), len(content))
    return parse_table(content, str(path), expected)


def read_standard_input(expected: Collection[str]) -> Table:
    name = "standard input"
    content = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    check_size(name, len(content), len(content))
    return parse_table(content, name, expected)


def parse_table(content: bytes, name: str, expected: Collection[str]) -> Table:
    if content.startswith(b"\x1f\x8b"):
        content = gunzip(content, name)
    if content.startswith(b"PAR1"):
        return _parquet(content, name)
    if content.startswith(b"PK\x03\x04"):
        return parse_workbook(content, name, expected)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise HumorJaxError(f"{name} is an old or locked Excel file. Save it as .xlsx or CSV.")
    # pandas would end a cell at a NUL.
    text = _decode(content, name).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not text or text.isspace():
        raise HumorJaxError(f"{name} is empty.")
    if re.match(r"\s*+(\{|\[\s*+[][{])", text):
        return _json(text, name)
    return _delimited(text, name, expected)


def _decode(content: bytes, name: str) -> str:
    match = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    # charset_normalizer takes a short UTF-8 file with one bad byte for cp1252.
    if match and not (match.encoding == "cp1252" and _UTF8.search(content)):
        return str(match)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise HumorJaxError(
            f"{name}, line {line}: the byte {error.object[error.start]:#x} is not UTF-8, and the "
            "file is not UTF-16 or Windows-1252 either. Mend the line, or save the file as UTF-8."
        ) from None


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
    start = sum(len(line) + 1 for line in head[: first - 1])
    lines = text.count("\n", start) + (not text.endswith("\n"))

    # pandas drops misplaced quotes without a word, and headlines hold quotes.
    inside = r'[^"\t]' if sep == "\t" else '[^"]'
    cell = rf' *+(?:"(?:{inside}++|"")*+" *+|(?!")[^{sep}\n]*+)'
    sound = re.compile(rf"(?:{cell}(?:[{sep}\n]|\Z))*+").match(text, start)
    end = sound.end() if sound else start
    if end < len(text) and sep != "\t":  # Many programs write tab-separated text with no quoting.
        row = text.count("\n", 0, end) + 1
        raise HumorJaxError(f"{name}, row {row}: a cell's quotes do not pair up.")

    quoting: Any = csv.QUOTE_MINIMAL if end == len(text) else csv.QUOTE_NONE

    def read(width: int) -> pd.DataFrame:
        check_shape(name, lines, width)
        return pd.read_csv(
            io.BytesIO(("\n" * (first - 1) + text[start:]).encode()),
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
        body = (line[0] for line in re.compile(".*\n?").finditer(text, start))
        header = next(csv.reader(body, delimiter=sep, skipinitialspace=True, quoting=quoting))
        try:
            cells = read(len(header))
        except pd.errors.ParserError:
            cells = read(len(header) + _SPARE_CELLS)
    cells.index = pd.RangeIndex(first, first + len(cells))
    if len(cells) < lines:  # Some cells have several lines.
        breaks = pd.Series(["".join(row).count("\n") for row in cells.to_numpy()])
        cells.index += (breaks.cumsum() - breaks).to_numpy()
    return make_table(name, header, cells.iloc[1:])


def _json(text: str, name: str) -> Table:
    # pandas.read_json would rewrite an id of 1.10 as 1.1, and names no line at fault.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    is_array = text.lstrip().startswith("[")
    most = text.count("{" if is_array else "\n")
    check_shape(name, most, 1)
    with refusing(f"{name} is not a JSON array of objects"):
        items = decode(text) if is_array else (line[0] for line in re.finditer("(?m)^.*", text))
    key = cache(column_key)
    numbers: list[int] = []
    cells: dict[str, list[Any]] = {}
    for number, item in enumerate(items, 1):
        if not is_array:
            if not item.strip():
                continue
            with suppress(ValueError, RecursionError):
                item = decode(item)
        if not isinstance(item, dict):
            raise HumorJaxError(f"{name}, row {number}: not one JSON object.")
        record = {key(column): cell_text(value) for column, value in item.items()}
        if new := [column for column in record if column not in cells]:
            check_shape(name, most, len(cells) + len(new))
            cells |= {column: [""] * len(numbers) for column in new}
        numbers.append(number)
        for column, values in cells.items():
            values.append(record.get(column, ""))
    return make_table(name, list(cells), pd.DataFrame(cells, numbers, dtype=object))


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
