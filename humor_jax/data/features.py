"""The numeric columns that `data.features` names."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.checks import TRUTH, Checks, Skipped, parse_number
from humor_jax.data.tables import Table, column_key

_GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*")
_LARGEST = float(np.finfo(np.float32).max)


def read_features(table: Table, columns: Sequence[str], skipped: Skipped | None) -> NDArray:
    """[rows, columns]."""
    table.require(*columns)
    with Checks(table, skipped) as checks:
        values = [checks.parse(_parser(c, table.frame[column_key(c)]), c) for c in columns]
    return np.array(values, np.float32).T


def _parser(column: str, cells: Iterable[object]) -> Callable[[str], float]:
    """The whole column tells whether its commas mark decimals or thousands."""
    with_commas = [cell for cell in cells if isinstance(cell, str) and "," in cell]
    may_group = all(map(_GROUPED.fullmatch, with_commas))
    groups = may_group and any(cell.count(",") > 1 or "." in cell for cell in with_commas)

    @lru_cache(1024)
    def parse(cell: str) -> float:
        if "," in cell and may_group and not groups:
            raise ValueError(
                f"the comma in {cell!r} may mark thousands or decimals; use a point or none"
            )
        text = cell.replace(",", "") if groups else cell
        number = TRUTH.get(text.strip().lower(), parse_number(text))
        if number is None or abs(number) > _LARGEST:
            raise ValueError(f"{column} is {cell[:40]!r}, not a finite number, true or false")
        return number

    return parse
