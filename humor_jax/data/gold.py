"""Reading the right answers in a table, which are ratings, labels or preferences."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import ANY_SCALE, HEADLINE_SCALE, DataConfig, Target
from humor_jax.data.checks import MISSING, TRUTH, Checks, not_available
from humor_jax.data.columns import RowForm
from humor_jax.data.numbers import parse_number
from humor_jax.data.tables import Table
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import tidy

# A column is one of labels if at least this share of its values are. The others are then refused.
_MOSTLY = 0.9

Label = float | str


class Gold(NamedTuple):
    """The right answers of a table's rows. NaN stands for a missing answer."""

    target: Target
    grades: NDArray  # [sides, rows]
    labels: NDArray  # [rows]. For a pair, the funnier side: 1, 2, or 0 for neither.


class UngradedError(HumorJaxError):
    """Grades were wanted from a file that has none."""


def no_gold(table: Table, form: RowForm, data: DataConfig) -> Gold:
    count = len(table.frame)
    return Gold(data.target or "rating", np.full((len(form.sides), count), np.nan), np.zeros(count))


def check_ignored_grades(table: Table, checks: Checks, form: RowForm, data: DataConfig) -> None:
    """Check the grade column of a file that is read by `data.header`, even when only predicting.

    Suppose that a model with the header [score, text] is given a plain list of texts. Without this
    check, the words before each line's first comma would be silently dropped as its score.
    """
    grade, names = form.sides[0].grade, tuple(table.headers.values())
    if grade and table.has(grade) and names == data.header and not data.positive:
        wanted = f"a grade; if the file's columns are not {', '.join(names)}, give it a header"
        checks.numbers(grade, wanted, lambda _: True, {**MISSING, **TRUTH})


def may_hold_labels(form: RowForm, data: DataConfig) -> bool:
    """Whether the column of grades may be taken for binary labels.

    It may not in pairs, or in the task's own column meanGrade. There, 0 and 1 are ratings.
    """
    return len(form.sides) == 1 and (form.whole_texts or bool(data.columns.grade or data.positive))


def read_gold(table: Table, checks: Checks, form: RowForm, data: DataConfig) -> Gold:
    def is_filled(column: str | None) -> bool:
        return column is not None and table.has(column) and any(table.cells(column))

    columns, is_pair = [side.grade for side in form.sides if side.grade], len(form.sides) == 2
    has_grades = any(map(is_filled, columns))
    if columns and not (has_grades or is_filled(form.label)):
        hint = " data.columns.grade names another." * form.whole_texts
        raise UngradedError(
            f"{table.name} has no column {', '.join(columns)} with grades in it.{hint}"
        )
    target = data.target or "rating"
    if is_pair and not (has_grades and target == "rating"):
        target = "preference"

    labels = np.ones(len(table.frame))  # Without grades or a label, the first side is the chosen.
    if has_grades:
        may_label = target != "rating" if data.target else may_hold_labels(form, data)
        classes = _two_classes(table, columns[0], data) if may_label and not is_pair else None
        if classes:
            target = "preference" if target == "preference" else "label"
            grades = np.array([_read_labels(checks, columns[0], classes, data)], float)
        else:
            grades = np.array([_read_ratings(checks, name, form, data) for name in columns], float)
        labels = funnier_side(grades)
    if form.label:
        labels = np.array(checks.choices(form.label, MISSING), float)
    if is_pair and target == "preference":
        grades = np.array([labels == 1, labels == 2], float)
    return Gold(target, grades, labels)


def funnier_side(grades: NDArray) -> NDArray:
    """Each row's funnier side (1, 2, or 0 for neither), from grades of shape [sides, rows]."""
    labels = (grades[0] > grades[-1]) + 2.0 * (grades[0] < grades[-1])
    return np.where(np.isnan(grades).any(axis=0), np.nan, labels)


def _read_ratings(checks: Checks, column: str, form: RowForm, data: DataConfig) -> list[float]:
    low, high = scale = data.scale or (ANY_SCALE if form.whole_texts else HEADLINE_SCALE)
    wanted = "a number" + f" from {low:g} to {high:g}" * (scale != ANY_SCALE)
    return checks.numbers(column, wanted, lambda grade: low <= grade <= high, MISSING)


def _two_classes(table: Table, column: str, data: DataConfig) -> tuple[Label, Label | None] | None:
    """The labels that count as 1 and as 0, or None if the column holds ratings."""
    cells = Counter(cell for cell in table.cells(column) if isinstance(cell, str))
    counts = Counter[Label]()
    for cell, count in cells.items():
        counts[_label(cell)] += count
    given = Counter({label: count for label, count in counts.items() if label not in MISSING})
    listed = ", ".join(_shown(label) for label, _ in given.most_common(8))

    if data.positive:
        positive = _label(data.positive)
        others = [label for label, _ in given.most_common() if label != positive]
        if positive not in counts and len(others) > 1:
            raise HumorJaxError(
                f"data.positive is {data.positive}, but the labels of {table.name} are {listed}."
            )
        # The word "none" means a missing label, unless nearly all the other rows have it.
        negatives = counts["none"] + given.total() - given[positive]
        if negatives and counts["none"] >= _MOSTLY * negatives:
            return positive, "none"
        return positive, others[0] if others else None

    words = sum(n for label, n in given.items() if isinstance(label, str) and label[0].isalpha())
    if 2 * words > given.total():
        raise HumorJaxError(
            f"The column {column} of {table.name} holds words: {listed}. To train a classifier on "
            "two labels, name the one that counts as 1 with --set data.positive=LABEL."
        )
    negative = -1.0 if given[-1.0] > given[0.0] else 0.0
    binary = given[1.0] + given[negative]
    is_binary = binary == given.total() and data.scale in (None, (0, 1))
    has_few_strays = given[1.0] and given[negative] and binary >= _MOSTLY * given.total()
    if data.target == "label" or is_binary or (has_few_strays and not (data.scale or data.target)):
        return 1.0, negative
    return None


def _read_labels(
    checks: Checks, column: str, classes: tuple[Label, Label | None], data: DataConfig
) -> list[float]:
    positive, negative = classes
    wanted = " or ".join(_shown(label) for label in (negative, positive) if label is not None)
    if not (data.target or data.positive):
        wanted += " like the other labels; if these are ratings, set data.target=rating"

    @lru_cache(1024)
    def parse(cell: str) -> float:
        label = _label(cell)
        if label in classes:
            return float(label == positive)
        if label in MISSING:
            return np.nan
        raise ValueError(f"{column} is {cell[:40]!r}, not {wanted}")

    return checks.parse(parse, column, rescue=not_available)


def _label(cell: str) -> Label:
    """One spelling for each label: `1`, `1.0` and `True` are the same, as are `Pun` and `pun`."""
    word = tidy(cell).casefold()
    number = TRUTH.get(word, parse_number(word))
    return word if number is None else number


def _shown(label: Label) -> str:
    return label[:40] if isinstance(label, str) else f"{label:g}"
