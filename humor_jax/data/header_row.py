"""Recognising the row that names a file's columns, in a text file or in a workbook."""

from collections.abc import Collection, Sequence
from typing import Any

from humor_jax.config.schema import DataConfig
from humor_jax.data.columns import expected_columns, grade_columns
from humor_jax.data.numbers import parse_number
from humor_jax.data.tables import Header
from humor_jax.errors import HumorJaxError


def header_names(expected: Collection[str], data: DataConfig | None) -> set[str]:
    """The column keys that show a row to be the header."""
    return {*expected, *(grade_columns(data) if data else ())} - {""}


def names_its_columns(first_row: Sequence[Any], data: DataConfig) -> bool:
    """Whether a file has a header of its own, although `data.header` is set.

    A model remembers `data.header`, and may then be given files with a header or without one.
    """
    has_number = any(parse_number(str(cell)) is not None for cell in first_row)
    return not has_number and bool(Header(1, first_row).named(expected_columns(data)))


def no_header(name: str, expected: Collection[str], data: DataConfig | None) -> HumorJaxError:
    if data is None:
        return HumorJaxError(f"{name} has no header row that names {', '.join(expected)}.")
    return HumorJaxError(
        f"{name} has no header row with the column {data.columns.text or 'text'}, or original "
        "and edit, or chosen and rejected. If it has no header at all, list its columns, as in "
        "--set 'data.header=[score,text]'. If its columns have other names, give those, as in "
        "--set data.columns.text=joke."
    )
