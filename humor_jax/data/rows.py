"""The rows of either subtask, checked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.headlines import Edit, parse_edit
from humor_jax.data.metrics import Metrics, funnier, grade_metrics, pair_metrics, rmse
from humor_jax.data.records import parse_choice, parse_number, parse_records
from humor_jax.data.tables import Table, read_table
from humor_jax.files import PathLike

COLUMNS = ("id", "original", "edit", "original1", "edit1", "original2", "edit2")


@dataclass(frozen=True)
class Rows:
    """A subtask 1 row has one edit and a subtask 2 row has two, side by side in `edits`."""

    name: str
    ids: list[str]
    edits: list[Edit]
    grades: NDArray  # [rows, subtask]; NaN where the file was read without its grades.
    labels: NDArray  # [rows]; for pairs, which edit is funnier, or 0.
    sources: NDArray  # [rows]; 1 for FunLines.

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def subtask(self) -> int:
        return self.grades.shape[1]

    def take(self, indices: Sequence[int] | NDArray) -> Self:
        chosen, each = np.asarray(indices, int), self.subtask
        return type(self)(
            self.name,
            [self.ids[i] for i in chosen],
            [self.edits[i * each + k] for i in chosen for k in range(each)],
            self.grades[chosen],
            self.labels[chosen],
            self.sources[chosen],
        )

    def with_funlines(self, extra: Self) -> Self:
        return type(self)(
            self.name,
            self.ids + extra.ids,
            self.edits + extra.edits,
            np.concatenate([self.grades, extra.grades]),
            np.concatenate([self.labels, extra.labels]),
            np.concatenate([self.sources, np.ones_like(extra.sources)]),
        )

    def headlines(self) -> NDArray:
        """For each row, a number that it shares with the other edits of its headline."""
        numbers: dict[str, int] = {}
        firsts = self.edits[:: self.subtask]
        return np.array([numbers.setdefault(edit.headline, len(numbers)) for edit in firsts])

    def fingerprint(self) -> str:
        """The same for the same rows, however their file was saved."""
        digest = hashlib.sha256("\n".join("\t".join(edit) for edit in self.edits).encode())
        for array in self.grades.round(6), self.labels, self.sources:
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def answers(self, grades: NDArray) -> NDArray:
        """The task's `pred` column, from a grade for each of `edits`."""
        return grades if self.subtask == 1 else funnier(grades.reshape(-1, 2))

    def judge(self, answers: NDArray, chosen: NDArray | slice = slice(None)) -> Metrics:
        """The task's metrics for answers to all the rows, or to the `chosen` ones."""
        if self.subtask == 1:
            return grade_metrics(self.grades[chosen, 0], answers)
        return pair_metrics(self.grades[chosen], self.labels[chosen], answers)

    def evaluate(self, grades: NDArray) -> Metrics:
        return self.judge(self.answers(grades)) | {"rmse": rmse(self.grades.ravel(), grades)}


def evaluate_tables(tables: Sequence[Rows], grades: Sequence[NDArray]) -> Metrics:
    """The metrics of each table's subtask. Where both give an RMSE, it is the first's."""
    metrics: Metrics = {}
    for rows, own in zip(tables, grades, strict=True):
        metrics |= {k: v for k, v in rows.evaluate(own).items() if k not in metrics}
    return metrics


def read_rows(path: PathLike, graded: bool) -> Rows:
    return parse_rows(read_table(path, COLUMNS), graded)


def parse_rows(table: Table, graded: bool) -> Rows:
    """Check every row. Grades are required when `graded`, and ignored otherwise."""
    is_pair = "original" not in table.columns and set(COLUMNS[3:]) & set(table.columns)
    sides = ("1", "2") if is_pair else ("",)
    stems = ("original", "edit", "meanGrade") if graded else ("original", "edit")

    def parse(record: dict[str, str]) -> tuple[list[Edit], list[float], int]:
        edits = [parse_edit(record[f"original{side}"], record[f"edit{side}"]) for side in sides]
        grades = [_grade(record, f"meanGrade{side}") if graded else np.nan for side in sides]
        if "label" in record:
            return edits, grades, parse_choice(record, "label", (0, 1, 2))
        return edits, grades, (grades[0] > grades[-1]) + 2 * (grades[0] < grades[-1])

    required = [stem + side for side in sides for stem in stems]
    optional = ["label"] if graded and is_pair else []
    ids, edits, grades, labels = [], [], [], []
    for _, row_id, (row_edits, row_grades, label) in parse_records(
        table, required, optional, parse
    ):
        ids.append(row_id)
        edits += row_edits
        grades += row_grades
        labels.append(label)
    by_row = np.array(grades).reshape(len(ids), len(sides))
    return Rows(table.name, ids, edits, by_row, np.array(labels), np.zeros(len(ids), np.int32))


def _grade(record: dict[str, str], column: str) -> float:
    value = parse_number(record, column)
    if value is None or not 0 <= value <= 3:
        raise ValueError(f"{column} is {record[column][:40]!r}, not a number from 0 to 3")
    return value
