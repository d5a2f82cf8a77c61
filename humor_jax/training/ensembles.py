"""Combining models' grades, with weights fitted on dev."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.data.splits import headline_folds
from humor_jax.inference.intervals import fit_interval
from humor_jax.inference.pipeline import HIGHEST, LOWEST
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.stored import Stored, StoredEnsemble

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
    """The summary of an ensemble, from each member's grades for each table of `dev`."""
    tables = [np.stack(g, axis=1).astype(float) for g in zip(*member_grades.values(), strict=True)]
    weights, bias = fit_weights(tables[0], dev[0].grades.ravel(), method)
    members = {name: {"alone": evaluate_tables(dev, g)} for name, g in member_grades.items()}
    for column, member in enumerate(members.values() if len(members) > 1 else []):
        others = [np.delete(grades, column, axis=1) for grades in tables]
        member["without"] = evaluate_tables(dev, _cross_validate(others, dev, method))
    held_out = _cross_validate(tables, dev, method)
    return {
        "method": method,
        "weights": dict(zip(member_grades, weights.tolist(), strict=True)),
        "bias": bias,
        "dev": evaluate_tables(dev, held_out),
        "interval": fit_interval(held_out[0], dev[0].grades.ravel()),
        "members": members,
    }


def _cross_validate(tables: Sequence[NDArray], dev: Sequence[Rows], method: str) -> list[NDArray]:
    """Grade every row with weights that were fitted to the first table without its headline."""
    gold, first = dev[0].grades.ravel(), dev[0]
    folds = np.repeat(headline_folds(first, _FOLDS), first.subtask)
    fold_of = {edit.headline: fold for edit, fold in zip(first.edits, folds, strict=True)}
    fits = [fit_weights(tables[0][folds != f], gold[folds != f], method) for f in range(_FOLDS)]
    weights, biases = (np.array(part) for part in zip(*fits, strict=True))
    held_out = []
    for rows, grades in zip(dev, tables, strict=True):
        own = [fold_of.get(edit.headline, 0) for edit in rows.edits]
        held_out.append(np.clip((grades * weights[own]).sum(1) + biases[own], LOWEST, HIGHEST))
    return held_out


def fit_ensemble(
    members: Mapping[str, Stored], dev: Sequence[Rows], method: str, precision: str | None = None
) -> StoredEnsemble:
    """Without a `precision`, each member is scored in that of its training, which is cached."""
    grades = {
        name: open_scorer(member, precision or member.summary["precision"]).grade_rows(
            dev, DiskStore()
        )
        for name, member in members.items()
    }
    return StoredEnsemble.of(combine(grades, dev, method), members.__getitem__)
