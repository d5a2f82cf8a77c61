"""The input's own columns, which `predict --keep` writes back beside the predictions.

A cell keeps its value and its type wherever the output format has that type. Where it has not, the
cell becomes text, and a list or an object becomes JSON.
"""

import datetime
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from humor_jax.data.rows import Rows
from humor_jax.data.tables import BadCell, Table, TypedCell, cell_text

_SHEET_DIGITS = 15  # A spreadsheet rounds a number that has more.

Column = Any  # A list of Python values, or an Arrow array if the input was Parquet.


def columns_of(rows: Rows) -> dict[str, Column]:
    """Every column but the ids, in the file's order. A name that is taken gets " (input)" added."""
    ids = rows.key_of(rows.id_column) if rows.has(rows.id_column) else None
    columns: dict[str, Column] = {}
    for key, (name, cells) in zip(rows.headers, named_columns(rows), strict=True):
        if key != ids and (rows.headers[key] or any(map(as_text, values_of(cells)))):
            while name in columns or name.lower() in ("id", "pred", "low", "high"):
                name += " (input)"
            columns[name] = cells
    return columns


def named_columns(table: Table) -> Iterator[tuple[str, Column]]:
    """Each column's name, or "column N" if it has none, and its values as the file has them."""
    stored = defaultdict(list)  # Two names may differ only in the spaces around them.
    if table.read_arrow:
        arrow = table.read_arrow().take(table.frame.index.get_level_values("row").to_numpy() - 1)
        for name, column in zip(arrow.column_names, arrow.columns, strict=True):
            stored[name.strip()].append(column)
    for place, (key, header) in enumerate(table.headers.items(), 1):
        cells = stored[header].pop(0) if stored[header] else list(map(_value, table.frame[key]))
        yield header or f"column {place}", cells


def _value(cell: object) -> Any:
    if isinstance(cell, TypedCell | BadCell):
        return cell.value
    return cell if isinstance(cell, str) else None  # NaN stands where a sheet lacks the column.


def values_of(column: Column) -> list[Any]:
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple | dict | np.ndarray):
        return as_json(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = cell_text(value)
    return str(value) if isinstance(text, BadCell) else text


def as_json(value: Any) -> str:
    """Like `json.dumps`, but a number that came from JSON keeps its digits, and NaN is null."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(str(k))}:{as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(map(as_json, value)) + "]"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    is_plain = isinstance(value, str | int | float | None)
    return json.dumps(value if is_plain else as_text(value), ensure_ascii=False)


def as_sheet_value(value: Any) -> Any:
    """The value itself if a spreadsheet's cell can hold it, and otherwise its text."""
    if isinstance(value, int | Decimal):
        fits = len(Decimal(value).as_tuple().digits) <= _SHEET_DIGITS
    elif isinstance(value, float):
        fits = math.isfinite(value)
    else:
        is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
        fits = value is None or (is_time and getattr(value, "tzinfo", None) is None)
    return value if fits else as_text(value)


def as_arrow(column: Column) -> Any:
    """An Arrow array of the values, or of their texts if Parquet has no one type for them all."""
    import pyarrow
    import pyarrow.parquet

    if isinstance(column, pyarrow.ChunkedArray):
        return column
    try:
        array = pyarrow.array([_with_floats(value) for value in column])
        if pyarrow.types.is_nested(array.type):  # Some nested types cannot be written.
            pyarrow.parquet.write_table(pyarrow.table({"cells": array[:0]}), io.BytesIO())
    except (pyarrow.ArrowException, OverflowError, TypeError):
        return pyarrow.array([None if value is None else as_text(value) for value in column])
    return array


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value
