"""Combining models' grades, with weights fitted on out-of-fold grades or on dev."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import DIFFERENT_READINGS, DataConfig
from humor_jax.data.folds import OUT_OF_FOLD_FILE, read_out_of_fold
from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.data.sources import Source
from humor_jax.data.splits import headline_numbers
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate
from humor_jax.inference.intervals import interval_on
from humor_jax.inference.scorer import clip
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import SELECTION
from humor_jax.runs.held_out import unseen_split
from humor_jax.runs.older_models import folds_are_held_out
from humor_jax.runs.readings import reading_for
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel, open_stored

_FOLDS = 10


def fit_weights(grades: NDArray, gold: NDArray, method: str) -> tuple[NDArray, float]:
    """Return a non-negative weight for each column of `grades`, and a bias."""
    if method == "average" or not len(gold):
        return np.full(grades.shape[1], 1 / grades.shape[1]), 0.0
    from scipy.optimize import nnls

    centre = grades.mean(axis=0)
    weights = nnls(grades - centre, gold - gold.mean())[0]
    return weights, float(gold.mean() - centre @ weights)


def combine(
    member_grades: Mapping[str, Sequence[NDArray]],
    dev: Sequence[Rows],
    method: str,
    unseen: tuple[NDArray, Sequence[NDArray]] | None = None,
) -> dict[str, Any]:
    """Fit an ensemble's weights, and return its summary.

    `member_grades` has each member's grades for each table of `dev`. `unseen` holds the training
    rows' gold grades and each member's out-of-fold grades, and the weights are fitted to those.
    Without it they are fitted to dev, and the dev figures are cross-validated to stay unbiased.
    """
    tables = [np.stack(g, axis=1).astype(float) for g in zip(*member_grades.values(), strict=True)]
    gold, fitted = dev[0].grades.ravel(), tables[0]
    if unseen:
        gold, fitted = unseen[0], np.stack(unseen[1], axis=1)
    gold, fitted = _comparable(gold, dev[0]), _comparable(fitted, dev[0])

    def on_dev(columns: NDArray) -> list[NDArray]:
        own = [grades[:, columns] for grades in tables]
        if not unseen:
            return _cross_validate(own, dev, method)
        weights, bias = fit_weights(fitted[:, columns], gold, method)
        return [clip(grades @ weights + bias, dev[0].scale) for grades in own]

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
        "interval": interval_on(dev[0], held_out[0]),
        "members": members,
    }


def _comparable(grades: NDArray, rows: Rows) -> NDArray:
    """For preferences, subtract each pair's mean, since only the gap within a pair is known."""
    if rows.target != "preference":
        return grades
    return grades - ((grades[::2] + grades[1::2]) / 2).repeat(2, axis=0)


def _cross_validate(tables: Sequence[NDArray], dev: Sequence[Rows], method: str) -> list[NDArray]:
    """Grade each row with weights fitted on the first table, leaving out the row's own fold.

    Rows that share a headline are in the same fold, in every table.
    """
    folds_of = [headline_numbers(rows).ravel() % _FOLDS for rows in dev]
    if dev[0].target == "preference":  # Both sides of a pair must be in one fold.
        folds_of[0] = folds_of[0][::2].repeat(2)
    folds = folds_of[0]
    gold, fitted = _comparable(dev[0].grades.ravel(), dev[0]), _comparable(tables[0], dev[0])
    fits = [fit_weights(fitted[folds != f], gold[folds != f], method) for f in range(_FOLDS)]
    weights, biases = (np.array(part) for part in zip(*fits, strict=True))
    return [
        clip((grades * weights[own]).sum(1) + biases[own], dev[0].scale)
        for grades, own in zip(tables, folds_of, strict=True)
    ]


def fit_ensemble(
    members: Mapping[str, Stored], source: Source, method: str, precision: str | None = None
) -> StoredEnsemble:
    """Grade dev with each member, and combine the members by `method`.

    Without a `precision`, each member grades in the precision that it was trained in, so that a
    frozen encoder's cached vectors can be reused.
    """
    chosen, grades = {name: _before_refit(member) for name, member in members.items()}, {}
    data = _shared_reading(members)
    dev, left_out, _ = unseen_split(list(chosen.values()), source.read_as(data), "dev")
    if data.target == "preference":
        dev = [rows for rows in dev if rows.subtask == 2]
    if not dev or dev[0].target != (data.target or "rating"):
        raise HumorJaxError(f"{source.name} has no dev {data.target or 'rating'}s to stack on.")
    for name, member in chosen.items():
        scorer = open_scorer(member, precision or member.summary["precision"])
        grades[name] = scorer.grade_rows(dev, DiskStore())
    summary = combine(grades, dev, method, _out_of_fold(list(chosen.values())))
    summary["dev_rows_left_out"] = left_out
    summary["reading"] = data.model_dump(mode="json", exclude_defaults=True)
    if any(member.summary.get("refit") for member in members.values()):
        summary["refit"] = {"dev_rows": len(dev[0])}
    return StoredEnsemble.of(summary, members.__getitem__)


def _shared_reading(members: Mapping[str, Stored]) -> DataConfig:
    """Return how the members read a file, and refuse members that disagree about it."""
    readings = {name: reading_for(member) for name, member in members.items()}
    targets = {own.predicts.casefold(): (name, own.predicts) for name, own in readings.items()}
    if len(targets) > 1:
        listed = "; ".join(f"{name} predicts {target}" for name, target in targets.values())
        raise HumorJaxError(f"An ensemble's members must predict the same thing, but {listed}.")
    reading, *others = set(readings.values())
    if others:
        raise HumorJaxError(DIFFERENT_READINGS + ".")
    return reading


def _before_refit(stored: Stored) -> Stored:
    """For a run that was refitted on dev, return the earlier model that has not seen dev.

    Any other model is returned as it is. That includes an export, which keeps no earlier model.
    """
    if isinstance(stored, StoredModel) and stored.summary.get("refit"):
        folder = locate(stored.folder) / SELECTION
        return open_stored(folder) if folder.exists() else stored
    return stored


def _out_of_fold(models: Sequence[Stored]) -> tuple[NDArray, list[NDArray]] | None:
    """Return the training rows' gold grades, and each model's out-of-fold grades for them.

    Return None unless every model is a run that was cross-validated on the same rows.
    """
    runs = [m for m in models if isinstance(m, StoredModel) and m.summary.get("folds")]
    paths = [locate(run.folder) / OUT_OF_FOLD_FILE for run in runs if folds_are_held_out(run)]
    same = len({run.summary["folds"]["fingerprint"] for run in runs}) == 1
    if len(paths) < len(models) or not same or not all(path.exists() for path in paths):
        return None
    gold, grades = zip(*(read_out_of_fold(path.read_bytes()) for path in paths), strict=True)
    return gold[0], list(grades)
