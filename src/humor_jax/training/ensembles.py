"""Combining models' grades, with weights fitted on dev."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from humor_jax.data.rows import Rows
from humor_jax.data.splits import headline_folds
from humor_jax.scoring.graders import open_grader
from humor_jax.scoring.predictor import HIGHEST, LOWEST
from humor_jax.storage.feature_cache import DiskStore
from humor_jax.storage.stored import Stored, StoredEnsemble

_FOLDS = 10


def fit_weights(grades: NDArray, gold: NDArray, method: str) -> tuple[NDArray, float]:
    """A non-negative weight for each column of `grades`, and a bias."""
    if method == "average" or not len(gold):
        return np.full(grades.shape[1], 1 / grades.shape[1]), 0.0
    centre = grades.mean(axis=0)
    weights = nnls(grades - centre, gold - gold.mean())[0]
    return weights, float(gold.mean() - centre @ weights)


def combine(
    member_grades: Mapping[str, Sequence[NDArray]], dev: Sequence[Rows], method: str
) -> dict[str, Any]:
    """The summary of an ensemble, from each member's grades for each table of `dev`.

    Weights are fitted to the first table. In the metrics, every row is graded with weights that
    were fitted without its headline.
    """
    tables = [np.stack(g, axis=1).astype(float) for g in zip(*member_grades.values(), strict=True)]
    gold, first = dev[0].grades.ravel(), dev[0]
    folds = np.repeat(headline_folds(first, _FOLDS), first.subtask)
    fold_of = {edit.headline: fold for edit, fold in zip(first.edits, folds, strict=True)}
    fits = [fit_weights(tables[0][folds != f], gold[folds != f], method) for f in range(_FOLDS)]
    fold_weights, fold_biases = (np.array(part) for part in zip(*fits, strict=True))
    metrics: dict[str, Any] = {}
    for rows, grades in zip(dev, tables, strict=True):
        own = [fold_of.get(edit.headline, 0) for edit in rows.edits]
        held_out = np.clip((grades * fold_weights[own]).sum(1) + fold_biases[own], LOWEST, HIGHEST)
        metrics |= {k: v for k, v in rows.evaluate(held_out).items() if k not in metrics}
    weights, bias = fit_weights(tables[0], gold, method)
    alone = {name: first.evaluate(grades[0])["rmse"] for name, grades in member_grades.items()}
    return {
        "method": method,
        "weights": dict(zip(member_grades, weights.tolist(), strict=True)),
        "bias": bias,
        "dev": metrics,
        "member_dev_rmse": alone,
    }


def fit_ensemble(
    members: Mapping[str, Stored], dev: Sequence[Rows], method: str, precision: str | None = None
) -> StoredEnsemble:
    """Without a `precision`, each member is scored in that of its training, which is cached."""
    grades = {
        name: open_grader(member, precision or member.summary["precision"]).grade_rows(
            dev, DiskStore()
        )
        for name, member in members.items()
    }
    summary = combine(grades, dev, method)
    weights = {name: weight for name, weight in summary["weights"].items() if weight > 0}
    return StoredEnsemble({n: members[n] for n in weights}, weights, summary["bias"], summary)
