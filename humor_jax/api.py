"""The object that `humor_jax.load` returns."""

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from humor_jax import runtime
from humor_jax.config.recipes import load_recipe
from humor_jax.data.headlines import parse_edits
from humor_jax.data.rows import parse_rows
from humor_jax.data.tables import from_frame
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.inference.scorers import Scorer, open_scorer
from humor_jax.runs.stored import open_stored

if TYPE_CHECKING:
    import pandas as pd


class Model:
    """Grades edited headlines. Get one from `humor_jax.load` or `humor_jax.train`."""

    def __init__(self, scorer: Scorer, summary: dict[str, Any]) -> None:
        self._scorer, self._summary = scorer, summary

    @property
    def summary(self) -> dict[str, Any]:
        """How the model was trained and what it scored on dev, as in `summary.json`."""
        return copy.deepcopy(self._summary)

    def score(self, headlines: str | Iterable[str], edits: str | Iterable[str]) -> NDArray:
        """A grade from 0 to 3 for each edit. One headline may stand for them all."""
        edits = [edits] if isinstance(edits, str) else list(edits)
        headlines = [headlines] * len(edits) if isinstance(headlines, str) else list(headlines)
        return self._scorer.grades(parse_edits(headlines, edits))

    def rank(self, headline: str, edits: Iterable[str]) -> list[tuple[str, float]]:
        """Each edit with its grade, funniest first."""
        edits = [edits] if isinstance(edits, str) else list(edits)
        grades = self.score(headline, edits)
        return [(edits[i], float(grades[i])) for i in np.argsort(-grades, kind="stable")]

    def predict(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """`id` and `pred` for a frame of either subtask, with the frame's own index."""
        import pandas as pd

        table = from_frame(frame, "The frame")
        rows = parse_rows(table, graded=False)
        if len(rows) != len(frame):
            raise HumorJaxError("The frame has blank rows. Drop them first.")
        has_ids = "id" in table.columns
        ids = frame.iloc[:, table.columns.index("id")].array if has_ids else range(1, len(rows) + 1)
        answers = rows.answers(self._scorer.grades(rows.edits))
        return pd.DataFrame({"id": ids, "pred": answers}, index=frame.index)


def load(model: PathLike, *, precision: Literal["float32", "bfloat16"] = "float32") -> Model:
    """Open a run, an export or an ensemble, from a folder or by its Hugging Face hub id."""
    if precision not in ("float32", "bfloat16"):
        raise HumorJaxError(f"precision is {precision!r}, not float32 or bfloat16.")
    runtime.prepare()
    stored = open_stored(model)
    return Model(open_scorer(stored, precision), stored.summary)


def train(
    recipe: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Model:
    """Train a packaged recipe or a YAML file into `out`, and return the model.

    The same call again resumes an unfinished run. `out` defaults to `runs/RECIPE`.
    """
    from humor_jax.training.recipe import default_out, train_recipe

    out = out or default_out(recipe)
    train_recipe(load_recipe(recipe, overrides), data, out)
    return load(out)
