"""A cell's scores on dev or test, which it keeps so that they outlast its weights."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from etils import epath

from humor_jax.config.schema import Recipe, models_of
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate, read_json, write_json
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import SELECTION
from humor_jax.runs.held_out import unseen_rows
from humor_jax.runs.stored import Stored, StoredEnsemble, open_stored


def subtask_of(recipe: Recipe) -> int:
    """An ensemble is judged on pairs only if all its members are trained on them."""
    return min(model.data.subtask for model in models_of(recipe))


def rows_for(recipe: Recipe, source: Source, split: str) -> Rows:
    """The split's rows for the recipe's subtask, or the only ones that the data has."""
    tables = evaluation_rows(source, split)
    return next((rows for rows in tables if rows.subtask == subtask_of(recipe)), tables[0])


def score(run: epath.Path, rows: Rows, split: str) -> None:
    """Write SPLIT.json in the run, unless it is there for these rows. It is as `evaluate` gives."""
    path, facts = run / f"{split}.json", {"fingerprint": rows.fingerprint(), "precision": "float32"}
    wanted = {"metrics", "left_out", *(("rows", "grades") if split == "dev" else ())}
    with suppress(HumorJaxError, AttributeError):  # Not scored yet, or damaged.
        if facts.items() <= (found := read_json(path)).items() and wanted <= found.keys():
            return
    stored = _without_dev(open_stored(run)) if split == "dev" else open_stored(run)
    unseen = unseen_rows(stored, [rows])
    (grades,) = open_scorer(stored, "float32").grade_rows(unseen.tables, DiskStore())
    scores: dict[str, Any] = {
        "metrics": unseen.tables[0].evaluate(grades),
        "left_out": unseen.left_out,
        "rows": unseen.indices[0].tolist(),
        "grades": grades.reshape(-1, rows.subtask).tolist(),
    }
    write_json(path, {"format": 1, **facts, **{key: scores[key] for key in sorted(wanted)}})


def on_common_dev(runs: Sequence[epath.Path], rows: Rows) -> list[Metrics]:
    """Each run's metrics on those of the dev `rows` that none of them trained on."""
    scores = [read_json(run / "dev.json") for run in runs]
    common = reduce(np.intersect1d, (own["rows"] for own in scores))
    if not len(common):
        raise HumorJaxError(f"each row of {rows.name} is a training row of one of its cells.")
    shared = rows.take(common)
    return [
        shared.evaluate(np.array(own["grades"])[np.isin(own["rows"], common)].ravel())
        for own in scores
    ]


def _without_dev(stored: Stored) -> Stored:
    """The model as it was before any refit on dev."""
    if isinstance(stored, StoredEnsemble):
        return replace(stored, members={n: _without_dev(m) for n, m in stored.members.items()})
    return open_stored(locate(stored.folder) / SELECTION) if stored.config.data.refit else stored
