"""Reading the right answers in a table: ratings, 0/1 labels or preferences."""

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import ANY_SCALE, HEADLINE_SCALE, DataConfig, Target
from humor_jax.data.checks import EMPTY, TRUTH, Checks
from humor_jax.data.columns import Layout
from humor_jax.data.tables import Table, column_key
from humor_jax.errors import HumorJaxError

Gold = tuple[Target, NDArray, NDArray]  # With grades [sides, rows] and labels [rows], or NaNs.


class UngradedError(HumorJaxError):
    """Grades were wanted of a file that has none."""


def no_gold(table: Table, layout: Layout, data: DataConfig) -> Gold:
    count = len(table.frame)
    return data.target or "rating", np.full((len(layout.sides), count), np.nan), np.zeros(count)


def read_gold(table: Table, checks: Checks, layout: Layout, data: DataConfig) -> Gold:
    def is_filled(column: str | None) -> bool:
        return column is not None and any(table.frame.get(column_key(column), ""))

    columns, is_pair = [side.grade for side in layout.sides if side.grade], len(layout.sides) == 2
    has_grades = any(map(is_filled, columns))
    if columns and not (has_grades or is_filled(layout.label)):
        hint = " data.columns.grade names another." * layout.whole_texts
        raise UngradedError(
            f"{table.name} has no column {', '.join(columns)} with grades in it.{hint}"
        )
    # In the task's own column, 0 and 1 are ratings.
    may_be_label = not is_pair and (layout.whole_texts or bool(data.columns.grade))
    target = data.target or "rating"
    if is_pair and not (has_grades and target == "rating"):
        target = "preference"

    labels = np.ones(len(table.frame))  # Where there are no columns of gold, the first is chosen.
    if has_grades:
        scale = data.scale or (ANY_SCALE if layout.whole_texts else HEADLINE_SCALE)
        wanted = "a number" + " from {:g} to {:g}".format(*scale) * (scale != ANY_SCALE)
        words = {**EMPTY, **(TRUTH if may_be_label and data.target != "rating" else {})}
        rule = wanted, lambda grade: scale[0] <= grade <= scale[1]
        if target == "label":
            rule = "0 or 1", lambda grade: grade in (0, 1)
        grades = np.array([checks.numbers(column, *rule, words) for column in columns], float)
        labels = (grades[0] > grades[-1]) + 2.0 * (grades[0] < grades[-1])
        labels[np.isnan(grades).any(axis=0)] = np.nan
        is_binary = np.isin(grades[~np.isnan(grades)], (0, 1)).all()
        if may_be_label and is_binary and not data.target and data.scale in (None, (0, 1)):
            target = "label"
    if layout.label:
        labels = np.array(checks.choices(layout.label, EMPTY), float)
    if is_pair and target == "preference":
        grades = np.array([labels == 1, labels == 2], float)
    return target, grades, labels
