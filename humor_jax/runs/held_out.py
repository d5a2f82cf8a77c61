"""Choosing the rows that a stored model may be measured on: those that it has not trained on."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.views import too_long
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, SEEN_FILE, Seen
from humor_jax.data.sources import Source
from humor_jax.data.splits import evaluation_rows, lone_file
from humor_jax.errors import HumorJaxError
from humor_jax.runs import migrations, older_models
from humor_jax.runs.stored import Stored, StoredModel

log = logging.getLogger(__name__)

Models = Stored | Sequence[Stored]


class Unseen(NamedTuple):
    tables: list[Rows]  # The rows that remain. A table that has none left is dropped.
    left_out: int  # How many rows of all the tables were left out because they had been seen.
    indices: list[NDArray]  # For each of `tables`, the places of its rows in the given table.


def unseen_rows(models: Models, tables: Sequence[Rows]) -> Unseen:
    """The rows that none of the models trained on. It is an error if there are none.

    Rows that are too long for a model's encoder are left out too, as they are in training.
    """
    return _without(_each(models), seen_by(models, tables=tables), tables)


def unseen_split(models: Models, source: Source, split: str) -> Unseen:
    """The rows of a source's dev or test split that none of the models trained on."""
    tables, seen = _tables_and_seen(_each(models), source, split)
    return _without(_each(models), seen, tables)


def split_tables(models: Models, source: Source, split: str) -> list[Rows]:
    """A source's dev or test rows, as a table for each subtask, including any that were seen.

    A source that is one file is used whole, unless it is the file that the models trained on. Then
    dev is the part that training held out.
    """
    return _tables_and_seen(_each(models), source, split)[0]


def is_training_data(models: Models, source: Source) -> bool:
    """Whether the source's train split holds the rows that one of the models trained on."""
    tables = [rows for subtask in (1, 2) if (rows := source.read(subtask, "train"))]
    return _trained_on(_each(models), seen_by(models, source), tables)


def seen_by(models: Models, source: Source | None = None, tables: Sequence[Rows] = ()) -> Seen:
    """The digests of the models' training rows.

    A model of format 1 or 2 stored none, so its rows are looked for in `source` and `tables`.
    """
    seen = NOTHING
    for model in _each(models):
        if SEEN_FILE in model.attached:
            seen |= Seen.from_bytes(model.attached[SEEN_FILE])
        else:
            seen |= older_models.recover_seen(model, source)
        seen |= older_models.refitted_tables(model, tables)
    return seen


def attached_files(stored: Stored) -> dict[str, bytes]:
    """The files about a model's training rows that an export of it has to carry."""
    if isinstance(stored, StoredModel) and (seen := seen_by(stored) | _reposts_of([stored])):
        return stored.attached | {SEEN_FILE: seen.to_bytes()}
    return stored.attached


def _each(models: Models) -> list[StoredModel]:
    """The single models, with each ensemble replaced by its members."""
    listed = models if isinstance(models, Sequence) else [models]
    return [model for stored in listed for model in stored.models]


def _tables_and_seen(
    models: Sequence[StoredModel], source: Source, split: str
) -> tuple[list[Rows], Seen]:
    whole = lone_file(source) if models else []
    tables = whole or evaluation_rows(source, split)
    seen = seen_by(models, source, tables)
    if whole and not _trained_on(models, seen, whole):
        return whole, seen

    def share_seen(tables: Sequence[Rows]) -> float:
        return min(seen.holds(rows).mean() for rows in tables)

    tables = evaluation_rows(source, split) if whole else tables
    if split == "dev" and share_seen(tables):  # An earlier format may have held out other rows.
        older = migrations.older_dev(map(older_models.format_of, models), source)
        tables = min([tables, *older], key=share_seen)
    return tables, seen


def _trained_on(models: Sequence[StoredModel], seen: Seen, tables: Sequence[Rows]) -> bool:
    """Whether one of the tables is a model's training file.

    It is taken to be if it has at least as many seen rows as the model took from that file. A new
    file that merely shares a few rows with the training file has fewer.
    """

    def taken(model: StoredModel) -> int:
        data, refit = model.summary.get("data", {}), model.summary.get("refit") or {}
        others = data.get("funlines_rows", 0) + refit.get("dev_rows", 0)
        return max(1, data.get("train_rows", 0) - others)

    found = max((seen.holds(rows).sum() for rows in tables), default=0)
    return any(found >= taken(model) for model in models)


def _reposts_of(models: Sequence[StoredModel]) -> Seen:
    """Make current digests of the rows in the training-edits.json of each model of format 3.

    That format's own digests miss a copy of a row that differs in other punctuation or in emoji.
    """
    older = (model for model in models if older_models.format_of(model) == 3)
    return Seen.of(edit for model in older for edit in older_models.kept_edits(model))


def _without(models: Sequence[StoredModel], seen: Seen, tables: Sequence[Rows]) -> Unseen:
    seen |= _reposts_of(models)
    kept, kept_indices, emptied, left_out = [], [], [], 0
    for rows in tables:
        indices = seen.unseen(rows)
        if not rows.whole_texts and any(model.data.whole_texts for model in models):
            indices = np.intersect1d(indices, seen.unseen(rows.as_whole_texts()))
        left_out += len(rows) - len(indices)
        if not len(indices):
            emptied.append(rows.name)
            continue
        unseen = rows if len(indices) == len(rows) else rows.take(indices)
        is_too_long = _is_too_long(models, unseen)
        kept.append(unseen.without_too_long(is_too_long))
        kept_indices.append(indices[~is_too_long])
    if not kept:
        raise HumorJaxError(
            f"The model was trained or refitted on every row of {' and '.join(emptied)}, so they "
            "cannot measure it. Use other rows, such as --split test; --split train gives a "
            "training figure."
        )
    if emptied:
        names = " and ".join(emptied)
        log.warning("%s: left out every row, because they are training rows.", names)
    return Unseen(kept, left_out, kept_indices)


def _is_too_long(models: Sequence[StoredModel], rows: Rows) -> NDArray:
    """For each row, whether it is too long for any of the models. ONNX exports are not checked."""
    found = np.zeros(len(rows), bool)
    for model in (model for model in models if not model.is_onnx):
        own, config = rows.as_whole_texts() if model.data.whole_texts else rows, model.config
        tokenizer = model.pretrained.tokenizer
        found |= own.holds(too_long(own.edits, config.views, tokenizer, config.data.max_tokens))
    return found
