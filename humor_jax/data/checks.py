"""Parsing the columns of a table, and gathering the faults of its rows into one message."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, Self

import numpy as np

from humor_jax.data.numbers import number_parser
from humor_jax.data.tables import BadCell, Table
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import tidy

MAX_FAULTS = 8
_CONTROL = re.compile("[\0-\x1f\ud800-\udfff]")

Spellings = Mapping[str, float]  # Words that a cell may hold in place of a number, in lower case.
TRUTH: Spellings = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING: Spellings = dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"], np.nan)

Skipped = dict[tuple[str, int], str]  # The fault of each skipped row, by its file and row number.


class Checks:
    """A `with` block that collects faults, and at its end raises the first few in row order.

    If `skipped` is given, it records every fault there and raises nothing.
    """

    def __init__(self, table: Table, skipped: Skipped | None = None) -> None:
        self._table, self._skipped = table, skipped
        self._most = MAX_FAULTS if skipped is None else None
        self._faults: dict[int, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type | None, *_: object) -> None:
        if self._skipped is not None:
            self._skipped |= {self._table.frame.index[i]: why for i, why in self._faults.items()}
        elif self._faults and not raised:
            first = sorted(self._faults.items())[:MAX_FAULTS]
            lines = ["{}, row {}: {}.".format(*self._table.frame.index[i], why) for i, why in first]
            lines += ["Later rows were not checked."] * (len(first) == MAX_FAULTS)
            raise HumorJaxError("\n".join(lines))

    def parse(
        self,
        parser: Callable[..., Any],
        *columns: str,
        rescue: Callable[[BadCell], Any] = lambda cell: cell,
    ) -> list[Any]:
        """Call `parser` on each row's cells in `columns`. It raises a ValueError for a bad row.

        A `BadCell` is a fault too, unless `rescue` turns it into something that `parser` takes.
        """
        self._table.require(*columns)
        cells = [
            [
                rescue(cell) if isinstance(cell, BadCell) else cell
                for cell in self._table.cells(name)
            ]
            for name in columns
        ]
        values: list[Any] = [None] * len(self._table.frame)
        refused = 0
        for i, row in enumerate(zip(*cells, strict=True)):
            try:
                for cell in row:
                    if isinstance(cell, BadCell):
                        raise cell
                values[i] = parser(*row)
            except ValueError as error:
                self._faults.setdefault(i, str(error))
                if (refused := refused + 1) == self._most:
                    break
        return values

    def numbers(
        self,
        column: str,
        wanted: str,
        allows: Callable[[float], bool],
        words: Spellings | None = None,
    ) -> list[float]:
        """Read a column in which each cell is a number that `allows` accepts, or one of `words`.

        `wanted` describes the valid values for an error message, as in "a number from 0 to 3".
        """
        parse_number = number_parser(self._table.cells(column))

        @lru_cache(1024)
        def parse(cell: str) -> float:
            if words and (word := tidy(cell).lower()) in words:
                return words[word]
            if (number := parse_number(cell)) is None or not allows(number):
                raise ValueError(f"{column} is {cell[:40]!r}, not {wanted}")
            return number

        return self.parse(parse, column, rescue=not_available)

    def choices(self, column: str, words: Spellings | None = None) -> list[float]:
        """Read which side of a pair is the funnier: 1, 2, or 0 for neither."""
        return self.numbers(column, "one of 0, 1, 2", lambda value: value in (0, 1, 2), words)

    def ids(self, column: str, contents: Sequence[Any]) -> list[str]:
        """The ids as typed, or row numbers from 1 if there is no such column.

        Rows may share an id only if their `contents` are equal. A row whose content is None is not
        used, so its id is not checked for being empty or repeated.
        """
        index = self._table.frame.index
        if not self._table.has(column):
            return [str(number) for number in range(1, len(index) + 1)]
        ids = self.parse(_parse_id, column)
        for i, (row_id, content) in enumerate(zip(ids, contents, strict=True)):
            if row_id == "" and content is not None:
                self._faults.setdefault(i, "the id is empty")
        first_with: dict[str, int] = {}
        clashes = (
            i
            for i, (row_id, content) in enumerate(zip(ids, contents, strict=True))
            if row_id and content is not None
            if contents[first_with.setdefault(row_id, i)] != content
        )
        for i in islice(clashes, self._most):
            file, row = index[first_with[ids[i]]]
            where = f"row {row}" if file == index[i][0] else f"{file}, row {row}"
            self._faults[i] = (
                f"the id {ids[i][:40]} is also on {where}, with other cells; "
                "give each row its own id, or remove the id column"
            )
        return ids


def not_available(cell: BadCell) -> BadCell | str:
    """Turn a workbook's error cell #N/A into text, so that it can be read as a missing value."""
    return cell.value if isinstance(cell.value, str) and cell.value == "#N/A" else cell


def _parse_id(cell: str) -> str:
    if _CONTROL.search(row_id := cell.strip()):
        raise ValueError(f"the id {row_id[:40]!r} holds a control character")
    return row_id
