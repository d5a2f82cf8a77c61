"""Cross-validation over the training rows, with a headline's edits kept together."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.data.splits import headline_folds
from humor_jax.errors import HumorJaxError

OUT_OF_FOLD_FILE = "out-of-fold.csv"


@dataclass(frozen=True)
class Folds:
    """FunLines is never scored, so recipes with and without it have the same folds."""

    count: int
    train: Rows
    numbers: NDArray  # For each row, the fold that leaves it out, from 1; or 0 if none does.

    @classmethod
    def of(cls, train: Rows, count: int) -> Self:
        own, headlines = np.flatnonzero(train.sources == 0), train.headlines()
        if (distinct := len(set(headlines[own]))) < count:
            raise HumorJaxError(
                f"data.folds is {count}, but {train.name} has {distinct} headlines."
            )
        by_headline = np.zeros(headlines.max() + 1, int)
        by_headline[headlines[own]] = 1 + headline_folds(train.take(own), count)
        return cls(count, train, by_headline[headlines])

    @property
    def of_edits(self) -> NDArray:
        return np.repeat(self.numbers, self.train.subtask)

    def training_rows(self, fold: int) -> Rows:
        return self.train.take(np.flatnonzero(self.numbers != fold))

    def left_out(self, fold: int) -> Rows:
        return self.train.take(np.flatnonzero(self.numbers == fold))

    def report(self, grades: NDArray) -> tuple[dict[str, Any], bytes]:
        """A run's summary of them and its file, from an out-of-fold grade for each edit."""
        import pandas as pd

        own = np.flatnonzero(self.train.sources == 0)
        rows, numbers = self.train.take(own), self.numbers[own]
        grades = grades.reshape(-1, rows.subtask)[own]
        folds = (np.flatnonzero(numbers == fold) for fold in range(1, self.count + 1))
        each = pd.DataFrame([rows.take(i).evaluate(grades[i].ravel()) for i in folds]).dropna(
            axis=1
        )
        summary = {
            "count": self.count,
            "mean": each.mean().to_dict(),
            "spread": each.std().to_dict(),
        }
        table = {"id": np.repeat(rows.ids, rows.subtask), "fold": np.repeat(numbers, rows.subtask)}
        table |= {"meanGrade": rows.grades.ravel(), "pred": grades.ravel()}
        text = pd.DataFrame(table).to_csv(index=False, float_format="%.6f", lineterminator="\n")
        return summary | {"fingerprint": rows.fingerprint()}, text.encode()


def read_out_of_fold(content: bytes) -> tuple[NDArray, NDArray]:
    """The judges' grades, and the model's."""
    import pandas as pd

    frame = pd.read_csv(io.BytesIO(content), usecols=["meanGrade", "pred"])
    return frame["meanGrade"].to_numpy(), frame["pred"].to_numpy()
