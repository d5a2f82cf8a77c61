"""A table: a frame of text cells whose index says where in the user's file each row is."""

import datetime
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    import pandas as pd  # Imported where it is used, so that scoring one headline does not wait.

TITLE_ROWS = 50  # How far down a header is looked for.


class Header(NamedTuple):
    found: set[str]  # Those of the expected columns that it has.
    row: int
    cells: Sequence[Any]


class BadCell(ValueError):
    """Stands in a table for a cell that cannot be used. It is raised if its column is read."""

    def __init__(self, fault: str, text: object = "") -> None:
        super().__init__(fault)
        self.text = str(text)  # What the cell shows, for a copy of a column that is not read.


@dataclass(frozen=True, eq=False)
class Table:
    """Each cell is text or a BadCell. After a join, it is NaN where a part lacks the column."""

    name: str
    frame: "pd.DataFrame"  # Indexed by (file, row). Columns as `column_key` spells them.
    headers: Mapping[str, str] = field(default_factory=dict)  # Each column as the file spells it.

    def has(self, column: str) -> bool:
        return column_key(column) in self.frame

    def require(self, *columns: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            found = ", ".join(filter(None, self.headers.values()))[:400]
            raise HumorJaxError(f"{self.name} has no column {', '.join(missing)}. It has: {found}.")
        for column in columns:
            if any(key.startswith(f"{column_key(column)}_") for key in self.frame):
                raise HumorJaxError(f"{self.name} has the column {column} twice.")
            lacking = self.frame.index[self.frame[column_key(column)].isna()]
            if len(lacking):  # The table is joined from several files or sheets.
                file, row = lacking[0]
                raise HumorJaxError(f"{file}, row {row}: there is no column {column}.")


def join_tables(name: str, tables: Sequence[Table]) -> Table:
    import pandas as pd

    headers = {key: header for table in tables for key, header in table.headers.items()}
    return Table(name, pd.concat([table.frame for table in tables]), headers)


def column_key(header: Any) -> str:
    """`meanGrade`, `Mean Grade` and `mean_grade` are one column."""
    return re.sub(r"[\W_]", "", "" if header is None else str(header).lower())


def find_header(rows: Iterable[Sequence[Any]], expected: Collection[str]) -> Header:
    """The first of `rows` with the most of the `expected` columns."""
    headers = (
        Header({column_key(cell) for cell in cells if cell} & set(expected), number, cells)
        for number, cells in enumerate(rows, 1)
    )
    return max(headers, key=lambda header: len(header.found), default=Header(set(), 0, []))


def cell_text(value: Any) -> str | BadCell:
    """A cell as it was typed, as far as its stored type still tells."""
    if isinstance(value, str | BadCell):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return BadCell(f"a cell is stored as a date ({value}); format its column as text", value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        return BadCell(f"a cell holds a {type(value).__name__} where text was expected", value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def make_table(name: str, header: Sequence[Any], cells: "pd.DataFrame") -> Table:
    """Name the columns of text `cells`, which are indexed by row number, and drop blank rows."""
    import pandas as pd

    cells = cells[_filled(cells)]
    frame = cells.iloc[:, : len(header)].copy()
    if (too_long := _filled(cells.iloc[:, len(header) :])).any():
        frame[too_long] = BadCell("it has more cells than the header; quote cells with separators")
    # A key has no underscore, so one marks a column that is unnamed or comes a second time.
    keys = pd.Index(map(column_key, header), dtype=object)
    spare = keys.duplicated() | (keys == "")
    frame.columns = [f"{key}_{i}" if spare[i] else key for i, key in enumerate(keys)]
    frame.index = pd.MultiIndex.from_product([[name], frame.index], names=["file", "row"])
    spellings = ("" if cell is None else str(cell).strip() for cell in header)
    return Table(name, frame, dict(zip(frame.columns, spellings, strict=True)))


def _filled(cells: "pd.DataFrame") -> NDArray:
    """For each row, whether any cell holds more than spaces."""
    filled = np.zeros(len(cells), bool)
    for _, column in cells.items():
        unknown = np.flatnonzero(~filled & (column.to_numpy() != ""))
        filled[unknown] = [not str(cell).isspace() for cell in column.to_numpy()[unknown]]
    return filled


def from_frame(frame: Any, name: str) -> Table:
    """Rows are numbered from 1, and the named levels of the index count as columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise HumorJaxError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}.")
    keys = set(map(column_key, frame.columns))
    levels = [(i, n) for i, n in enumerate(frame.index.names) if n and column_key(n) not in keys]
    columns = [*frame.items(), *((n, frame.index.get_level_values(i)) for i, n in levels)]
    text = {
        i: list(map(cell_text, cells.astype(object).where(cells.notna(), None)))
        for i, (_, cells) in enumerate(columns)
    }
    cells = pd.DataFrame(text, range(1, len(frame) + 1), dtype=object)
    return make_table(name, [header for header, _ in columns], cells)
