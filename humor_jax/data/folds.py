"""Cross-validation over the training rows. The rows of one headline or prompt share a fold."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, Seen
from humor_jax.data.splits import GroupNumbers, headline_numbers
from humor_jax.errors import HumorJaxError

OUT_OF_FOLD_FILE = "out-of-fold.csv"

AssignFolds = Callable[[Rows, int], NDArray]


def assign_folds(train: Rows, count: int, numbers: GroupNumbers = headline_numbers) -> NDArray:
    """Each edit's fold, of shape [rows, subtask].

    Folds are numbered from 1. A headline that only FunLines has gets 0, and is never held out.
    """
    headlines = numbers(train)
    return np.where(np.isin(headlines, headlines[train.sources == 0]), 1 + headlines % count, 0)


@dataclass(frozen=True)
class Folds:
    """The folds of a training set.

    FunLines rows are never scored, so recipes with and without FunLines have the same folds.
    Each edit of a pair is graded by the model that trained without that edit's headline.
    """

    count: int
    train: Rows
    numbers: NDArray  # The result of `assign_folds`.
    scored: NDArray  # The indices of the rows that the metrics are computed on.

    @classmethod
    def of(
        cls, train: Rows, count: int, inherited: Seen = NOTHING, assign: AssignFolds = assign_folds
    ) -> Self:
        """Divide the training rows into `count` folds.

        `inherited` holds the rows that the model in `train.init_from` has seen. They are trained
        on, but not scored.
        """
        own = np.flatnonzero(train.sources == 0)
        if (distinct := len(np.unique(headline_numbers(train.take(own))))) < count:
            raise HumorJaxError(
                f"data.folds is {count}, but {train.name} has {distinct} headlines."
            )
        folds = cls(count, train, assign(train, count), own[inherited.unseen(train.take(own))])
        if not len(folds.scored):
            raise HumorJaxError(
                f"Every row of {train.name} trained the model that this run starts from, so "
                "data.folds has none to measure it on."
            )
        if len(folds.used) < 2 or any((folds.numbers == f).any(axis=1).all() for f in folds.used):
            raise HumorJaxError(f"{train.name} has too few headlines for data.folds={count}.")
        return folds

    @property
    def used(self) -> list[int]:
        """The folds that have rows. A hash assigns them, so in a small file some are empty."""
        return np.unique(self.numbers[self.scored]).tolist()

    @property
    def of_edits(self) -> NDArray:
        return self.numbers.ravel()

    def has_edit_in(self, fold: int) -> NDArray:
        return (self.numbers == fold).any(axis=1)

    def training_rows(self, fold: int) -> Rows:
        return self.train.take(np.flatnonzero(~self.has_edit_in(fold)))

    def report(self, grades: NDArray) -> tuple[dict[str, Any], bytes]:
        """The `folds` part of a summary, and out-of-fold.csv, from a grade for each edit.

        `mean` is computed over all the rows at once, because the average of the RMSEs of small
        folds would be too low.
        """
        import pandas as pd

        rows, numbers = self.train.take(self.scored), self.numbers[self.scored]
        grades = grades.reshape(-1, rows.subtask)[self.scored]
        if rows.target == "preference":  # Each fold's scores have an arbitrary offset.
            by_fold = pd.Series(grades.ravel()).groupby(numbers.ravel())
            grades = (grades - by_fold.transform("mean").to_numpy().reshape(-1, 2)).round(6)
        pooled = {k: v for k, v in rows.evaluate(grades.ravel()).items() if v is not None}
        folds = (np.flatnonzero(numbers[:, 0] == fold) for fold in np.unique(numbers[:, 0]))
        each = pd.DataFrame([rows.take(i).evaluate(grades[i].ravel()) for i in folds], dtype=float)
        summary = {
            "count": self.count,
            "mean": pooled,
            "spread": each.std().dropna().to_dict(),
            "rows_left_out": int((self.train.sources == 0).sum()) - len(rows),
            "fingerprint": rows.fingerprint(),
        }
        table = {"id": np.repeat(rows.ids, rows.subtask), "fold": numbers.ravel()}
        table |= {"meanGrade": rows.grades.ravel(), "pred": grades.ravel()}
        text = pd.DataFrame(table).to_csv(index=False, float_format="%.6f", lineterminator="\n")
        return summary, text.encode()


def read_out_of_fold(content: bytes) -> tuple[NDArray, NDArray]:
    """The judges' grades and the model's grades in an out-of-fold.csv."""
    import pandas as pd

    frame = pd.read_csv(io.BytesIO(content), usecols=["meanGrade", "pred"])
    return frame["meanGrade"].to_numpy(), frame["pred"].to_numpy()
