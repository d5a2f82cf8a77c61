"""Gathering the predictions of models and of files, for the rows that a report judges."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.analysis.findings import Predictions
from humor_jax.data.rows import Rows
from humor_jax.data.submissions import read_answers
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import Unseen
from humor_jax.runs.provenance import data_used, encoder_used
from humor_jax.runs.stored import Stored, StoredModel


def of_file(path: str, whole: Sequence[Rows], unseen: Unseen) -> Predictions:
    """Read a file of predictions for the `whole` split, and keep those for the `unseen` rows."""
    kept = {rows.subtask: own for rows, own in zip(unseen.tables, unseen.indices, strict=True)}
    answers = {
        rows.subtask: own[None, kept[rows.subtask]]
        for rows, own in read_answers(path, whole)
        if rows.subtask in kept
    }
    return Predictions(answers, answers.get(1), ["A file of predictions."])


def of_models(seeds: Iterable[Stored], tables: Sequence[Rows], precision: str) -> Predictions:
    """Grade the tables with each seed of one system, holding only one in memory at a time."""
    grades, notes, interval = list[list[NDArray]](), list[str](), None
    for stored in seeds:
        if not grades:
            notes, interval = _notes(stored), stored.summary.get("interval")
        grades.append(open_scorer(stored, precision).grade_rows(tables, DiskStore()))
    if len(grades) > 1:
        notes += [
            f"It has {len(grades)} seeds. Its agreement, and all that is in this section, are "
            "those of the first seed."
        ]
    answers = {
        rows.subtask: np.stack([rows.answers(seed[place]) for seed in grades])
        for place, rows in enumerate(tables)
    }
    return Predictions(answers, np.stack([seed[0] for seed in grades]), notes, interval)


def without_weights(stored: Stored) -> Stored:
    """Drop a model's weights, but keep the record of its target and its training rows.

    A report needs that record for all its models at once, and a whole sweep's weights would not fit
    in memory.
    """
    if isinstance(stored, StoredModel):
        return replace(stored, params={})
    members: dict[str, Any] = {name: without_weights(own) for name, own in stored.members.items()}
    return replace(stored, members=members)


def _notes(stored: Stored) -> list[str]:
    if isinstance(stored, StoredModel):
        origins = f"Encoder: {encoder_used(stored)}. Data: {data_used(stored)}"
        return [note for note in (stored.config.description, origins) if note]
    weights = ", ".join(f"{name} ({weight:.2f})" for name, weight in stored.weights.items())
    members = (f"{name}: {note}" for name, own in stored.members.items() for note in _notes(own))
    return [f"An ensemble of {weights}.", *members]
