"""Scoring a cell on dev or test. The scores are stored in its folder, and outlast its weights."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from etils import epath

from humor_jax.config.schema import Recipe, models_of
from humor_jax.data.rows import Rows
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate, read_json, write_json
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import SELECTION, RunFolder
from humor_jax.runs.held_out import unseen_rows
from humor_jax.runs.stored import Stored, StoredEnsemble, open_stored
from humor_jax.sweeps.sources import Sources

# The content of dev.json or test.json: `metrics`, and the counts `left_out` and `too_long`. For
# dev it also has the indices of the `rows` that were scored, and their `grades`.
Scores = dict[str, Any]


def subtask_of(recipe: Recipe) -> int:
    """The subtask that a recipe is judged on. It is 2 only if all its models train on pairs."""
    return min(model.data.subtask for model in models_of(recipe))


def rows_for(run: epath.Path, judged_as: Recipe, sources: Sources, split: str) -> Rows:
    """Return the rows to score a run on, read with the columns that the run was trained on.

    The recipe `judged_as` chooses the data source and the subtask. If the source has no rows for
    that subtask, those of the other subtask are returned.
    """
    source = sources.for_recipe(judged_as).read_as(models_of(RunFolder(run).config)[0].data)
    tables = evaluation_rows(source, split)
    return next((rows for rows in tables if rows.subtask == subtask_of(judged_as)), tables[0])


def score(run: epath.Path, rows: Rows, split: str) -> Scores:
    """The run's scores as `evaluate` gives them, taken from SPLIT.json if that is up to date.

    Rows that the run trained on are left out, as are rows that are too long for its encoder.
    """
    path, facts = run / f"{split}.json", {"fingerprint": rows.fingerprint(), "precision": "float32"}
    wanted = {"metrics", "left_out", *(("rows", "grades") if split == "dev" else ())}
    with suppress(HumorJaxError, AttributeError):  # The file is missing or damaged.
        if facts.items() <= (found := read_json(path)).items() and wanted <= found.keys():
            return found

    stored = _before_refitting(open_stored(run)) if split == "dev" else open_stored(run)
    unseen = unseen_rows(stored, [rows])
    (grades,) = open_scorer(stored, "float32").grade_rows(unseen.tables, DiskStore())
    scores: Scores = {"format": 1, **facts, "metrics": unseen.tables[0].evaluate(grades)}
    scores["left_out"] = unseen.left_out
    scores["too_long"] = len(unseen.tables[0].left_out.get("too_long", ()))
    if split == "dev":
        scores["rows"] = unseen.indices[0].tolist()
        scores["grades"] = grades.reshape(-1, rows.subtask).tolist()
    write_json(path, scores)
    return scores


def _before_refitting(stored: Stored) -> Stored:
    """The model as it was before `data.refit` trained it on dev."""
    if isinstance(stored, StoredEnsemble):
        members = {name: _before_refitting(member) for name, member in stored.members.items()}
        return replace(stored, members=members)
    return open_stored(locate(stored.folder) / SELECTION) if stored.config.data.refit else stored
