"""Rows of edits or of whole texts, single or in pairs, checked."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import HEADLINE_SCALE, DataConfig, Scale, Target
from humor_jax.data import metrics
from humor_jax.data.checks import Checks, Skipped
from humor_jax.data.columns import expected_columns, layout_of
from humor_jax.data.features import read_features
from humor_jax.data.gold import UngradedError, no_gold, read_gold
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import Metrics
from humor_jax.data.tables import BadCell, Table, column_key, from_frame, join_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

USUAL = DataConfig()

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Rows(Table):
    """A table with the parsed columns `_id`, `_edit`, `_grade`, `_label` and `_source` added.

    A subtask 2 row has two edits and grades, numbered as in its file: `_edit1` and `_edit2`.
    Where only a preference is known, the funnier side has the grade 1 and the other 0.
    """

    target: Target = "rating"
    whole_texts: bool = False
    scale: Scale = HEADLINE_SCALE
    id_column: str = "id"
    ungraded: tuple[str, ...] = ()  # The ids of the file's rows that were left out for no grade.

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

    def settled(self, data: DataConfig) -> DataConfig:
        """`data`, with what these rows turned out to be. Rated edits need nothing said."""
        if self.target == "rating" and not (self.whole_texts or data.columns.grade):
            return data
        return data.model_copy(update={"target": self.target, "whole_texts": self.whole_texts})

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
            if key != column_key(self.id_column) and (header or any(cells)):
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

    @property
    def metric(self) -> str:
        """The one that systems are compared by."""
        if self.subtask == 2 or self.target == "label":
            return "accuracy"
        return "rmse" if self.target == "rating" else "spearman"

    def answers(self, grades: NDArray) -> NDArray:
        """The task's `pred` column, from a grade for each of `edits`."""
        # The chosen text always comes first, so answering 1 on a tie would always be right.
        tie = 0 if self.whole_texts else 1
        return grades if self.subtask == 1 else metrics.funnier(grades.reshape(-1, 2), tie)

    def judge(self, answers: NDArray, chosen: NDArray | slice = slice(None)) -> Metrics:
        """The task's metrics for answers to all the rows, or to the `chosen` ones."""
        gold, labels = self.grades[chosen], self.labels[chosen]
        match self.subtask, self.target:
            case 2, "rating":
                return metrics.pair_metrics(gold, labels, answers)
            case 2, _:
                return metrics.preference_metrics(labels, answers)
            case _, "rating":
                return metrics.grade_metrics(gold[:, 0], answers)
            case _, "label":
                return metrics.label_metrics(gold[:, 0], answers)
        return {"spearman": metrics.spearman(gold[:, 0], answers)}  # A ranking has no scale.

    def evaluate(self, grades: NDArray) -> Metrics:
        found = self.judge(self.answers(grades))
        if self.target == "preference":
            return found
        return found | {"rmse": metrics.rmse(self.grades.ravel(), grades)}


def evaluate_tables(tables: Sequence[Rows], grades: Sequence[NDArray]) -> Metrics:
    """The metrics of each table's subtask. Where both give an RMSE, it is the first's."""
    found: Metrics = {}
    for rows, own in zip(tables, grades, strict=True):
        found |= {k: v for k, v in rows.evaluate(own).items() if k not in found}
    return found


def read_rows(path: PathLike, graded: bool, data: DataConfig = USUAL) -> Rows:
    from humor_jax.data.formats import read_table

    return parse_rows(read_table(path, expected_columns(data)), graded, data=data)


def rows_from_frame(frame: Any, name: str, graded: bool, data: DataConfig = USUAL) -> Rows:
    """`name` stands for the frame in messages, which count its rows from 1."""
    return parse_rows(from_frame(frame, name), graded, data=data)


def parse_rows(
    table: Table, graded: bool, skipped: Skipped | None = None, data: DataConfig = USUAL
) -> Rows:
    """Check every row. Grades are required when `graded`, and ignored otherwise.

    Given `skipped`, bad rows are noted there and left out, where otherwise they are an error.
    """
    layout, id_column = layout_of(table, data), data.columns.id or "id"
    table.require(*(column for side in layout.sides for column in side.texts))
    if graded and data.columns.id:
        table.require(data.columns.id)
    if table.frame.empty:
        raise HumorJaxError(f"{table.name} has a header but no rows.")
    with Checks(table, skipped) as checks:
        parsed: dict[str, Any] = {"_id": np.array(checks.ids(id_column), object), "_source": 0}
        for side in layout.sides:
            edits = checks.parse(side.parse, *side.texts)
            parsed[f"_edit{side.suffix}"] = np.fromiter(edits, object)
        target, grades, labels = (
            read_gold(table, checks, layout, data) if graded else no_gold(table, layout, data)
        )
    parsed |= {f"_grade{side.suffix}": grades[i] for i, side in enumerate(layout.sides)}
    frame = table.frame.assign(**parsed, _label=np.nan_to_num(labels).astype(int))
    is_empty = graded & (np.isnan(grades).any(axis=0) | np.isnan(labels))
    ungraded, frame = tuple(frame["_id"][is_empty]), frame[~is_empty]
    if frame.empty:
        raise UngradedError(f"{table.name} has no row with all its grades.")
    if ungraded:
        log.warning("%s: left out %d rows whose grade is empty.", table.name, len(ungraded))
    if graded and (repeats := frame["_id"].duplicated()).any():
        log.warning("%s: left out %d rows that repeat an earlier row.", table.name, repeats.sum())
        frame = frame[~repeats]
    scale = data.model_copy(update={"target": target, "whole_texts": layout.whole_texts}).bounds
    facts = target, layout.whole_texts, scale, id_column, ungraded
    return Rows(table.name, frame, table.headers, *facts).without(skipped or {})


def _count_votes(cell: str) -> list[int]:
    # Seven FunLines rows begin with a 4, which their meanGrade leaves out too.
    digits = re.fullmatch(r"4?([0-3]+)([.,]0+)?", cell.strip())
    if not digits:
        raise ValueError(f"the grades are {cell[:40]!r}, not a digit from 0 to 3 for each judge")
    return [digits[1].count(grade) for grade in "0123"]
