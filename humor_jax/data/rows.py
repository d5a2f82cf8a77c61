"""`Rows`: a table of edits or of whole texts, single or in pairs, that has passed every check."""

import hashlib
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import HEADLINE_SCALE, DataConfig, Scale, Target
from humor_jax.data import metrics
from humor_jax.data.checks import Checks, Skipped
from humor_jax.data.columns import expected_columns, form_for
from humor_jax.data.features import read_features
from humor_jax.data.gold import check_ignored_grades, no_gold, read_gold
from humor_jax.data.left_out import usable_rows, warn_of_left_out
from humor_jax.data.metrics import Metrics
from humor_jax.data.sides import read_sides
from humor_jax.data.tables import Table, from_frame, join_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.preprocessing import Edit, parse_text

USUAL = DataConfig()
# The fingerprints of subtask 2's official dev and test files.
_OFFICIAL_PAIRS = ("092583270a8e02ef", "323c6e316ad4e3a8")


@dataclass(frozen=True, eq=False)
class Rows(Table):
    """A table with the parsed columns `_id`, `_edit`, `_grade`, `_label` and `_source` added.

    A pair has two edits and two grades, numbered as in its file: `_edit1` and `_edit2`. If only a
    preference is known, the funnier side has the grade 1 and the other has 0.
    """

    target: Target = "rating"
    whole_texts: bool = False
    scale: Scale = HEADLINE_SCALE
    reading: DataConfig = USUAL  # The settings that the table was read with.
    grade_column: str | None = None  # The column that the grades of single rows came from.
    # The ids of the file's rows that are not here, under the keys of `left_out.REASONS`.
    left_out: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    other_scale: bool = False  # Whether the model that is being judged grades on another scale.
    # Whether these are the task's own dev or test pairs. They are judged by its official rule, in
    # which a tie is the answer 1, so that figures can be compared with published ones.
    official_pairs: bool = False

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def _sides(self) -> tuple[str, ...]:
        return ("",) if "_edit" in self.frame else ("1", "2")

    @property
    def subtask(self) -> int:
        return len(self._sides)

    @property
    def id_column(self) -> str:
        return self.reading.columns.id or "id"

    @property
    def ungraded(self) -> tuple[str, ...]:
        return self.left_out.get("ungraded", ())

    @cached_property
    def ids(self) -> list[str]:
        return self.frame["_id"].tolist()

    @cached_property
    def edits(self) -> list[Edit]:
        """Every edit in the order of the rows. The two edits of a pair are adjacent."""
        return self.frame[[f"_edit{side}" for side in self._sides]].to_numpy().ravel().tolist()

    @cached_property
    def grades(self) -> NDArray:
        """The grades, of shape [rows, subtask]. They are NaN if the file was read ungraded."""
        return self.frame[[f"_grade{side}" for side in self._sides]].to_numpy().copy()

    @cached_property
    def labels(self) -> NDArray:
        """For each pair, which side is the funnier: 1, 2, or 0 for neither."""
        return self.frame["_label"].to_numpy(copy=True)

    @cached_property
    def sources(self) -> NDArray:
        """For each row, 1 if it comes from FunLines and otherwise 0."""
        return self.frame["_source"].to_numpy(np.int32, copy=True)

    def settled(self, data: DataConfig) -> DataConfig:
        """Return `data` with the target, the column of grades and the use of prompts filled in.

        The values are those that these rows turned out to have. A model stores them, so that it
        reads later files alike. For rated edits in the task's own columns, `data` is unchanged.
        """
        if self.target == "rating" and not (self.whole_texts or data.columns.grade):
            return data
        found: dict[str, Any] = {"target": self.target, "whole_texts": self.whole_texts}
        found["columns"] = data.columns.model_copy(
            update={"grade": data.columns.grade or self.grade_column}
        )
        if self.whole_texts:
            found["prompts"] = any(edit.prompt for edit in self.edits)
        return data.model_copy(update=found)

    def for_model(self, model: DataConfig) -> Self:
        """These rows as a model reads them. It is an error if the model cannot grade them.

        A model of whole texts reads each edited headline as a text.
        """
        if self.whole_texts and not model.whole_texts:
            raise HumorJaxError(
                f"This model grades edited headlines, and {self.name} holds whole texts."
            )
        rows, target = self.as_whole_texts() if model.whole_texts else self, model.target
        # Any model can rank a pair, and any model can be judged by correlations.
        is_judged_alike = self.target in (target or "rating", "preference") or self.other_scale
        if not (is_judged_alike or np.isnan(self.grades).all()):
            raise HumorJaxError(
                f"This model was trained on {target or 'rating'}s, and {self.name} holds "
                f"{self.target}s."
            )
        return rows

    def as_whole_texts(self) -> Self:
        if self.whole_texts:
            return self
        texts = {
            column: np.fromiter((parse_text(edit.edited) for edit in self.frame[column]), object)
            for column in (f"_edit{side}" for side in self._sides)
        }
        return replace(self, frame=self.frame.assign(**texts), whole_texts=True)

    def place_of(self, edit: Edit) -> str:
        """The file and the number of the first row that holds an edit, for a message."""
        return "{}, row {}".format(*self.frame.index[self.edits.index(edit) // self.subtask])

    def take(self, indices: Sequence[int] | NDArray) -> Self:
        return replace(self, frame=self.frame.take(np.asarray(indices, int)))

    def without(self, skipped: Skipped) -> Self:
        return self.take(np.flatnonzero(~self.frame.index.isin(skipped))) if skipped else self

    def holds(self, edits: Container[Edit]) -> NDArray:
        """For each row, whether it has one of the edits."""
        found = np.array([edit in edits for edit in self.edits], bool)
        return found.reshape(len(self), self.subtask).max(axis=1)

    def without_too_long(self, is_too_long: NDArray) -> Self:
        """Leave out the marked rows, and count them in `left_out`."""
        if not is_too_long.any():
            return self
        if is_too_long.all():
            remedy = " A model trained with data.max_tokens takes any text." * self.whole_texts
            raise HumorJaxError(
                f"Every row of {self.name} has too many tokens for the encoder.{remedy}"
            )
        ids = (*self.left_out.get("too_long", ()), *self.frame["_id"][is_too_long])
        warn_of_left_out(self.frame.index[is_too_long], "too_long")
        kept = self.take(np.flatnonzero(~is_too_long))
        return replace(kept, left_out={**self.left_out, "too_long": ids})

    def joined(self, extra: Self, source: int = 0) -> Self:
        """These rows followed by the `extra` ones, which are marked as coming from `source`."""
        extra = replace(extra, frame=extra.frame.assign(_source=source))
        both = join_tables(self.name, [self, extra])
        return replace(self, frame=both.frame, headers=both.headers)

    def features(self, names: Sequence[str], skipped: Skipped | None = None) -> NDArray:
        """Numeric columns, of shape [edits, names]. A pair has NAME1 and NAME2, or one NAME."""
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
        """The share of each edit's judges who gave 0, 1, 2 and 3, of shape [edits, 4]."""
        with Checks(self) as checks:
            votes = [checks.parse(_count_votes, f"grades{side}") for side in self._sides]
        counts = np.stack(votes, axis=1).reshape(-1, 4)
        # A `grades` column stored as numbers has lost its leading zeros. The mean tells how many.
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
        """The name of the metric that systems are compared by."""
        if self.subtask == 1 and self.other_scale:
            return "spearman"
        if self.subtask == 2 or self.target == "label":
            return "accuracy"
        return "rmse" if self.target == "rating" else "spearman"

    def answers(self, grades: NDArray) -> NDArray:
        """Turn a grade for each of `edits` into an answer for each row, which `judge` takes.

        A single row's answer is its grade, and a pair's is the funnier side. Except in the official
        pairs, a tie is the answer 0, which is half right. A constant model therefore scores chance,
        even on a file that always lists the funnier side first.
        """
        tie = 1 if self.official_pairs else 0
        return grades if self.subtask == 1 else metrics.funnier(grades.reshape(-1, 2), tie)

    def predictions(self, grades: NDArray) -> NDArray:
        """The `pred` column of a file. The task's format has no ties, so there a tie is 1."""
        tie = 0 if self.whole_texts else 1
        return grades if self.subtask == 1 else metrics.funnier(grades.reshape(-1, 2), tie)

    def judge(self, answers: NDArray, chosen: NDArray | slice = slice(None)) -> Metrics:
        """The metrics of answers to all the rows, or to the `chosen` ones."""
        gold, labels = self.grades[chosen], self.labels[chosen]
        match self.subtask, self.target:
            case 2, "rating":
                return metrics.pair_metrics(
                    gold, labels, answers, 0 if self.official_pairs else 0.5
                )
            case 2, _:
                return metrics.preference_metrics(labels, answers)
            case _ if self.other_scale:
                return metrics.correlations(gold[:, 0], answers)
            case _, "rating":
                return metrics.grade_metrics(gold[:, 0], answers)
            case _, "label":
                return metrics.label_metrics(gold[:, 0], answers)
        return {"spearman": metrics.spearman(gold[:, 0], answers)}  # Only the order has meaning.

    def evaluate(self, grades: NDArray) -> Metrics:
        """The metrics of a grade for each of `edits`."""
        found = self.judge(self.answers(grades))
        if self.target == "preference" or self.other_scale:
            return found
        return found | {"rmse": metrics.rmse(self.grades.ravel(), grades)}


def evaluate_tables(tables: Sequence[Rows], grades: Sequence[NDArray]) -> Metrics:
    """The metrics of all the tables. If several have a metric, the first table's is kept."""
    found: Metrics = {}
    for rows, own in zip(tables, grades, strict=True):
        found |= {k: v for k, v in rows.evaluate(own).items() if k not in found}
    return found


def read_rows(path: PathLike, graded: bool, data: DataConfig = USUAL) -> Rows:
    from humor_jax.data.formats import read_table

    return parse_rows(read_table(path, expected_columns(data), data), graded, data=data)


def rows_from_frame(frame: Any, name: str, graded: bool, data: DataConfig = USUAL) -> Rows:
    """Parse a DataFrame. Error messages call it `name`, and count its rows from 1."""
    return parse_rows(from_frame(frame, name), graded, data=data)


def parse_rows(
    table: Table, graded: bool, skipped: Skipped | None = None, data: DataConfig = USUAL
) -> Rows:
    """Check and parse every row. Grades are required if `graded`, and otherwise ignored.

    A bad row is an error, unless `skipped` is given: then it is recorded there and left out. Graded
    rows may also be left out or averaged, as `usable_rows` decides. Without `graded`, none are.
    """
    form, data = form_for(table, data)
    table.require(*(column for side in form.sides for column in side.texts))
    if graded and data.columns.id:
        table.require(data.columns.id)
    if table.frame.empty:
        raise HumorJaxError(f"{table.name} has a header but no rows.")

    with Checks(table, skipped) as checks:
        sides = read_sides(table, checks, form, data, graded)
        contents = [None if None in row else row for row in zip(*sides, strict=True)]
        ids = checks.ids(data.columns.id or "id", contents)
        gold = read_gold(table, checks, form, data) if graded else no_gold(table, form, data)
        if not graded:
            check_ignored_grades(table, checks, form, data)
    frame = table.frame.assign(_id=np.array(ids, object), _source=0)
    for side, edits in zip(form.sides, sides, strict=True):
        frame[f"_edit{side.suffix}"] = np.fromiter(edits, object)
    left_out: dict[str, tuple[str, ...]] = {}
    if graded:
        lacks_text = np.array([content is None for content in contents])
        parsed = replace(table, frame=frame)
        frame, gold, left_out = usable_rows(parsed, form, data, gold, lacks_text)

    grades = {f"_grade{side.suffix}": gold.grades[i] for i, side in enumerate(form.sides)}
    found = {"target": gold.target, "whole_texts": form.whole_texts}
    rows = Rows(
        table.name,
        frame.assign(**grades, _label=gold.labels.astype(int)),
        table.headers,
        read_arrow=table.read_arrow,
        target=gold.target,
        whole_texts=form.whole_texts,
        scale=data.model_copy(update=found).bounds,
        reading=data,
        grade_column=form.sides[0].grade if len(form.sides) == 1 else None,
        left_out=left_out,
    ).without(skipped or {})
    if graded and rows.subtask == 2 and rows.fingerprint().startswith(_OFFICIAL_PAIRS):
        return replace(rows, official_pairs=True)
    return rows


def _count_votes(cell: str) -> list[int]:
    # Seven FunLines rows begin with a 4, which their meanGrade leaves out too.
    digits = re.fullmatch(r"4?([0-3]+)([.,]0+)?", cell.strip())
    if not digits:
        raise ValueError(f"the grades are {cell[:40]!r}, not a digit from 0 to 3 for each judge")
    return [digits[1].count(grade) for grade in "0123"]
