"""Combining models' grades, with weights fitted on out-of-fold grades or on dev."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.data.splits import headline_folds
from humor_jax.inference.intervals import fit_interval
from humor_jax.inference.pipeline import clip
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import before_refit, out_of_fold, require_held_out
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
    member_grades: Mapping[str, Sequence[NDArray]],
    dev: Sequence[Rows],
    method: str,
    unseen: tuple[NDArray, Sequence[NDArray]] | None = None,
) -> dict[str, Any]:
    """The summary of an ensemble, from each member's grades for each table of `dev`.

    `unseen` are the training rows' gold grades and the members' out-of-fold ones, if they have any.
    """
    tables = [np.stack(g, axis=1).astype(float) for g in zip(*member_grades.values(), strict=True)]
    gold, fitted = dev[0].grades.ravel(), tables[0]
    if unseen:
        gold, fitted = unseen[0], np.stack(unseen[1], axis=1)

    def on_dev(columns: NDArray) -> list[NDArray]:
        own = [grades[:, columns] for grades in tables]
        if not unseen:
            return _cross_validate(own, dev, method)
        weights, bias = fit_weights(fitted[:, columns], gold, method)
        return [clip(grades @ weights + bias) for grades in own]

    everyone = np.arange(len(member_grades))
    members = {name: {"alone": evaluate_tables(dev, g)} for name, g in member_grades.items()}
    for column, member in enumerate(members.values() if len(members) > 1 else []):
        member["without"] = evaluate_tables(dev, on_dev(np.delete(everyone, column)))
    held_out, (weights, bias) = on_dev(everyone), fit_weights(fitted, gold, method)
    return {
        "method": method,
        "fitted_on": "folds" if unseen else "dev",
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
        held_out.append(clip((grades * weights[own]).sum(1) + biases[own]))
    return held_out


def fit_ensemble(
    members: Mapping[str, Stored], dev: Sequence[Rows], method: str, precision: str | None = None
) -> StoredEnsemble:
    """Without a `precision`, each member is scored in that of its training, which is cached."""
    chosen, grades = {name: before_refit(member) for name, member in members.items()}, {}
    for name, member in chosen.items():
        require_held_out(member, dev)
        scorer = open_scorer(member, precision or member.summary["precision"])
        grades[name] = scorer.grade_rows(dev, DiskStore())
    summary = combine(grades, dev, method, out_of_fold(list(chosen.values())))
    if any(member.summary.get("refit") for member in members.values()):
        summary["refit"] = {"dev_fingerprints": [rows.fingerprint() for rows in dev]}
    return StoredEnsemble.of(summary, members.__getitem__)
