"""A table: a frame of text cells whose index says where in the user's file each row is."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    import pandas as pd  # Imported where it is used, so that scoring one headline does not wait.


@dataclass(frozen=True, eq=False)
class Table:
    """A cell that cannot be text holds the ValueError to raise should its column be used."""

    name: str
    frame: "pd.DataFrame"  # Indexed by (file, row). Columns as `column_key` spells them.

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, column: str) -> bool:
        return column_key(column) in self.frame

    def require(self, *columns: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            found = ", ".join(key for key in self.columns if "_" not in key)[:400]
            raise HumorJaxError(f"{self.name} has no column {', '.join(missing)}. It has: {found}.")
        for column in columns:
            if any(key.startswith(f"{column_key(column)}_") for key in self.columns):
                raise HumorJaxError(f"{self.name} has the column {column} twice.")
            lacking = self.frame.index[self.frame[column_key(column)].isna()]
            if len(lacking):  # The table is joined from several files or sheets.
                file, row = lacking[0]
                raise HumorJaxError(f"{file}, row {row}: there is no column {column}.")


def column_key(header: Any) -> str:
    """`meanGrade`, `Mean Grade` and `mean_grade` are one column."""
    return re.sub(r"[\W_]", "", str(header).lower())


def cell_text(value: Any) -> str | ValueError:
    """A cell as it was typed, as far as its stored type still tells."""
    if isinstance(value, str | ValueError):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return ValueError(f"a cell is stored as a date ({value}); format its column as text")
    if isinstance(value, list | tuple | dict | np.ndarray):
        return ValueError(f"a cell holds a {type(value).__name__} where text was expected")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def make_table(name: str, header: Sequence[Any], cells: "pd.DataFrame") -> Table:
    """Name the columns of text `cells`, which are indexed by row number, and drop blank rows."""
    import pandas as pd

    def filled(part: pd.DataFrame) -> pd.Series:
        rows = part.to_numpy().tolist()
        return pd.Series([any(str(c).strip() for c in row) for row in rows], part.index, bool)

    cells = cells[filled(cells)]
    frame = cells.iloc[:, : len(header)].copy()
    if cells.shape[1] > len(header):
        fault = ValueError("it has more cells than the header; quote cells with separators")
        frame[filled(cells.iloc[:, len(header) :])] = fault
    # A key has no underscore, so one marks a column that is unnamed or comes a second time.
    keys = pd.Index(map(column_key, header), dtype=object)
    spare = keys.duplicated() | (keys == "")
    frame.columns = [f"{key}_{i}" if spare[i] else key for i, key in enumerate(keys)]
    frame.index = pd.MultiIndex.from_product([[name], frame.index], names=["file", "row"])
    return Table(name, frame)


def from_frame(frame: Any, name: str) -> Table:
    """Rows are numbered from 1, and the named levels of the index count as columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise HumorJaxError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}.")
    keys = set(map(column_key, frame.columns))
    levels = [(i, n) for i, n in enumerate(frame.index.names) if n and column_key(n) not in keys]
    columns = [*frame.items(), *((n, frame.index.get_level_values(i)) for i, n in levels)]
    text = {
        i: ["" if gap else cell_text(v) for v, gap in zip(cells.array, cells.isna(), strict=True)]
        for i, (_, cells) in enumerate(columns)
    }
    cells = pd.DataFrame(text, range(1, len(frame) + 1), dtype=object)
    return make_table(name, [header for header, _ in columns], cells)
