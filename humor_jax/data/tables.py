"""`Table`: the cells of a file as text, with the place in the file that each row came from."""

import datetime
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import column_key

if TYPE_CHECKING:
    import pandas as pd  # Functions import it late, so that scoring one headline never loads it.

TITLE_ROWS = 50  # A header is looked for in this many rows at the top of a file.


class BadCell(ValueError):
    """A cell that cannot be read as text. It is raised only if something reads its column."""

    def __init__(self, fault: str, value: Any = "") -> None:
        super().__init__(fault)
        self.value = value  # What the file holds there, such as a list or a date.


class TypedCell(str):
    """The text of a number, a boolean or a null. `predict --keep` writes its `value` back."""

    __slots__ = ("value",)
    value: Any


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a file, each of which is text or a `BadCell`.

    `frame` is indexed by (file, row number). Its columns have internal keys, so use `cells`.
    In a table that was joined from several, a cell is NaN if its own table lacks that column.
    """

    name: str
    frame: "pd.DataFrame"
    headers: Mapping[str, str] = field(default_factory=dict)  # The file's name for each key.
    # For a Parquet file, a function that reads it again as an Arrow table with its own types.
    read_arrow: Callable[[], Any] | None = field(default=None, kw_only=True)

    def has(self, column: str) -> bool:
        return bool(self._keys_like(column))

    def key_of(self, column: str) -> str:
        """The column's key in `frame`. If several names are alike, the exact one is taken."""
        keys = self._keys_like(column)
        exact = [key for key in keys if self.headers[key].lower() == column.strip().lower()]
        if len(exact or keys) > 1:
            names = " and ".join(self.headers[key] for key in exact or keys)
            raise HumorJaxError(f"{self.name} has the column {column} twice, as {names[:200]}.")
        if not keys:
            raise self._lacks([column])
        return (exact or keys)[0]

    def cells(self, column: str) -> "pd.Series":
        cells = self.frame[self.key_of(column)]
        if len(lacking := cells.index[cells.isna()]):
            file, row = lacking[0]
            raise HumorJaxError(f"{file}, row {row}: there is no column {column}.")
        return cells

    def require(self, *columns: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            raise self._lacks(missing)
        for column in columns:
            self.cells(column)

    def _keys_like(self, column: str) -> list[str]:
        wanted = column_key(column)
        if not wanted:  # The name consists of symbols, such as % or an emoji.
            return [key for key, header in self.headers.items() if header == column.strip()]
        return [key for key in self.headers if key.partition("_")[0] == wanted]

    def _lacks(self, columns: Sequence[str]) -> HumorJaxError:
        found = ", ".join(filter(None, self.headers.values()))[:400]
        return HumorJaxError(f"{self.name} has no column {', '.join(columns)}. It has: {found}.")


def join_tables(name: str, tables: Sequence[Table]) -> Table:
    import pandas as pd

    if len(tables) == 1:
        return Table(name, tables[0].frame, tables[0].headers, read_arrow=tables[0].read_arrow)
    headers = {key: header for table in tables for key, header in table.headers.items()}
    return Table(name, pd.concat([table.frame for table in tables]), headers)


class Header(NamedTuple):
    row: int  # Counted from 1.
    cells: Sequence[Any]

    def named(self, columns: Collection[str]) -> set[str]:
        """The keys in `columns` that one of this row's cells names."""
        return set(map(column_key, self.cells)).intersection(columns)


def find_header(rows: Iterable[Sequence[Any]], known: Collection[str]) -> Header | None:
    """The first row that names a known column. No later row is looked at, whatever its text."""
    headers = (Header(number, cells) for number, cells in enumerate(rows, 1))
    return next((header for header in headers if header.named(known)), None)


def cell_text(value: Any) -> str | BadCell:
    """A stored value as the text that was typed, as far as its type still shows that."""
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


def typed_cell(value: Any) -> str | BadCell:
    """Like `cell_text`, but a number, a boolean or a null also remembers its value."""
    text = cell_text(value)
    if isinstance(value, str) or isinstance(text, BadCell):
        return text
    cell = TypedCell(text)
    cell.value = value
    return cell


def make_table(
    name: str, header: Sequence[Any], cells: "pd.DataFrame", of_records: bool = False
) -> Table:
    """Name the columns of `cells`, whose index holds row numbers, and drop the blank rows.

    A blank row is kept where it stands for an empty text, so that later rows keep their numbers.
    That is so in a file of one column, and in one `of_records` (JSON, Parquet or a frame) that has
    no ids.
    """
    import pandas as pd

    names = ["" if cell is None else str(cell).strip() for cell in header]
    keys = _distinct_keys(names)
    keeps_blank_rows = len(keys) == 1 or (of_records and "id" not in keys)
    frame = (cells if keeps_blank_rows else cells[_is_filled(cells)]).copy()
    frame.columns = pd.Index(keys, dtype=object)
    frame.index = pd.MultiIndex.from_product([[name], frame.index], names=["file", "row"])
    return Table(name, frame, dict(zip(keys, names, strict=True)))


def _distinct_keys(names: Sequence[str]) -> list[str]:
    """A unique key for each column name.

    It is the name's `column_key`. If that is empty or shared, `_` and the whole name are appended,
    and so is the column's position if even the name is repeated.
    """
    plain = list(map(column_key, names))
    sharing, repeats = Counter(plain), Counter(names)
    return [
        key if key and sharing[key] == 1 else f"{key}_{name}" + f" {place}" * (repeats[name] > 1)
        for place, (key, name) in enumerate(zip(plain, names, strict=True))
    ]


def _is_filled(cells: "pd.DataFrame") -> NDArray:
    """For each row, whether any cell holds more than spaces."""
    filled = np.zeros(len(cells), bool)
    for _, column in cells.items():
        unknown = np.flatnonzero(~filled & (column.to_numpy() != ""))
        filled[unknown] = [not str(cell).isspace() for cell in column.to_numpy()[unknown]]
    return filled


def from_frame(frame: Any, name: str) -> Table:
    """A frame as a table. Rows are numbered from 1, and named index levels count as columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise HumorJaxError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}.")
    taken = {str(column).lower() for column in frame.columns}
    levels = [(i, n) for i, n in enumerate(frame.index.names) if n and str(n).lower() not in taken]
    columns = [*frame.items(), *((n, frame.index.get_level_values(i)) for i, n in levels)]
    text = {
        i: list(map(cell_text, cells.astype(object).where(cells.notna(), None)))
        for i, (_, cells) in enumerate(columns)
    }
    cells = pd.DataFrame(text, range(1, len(frame) + 1), dtype=object)
    return make_table(name, [header for header, _ in columns], cells, of_records=True)
