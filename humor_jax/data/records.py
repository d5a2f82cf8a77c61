"""Walking a table's rows by column name, and gathering what is wrong with them."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from humor_jax.data.headlines import tidy
from humor_jax.data.tables import Table, cell_text, column_key
from humor_jax.errors import HumorJaxError

MAX_FAULTS = 8
_CONTROL = re.compile("[\0-\x1f\ud800-\udfff]")

T = TypeVar("T")


def parse_records(
    table: Table,
    required: Sequence[str],
    optional: Sequence[str],
    parse: Callable[[dict[str, str]], T],
) -> Iterator[tuple[int, str, T]]:
    """Yield each row's number, id and parsed value; then raise if any row was at fault.

    `parse` gets the named cells as text and raises ValueError to refuse them. Without an id
    column, rows are numbered from 1.
    """
    places = _places(table, required, ["id", *optional])
    faults: list[str] = []
    seen: dict[str, int] = {}
    for number, cells in table.lines:
        if all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells):
            continue
        try:
            if any(cell_text(cell).strip() for cell in cells[len(table.columns) :]):
                raise ValueError("it has more cells than the header; quote cells with separators")
            record = {n: cell_text(cells[i]) if i < len(cells) else "" for n, i in places.items()}
            row_id = record["id"].strip() if "id" in record else str(len(seen) + 1)
            if not row_id:
                raise ValueError("the id is empty")
            if _CONTROL.search(row_id):
                raise ValueError(f"the id {row_id!r} holds a control character")
            if row_id in seen:
                raise ValueError(f"the id {row_id} is also on row {seen[row_id]}")
            seen[row_id] = number
            value = parse(record)
        except ValueError as error:
            faults.append(f"{table.name}, row {number}: {error}.")
            if len(faults) == MAX_FAULTS:
                faults.append("Later rows were not checked.")
                break
        else:
            yield number, row_id, value
    if faults:
        raise HumorJaxError("\n".join(faults))
    if not seen:
        raise HumorJaxError(f"{table.name} has a header but no rows.")


def parse_number(record: dict[str, str], column: str) -> float | None:
    """A plain decimal with a point or a comma, or None."""
    text = tidy(record[column]).replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else None


def parse_choice(record: dict[str, str], column: str, allowed: Sequence[int]) -> int:
    value = parse_number(record, column)
    if value is None or value not in allowed:
        options = ", ".join(map(str, allowed))
        raise ValueError(f"{column} is {record[column][:40]!r}, not one of {options}")
    return int(value)


def _places(table: Table, required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    missing = [name for name in required if column_key(name) not in table.columns]
    if missing:
        found = ", ".join(filter(None, table.columns))
        raise HumorJaxError(f"{table.name} has no column {', '.join(missing)}. It has: {found}.")
    names = [name for name in (*required, *optional) if column_key(name) in table.columns]
    for name in names:
        if table.columns.count(column_key(name)) > 1:
            raise HumorJaxError(f"{table.name} has the column {name} twice.")
    return {name: table.columns.index(column_key(name)) for name in names}
