"""Parsing a table's columns, and gathering what is wrong with them into one message."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, Self

import numpy as np

from humor_jax.data.headlines import tidy
from humor_jax.data.tables import Table, column_key
from humor_jax.errors import HumorJaxError

MAX_FAULTS = 8
_CONTROL = re.compile("[\0-\x1f\ud800-\udfff]")
_SIGNS = str.maketrans(",\uff0c\uff0e\u2212\uff0d", "...--")  # Full-width ones too.
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")

Words = Mapping[str, float]  # What a cell may say in place of a number.
TRUTH: Words = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
EMPTY: Words = dict.fromkeys(["", "na", "n/a", "null"], np.nan)

Skipped = dict[tuple[str, int], str]  # What is wrong with each row, by its file and number.


class Checks:
    """A `with` block that ends by raising the first faults found in it, in the order of rows.

    Given `skipped`, it notes every fault there instead.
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

    def parse(self, parser: Callable[..., Any], *columns: str) -> list[Any]:
        """`parser` of each row's cells in `columns`. It raises ValueError to refuse them."""
        self._table.require(*columns)
        cells = [self._table.frame[column_key(column)].tolist() for column in columns]
        values: list[Any] = [None] * len(self._table.frame)
        refused = 0
        for i, row in enumerate(zip(*cells, strict=True)):
            try:
                for cell in row:
                    if isinstance(cell, ValueError):
                        raise cell
                values[i] = parser(*row)
            except ValueError as error:
                self._faults.setdefault(i, str(error))
                if (refused := refused + 1) == self._most:
                    break
        return values

    def numbers(
        self, column: str, wanted: str, allows: Callable[[float], bool], words: Words | None = None
    ) -> list[float]:
        """Plain decimals that `allows` accepts, or `words`. A message calls them `wanted`."""

        @lru_cache(1024)
        def parse(cell: str) -> float:
            if words and (word := tidy(cell).lower()) in words:
                return words[word]
            if (number := parse_number(cell)) is None or not allows(number):
                raise ValueError(f"{column} is {cell[:40]!r}, not {wanted}")
            return number

        return self.parse(parse, column)

    def choices(self, column: str, words: Words | None = None) -> list[float]:
        return self.numbers(column, "one of 0, 1, 2", lambda value: value in (0, 1, 2), words)

    def ids(self, column: str = "id") -> list[str]:
        """Ids as typed, or row numbers from 1. Only a row that is repeated exactly shares one."""
        frame = self._table.frame
        if not self._table.has(column):
            return [str(number) for number in range(1, len(frame) + 1)]
        ids = self.parse(_parse_id, column)
        if len(set(ids)) < len(ids):
            named = frame[[key for key in frame if "_" not in key]]
            first_with: dict[str, int] = {}
            clashes = (
                i
                for i in np.flatnonzero(~named.duplicated()).tolist()
                if ids[i] and first_with.setdefault(ids[i], i) != i
            )
            for i in islice(clashes, self._most):
                file, row = frame.index[first_with[ids[i]]]
                where = f"row {row}" if file == frame.index[i][0] else f"{file}, row {row}"
                self._faults[i] = (
                    f"the id {ids[i][:40]} is also on {where}, with other cells; "
                    "give each row its own id, or remove the id column"
                )
        return ids


def parse_number(cell: str) -> float | None:
    """A plain decimal, with a point or a comma."""
    text = tidy(cell).translate(_SIGNS)
    return float(text) if _NUMBER.fullmatch(text) else None


def _parse_id(cell: str) -> str:
    if not (row_id := cell.strip()):
        raise ValueError("the id is empty")
    if _CONTROL.search(row_id):
        raise ValueError(f"the id {row_id[:40]!r} holds a control character")
    return row_id
