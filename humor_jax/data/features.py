"""Reading the numeric columns that `data.features` names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.checks import TRUTH, Checks, Skipped
from humor_jax.data.tables import Table

_LARGEST = float(np.finfo(np.float32).max)


def read_features(table: Table, columns: Sequence[str], skipped: Skipped | None) -> NDArray:
    """An array of shape [rows, columns]. True and false count as 1 and 0."""
    table.require(*columns)
    wanted = "a finite number, true or false"
    with Checks(table, skipped) as checks:
        values = [checks.numbers(c, wanted, lambda x: abs(x) <= _LARGEST, TRUTH) for c in columns]
    return np.array(values, np.float32).T
