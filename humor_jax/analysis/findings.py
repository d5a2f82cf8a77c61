"""What a report says, as plain values. Written out as they are, they are its JSON form."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.analysis.published import SYSTEMS
from humor_jax.analysis.slices import slices
from humor_jax.analysis.statistics import RESAMPLES, Interval, bootstrap, correlations
from humor_jax.data.metrics import rmse
from humor_jax.data.rows import Rows
from humor_jax.data.submissions import read_answers
from humor_jax.inference.intervals import bounds
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.provenance import data_used, encoder_used
from humor_jax.runs.stored import Stored, StoredModel

BASELINE = "(baseline)"  # No model's name has brackets.
_WORST = 5


class Entry(NamedTuple):
    """A model, or someone's predictions."""

    answers: dict[int, NDArray]  # By subtask.
    grades: NDArray | None  # For the edits of the first table, where they are known.
    stored: Stored | None = None

    @classmethod
    def of_model(cls, stored: Stored, tables: Sequence[Rows], precision: str) -> Self:
        grades = open_scorer(stored, precision).grade_rows(tables, DiskStore())
        pairs = zip(tables, grades, strict=True)
        return cls({rows.subtask: rows.answers(own) for rows, own in pairs}, grades[0], stored)

    @classmethod
    def of_file(cls, path: str, tables: Sequence[Rows]) -> Self:
        answers = {rows.subtask: own for rows, own in read_answers(path, tables)}
        return cls(answers, answers.get(1))


def findings(
    entries: Mapping[str, Entry],
    tables: Sequence[Rows],
    train: Sequence[Rows],
    split: str,
    data_kind: str,
) -> dict[str, Any]:
    """`train` has the training rows of each subtask that the data has them for."""
    first, gold = tables[0], tables[0].grades.ravel()
    graded = {name: entry.grades for name, entry in entries.items() if entry.grades is not None}
    published = SYSTEMS if data_kind == "humicroedit" else {}
    return {
        "format": 1,
        "split": split,
        "data": data_kind,
        "resamples": RESAMPLES,
        "subtasks": [_subtask(rows, entries, train) for rows in tables],
        "published_on_test": {
            name: {"rmse": error, "accuracy": accuracy}
            for name, (error, accuracy) in published.items()
        },
        "agreement": {"raters": ["judges", *graded], "matrix": correlations({"": gold, **graded})},
        "slices": [
            {"by": by, "slice": name, "edits": int(chosen.sum())}
            | {"rmse": {model: rmse(gold[chosen], own[chosen]) for model, own in graded.items()}}
            for by, parts in slices(first, train[0] if train else None).items()
            for name, chosen in parts.items()
        ],
        "models": {name: _entry(entry, first) for name, entry in entries.items()},
    }


def _subtask(rows: Rows, entries: Mapping[str, Entry], train: Sequence[Rows]) -> dict[str, Any]:
    task = rows.subtask
    answers = {
        name: entry.answers[task] for name, entry in entries.items() if task in entry.answers
    }
    for seen in (seen for seen in train if seen.subtask == task):
        commoner = 1 + np.bincount(seen.labels, minlength=3)[1:].argmax()
        answers[BASELINE] = np.full(len(rows), seen.grades.mean() if task == 1 else commoner)
    resampled = {name: bootstrap(rows, own) for name, own in answers.items()}
    primary = "rmse" if task == 1 else "accuracy"
    # Each pair is listed with the better model first.
    ranked = sorted(answers, key=lambda name: resampled[name].values[primary], reverse=task == 2)
    return {
        "subtask": task,
        "rows": len(rows),
        "metrics": {
            name: {metric: _plain(own.interval(metric)) for metric in own.values}
            for name, own in resampled.items()
        },
        "comparisons": [
            {"ahead": a, "behind": b, primary: _plain(found.difference), "p": float(found.p)}
            for a, b in combinations(ranked, 2)
            if (found := resampled[a].compare(resampled[b], primary))
        ],
    }


def _entry(entry: Entry, rows: Rows) -> dict[str, Any]:
    notes = _notes(entry.stored) if entry.stored else ["A file of predictions."]
    if (grades := entry.grades) is None:
        return {"notes": notes, "calibration": [], "worst": []}
    gold, interval = rows.grades.ravel(), entry.stored and entry.stored.summary.get("interval")
    low, high = bounds(interval, grades) if interval else (grades, grades)
    covered, order = (low <= gold) & (gold <= high), np.argsort(gold - grades, kind="stable")
    fifths = np.digitize(grades, np.quantile(grades, [0.2, 0.4, 0.6, 0.8]))
    worst = [i for i in order[:_WORST] if grades[i] > gold[i]]
    worst += [i for i in order[::-1][:_WORST] if grades[i] < gold[i]]
    return {
        "notes": notes,
        "calibration": [
            {
                "edits": int(chosen.sum()),
                "predicted": float(grades[chosen].mean()),
                "judges": float(gold[chosen].mean()),
                "spread": float((gold - grades)[chosen].std()),
                "coverage": float(covered[chosen].mean()) if interval else None,
            }
            for chosen in (fifths == fifth for fifth in np.unique(fifths))
        ],
        "worst": [
            {"id": rows.ids[i // rows.subtask], "original": rows.edits[i].marked}
            | {"edit": rows.edits[i].replacement}
            | {"judges": float(gold[i]), "predicted": float(grades[i])}
            for i in worst
        ],
    }


def _notes(stored: Stored) -> list[str]:
    if isinstance(stored, StoredModel):
        origins = f"Encoder: {encoder_used(stored)}. Data: {data_used(stored)}"
        return [note for note in (stored.config.description, origins) if note]
    weights = ", ".join(f"{name} ({weight:.2f})" for name, weight in stored.weights.items())
    members = (f"{name}: {note}" for name, own in stored.members.items() for note in _notes(own))
    return [f"An ensemble of {weights}.", *members]


def _plain(interval: Interval | None) -> dict[str, float] | None:
    return interval and {key: float(value) for key, value in interval._asdict().items()}
