"""The rows of either subtask, checked."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.checks import Checks, Skipped
from humor_jax.data.columns import COLUMNS, layout_of
from humor_jax.data.features import read_features
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import Metrics, funnier, grade_metrics, pair_metrics, rmse
from humor_jax.data.tables import BadCell, Table, column_key, from_frame, join_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

log = logging.getLogger(__name__)


class UngradedError(HumorJaxError):
    """Grades were wanted of a file that has none."""


@dataclass(frozen=True, eq=False)
class Rows(Table):
    """A table with the parsed columns `_id`, `_edit`, `_grade`, `_label` and `_source` added.

    A subtask 2 row has two edits and grades, numbered as in its file: `_edit1` and `_edit2`.
    """

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def _sides(self) -> tuple[str, ...]:
        return ("",) if "_edit" in self.frame else ("1", "2")

    @property
    def subtask(self) -> int:
        return len(self._sides)

    @cached_property
    def ids(self) -> list[str]:
        return self.frame["_id"].tolist()

    @cached_property
    def edits(self) -> list[Edit]:
        """A pair's two edits lie side by side."""
        return self.frame[[f"_edit{side}" for side in self._sides]].to_numpy().ravel().tolist()

    @cached_property
    def grades(self) -> NDArray:
        """[rows, subtask]; NaN where the file was read without its grades."""
        return self.frame[[f"_grade{side}" for side in self._sides]].to_numpy().copy()

    @cached_property
    def labels(self) -> NDArray:
        """[rows]; for pairs, which edit is funnier, or 0."""
        return self.frame["_label"].to_numpy(copy=True)

    @cached_property
    def sources(self) -> NDArray:
        """[rows]; 1 for FunLines."""
        return self.frame["_source"].to_numpy(np.int32, copy=True)

    def take(self, indices: Sequence[int] | NDArray) -> Self:
        return replace(self, frame=self.frame.take(np.asarray(indices, int)))

    def without(self, skipped: Skipped) -> Self:
        return self.take(np.flatnonzero(~self.frame.index.isin(skipped))) if skipped else self

    def joined(self, extra: Self, source: int = 0) -> Self:
        extra = replace(extra, frame=extra.frame.assign(_source=source))
        both = join_tables(self.name, [self, extra])
        return replace(self, frame=both.frame, headers=both.headers)

    def as_read(self) -> dict[str, NDArray]:
        """The file's own columns but `id`, as text, in its order and under its spelling."""
        columns: dict[str, NDArray] = {}
        for place, (key, header) in enumerate(self.headers.items(), 1):
            cells = [c.text if isinstance(c, BadCell) else c for c in self.frame[key].fillna("")]
            if key != "id" and (header or any(cells)):
                name = header or f"column {place}"
                while name in columns or name.lower() in ("id", "pred", "low", "high"):
                    name += " (input)"
                columns[name] = np.array(cells, object)
        return columns

    def features(self, names: Sequence[str], skipped: Skipped | None = None) -> NDArray:
        """[edits, names] from numeric columns. Pairs have NAME1 and NAME2, or NAME for both."""
        columns = [
            name + side if any(self.has(name + s) for s in self._sides) else name
            for side in self._sides
            for name in names
        ]
        return read_features(self, columns, skipped).reshape(len(self.edits), len(names))

    def refuse_answers(self, names: Sequence[str]) -> None:
        """Refuse a feature that is a copy of the grades or the labels under another name."""
        answers = self.grades.ravel(), self.labels.repeat(self.subtask)
        for name, values in zip(names, self.features(names).T, strict=True):
            # A copy may be rounded. A constant, or a handful of rows, can match by chance.
            is_copy = any(np.allclose(values, answer, rtol=0, atol=0.051) for answer in answers)
            if is_copy and len(self) >= 10 and np.ptp(values):
                raise HumorJaxError(
                    f"data.features names {name}, which holds the answer in {self.name}."
                )

    def judges(self) -> NDArray:
        """[edits, 4]: the share of the judges who gave 0, 1, 2 and 3."""
        with Checks(self) as checks:
            votes = [checks.parse(_count_votes, f"grades{side}") for side in self._sides]
        counts = np.stack(votes, axis=1).reshape(-1, 4)
        # A column stored as numbers has lost its leading zeros. The mean tells how many.
        total, mean = counts @ np.arange(4), self.grades.ravel()
        judges = np.rint(total / np.where(mean > 0.001, mean, np.inf)).clip(counts.sum(1))
        settled = np.abs(total / judges - mean) < 0.006  # Means may be rounded to two decimals.
        counts[:, 0] += np.where(settled, judges - counts.sum(1), 0).astype(int)
        return (counts / counts.sum(1, keepdims=True)).astype(np.float32)

    def headlines(self) -> NDArray:
        """For each row, a number that it shares with the other edits of its headline."""
        numbers: dict[str, int] = {}
        firsts = self.edits[:: self.subtask]
        return np.array([numbers.setdefault(edit.headline, len(numbers)) for edit in firsts])

    def fingerprint(self) -> str:
        """A digest of the edits and grades, which does not depend on how the file was saved."""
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
    from humor_jax.data.formats import read_table

    return parse_rows(read_table(path, COLUMNS), graded)


def rows_from_frame(frame: Any, name: str, graded: bool) -> Rows:
    """`name` stands for the frame in messages, which count its rows from 1."""
    return parse_rows(from_frame(frame, name), graded)


def parse_rows(table: Table, graded: bool, skipped: Skipped | None = None) -> Rows:
    """Check every row. Grades are required when `graded`, and ignored otherwise.

    Given `skipped`, bad rows are noted there and left out, where otherwise they are an error.
    """
    layout = layout_of(table)
    table.require(*(column for side in layout.sides for column in side.texts))
    if table.frame.empty:
        raise HumorJaxError(f"{table.name} has a header but no rows.")
    grades = [side.grade for side in layout.sides]
    if graded and not any(any(table.frame.get(column_key(grade), "")) for grade in grades):
        raise UngradedError(f"{table.name} has no column {', '.join(grades)} with grades in it.")
    low, high = layout.scale
    wanted = f"a number from {low:g} to {high:g}"
    with Checks(table, skipped) as checks:
        parsed: dict[str, Any] = {"_id": np.array(checks.ids(), object), "_source": 0}
        for side in layout.sides:
            edits = checks.parse(side.parse, *side.texts)
            parsed[f"_edit{side.suffix}"] = np.fromiter(edits, object)
            parsed[f"_grade{side.suffix}"] = (
                checks.numbers(side.grade, wanted, lambda x: low <= x <= high) if graded else np.nan
            )
        labels = checks.choices(layout.label) if graded and layout.label else None
    frame = table.frame.assign(**parsed)
    first, last = (frame[f"_grade{layout.sides[i].suffix}"] for i in (0, -1))
    frame["_label"] = np.array(labels or (first > last) + 2 * (first < last), int)
    if graded and (repeats := frame["_id"].duplicated()).any():
        log.warning("%s: left out %d rows that repeat an earlier row.", table.name, repeats.sum())
        frame = frame[~repeats]
    return Rows(table.name, frame, table.headers).without(skipped or {})


def _count_votes(cell: str) -> list[int]:
    # Seven FunLines rows begin with a 4, which their meanGrade leaves out too.
    digits = re.fullmatch(r"4?([0-3]+)([.,]0+)?", cell.strip())
    if not digits:
        raise ValueError(f"the grades are {cell[:40]!r}, not a digit from 0 to 3 for each judge")
    return [digits[1].count(grade) for grade in "0123"]
