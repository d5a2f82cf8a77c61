"""Which rows a stored model has not seen. Every figure about a stored model is checked here."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, SEEN_FILE, Seen
from humor_jax.data.sources import Source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.runs import migrations
from humor_jax.runs.stored import Stored, StoredModel, open_stored

log = logging.getLogger(__name__)

Models = Stored | Sequence[Stored]


class Unseen(NamedTuple):
    tables: list[Rows]  # Without the seen rows, and without any table that has no others.
    left_out: int  # How many rows were seen, in all the tables.
    indices: list[NDArray]  # For each of `tables`, its rows' places in the table that was given.


def unseen_rows(models: Models, tables: Sequence[Rows]) -> Unseen:
    """The rows that none of the models trained on. It is an error if there are none."""
    return _without(seen_by(models, tables=tables), tables)


def unseen_split(models: Models, source: Source, split: str) -> Unseen:
    """`unseen_rows` of a source's dev or test split, with a table for each subtask."""
    tables = evaluation_rows(source, split)
    seen = seen_by(models, source, tables)

    def is_clean(candidates: Sequence[Rows]) -> bool:
        return any(not seen.holds(rows).any() for rows in candidates)

    if split == "dev" and not is_clean(tables):
        tables = next(filter(is_clean, migrations.older_dev(_each(models), source)), tables)
    return _without(seen, tables)


def seen_by(models: Models, source: Source | None = None, tables: Sequence[Rows] = ()) -> Seen:
    """`source` and `tables` help to identify the rows of a model that has no digests."""
    seen = NOTHING
    for model in _each(models):
        if SEEN_FILE in model.attached:
            seen |= Seen.from_bytes(model.attached[SEEN_FILE])
        else:
            seen |= migrations.recover_seen(model, source, open_stored)
        seen |= migrations.refitted_tables(model, tables)
    return seen


def attached_files(stored: Stored) -> dict[str, bytes]:
    """The files about its training rows that a copy of a model has to carry."""
    if isinstance(stored, StoredModel) and (seen := seen_by(stored)):
        return stored.attached | {SEEN_FILE: seen.to_bytes()}
    return stored.attached


def _each(models: Models) -> list[StoredModel]:
    """An ensemble has seen what its members have."""
    listed = models if isinstance(models, Sequence) else [models]
    return [model for stored in listed for model in stored.models]


def _without(seen: Seen, tables: Sequence[Rows]) -> Unseen:
    kept = [(rows, seen.unseen(rows)) for rows in tables]
    emptied = " and ".join(rows.name for rows, indices in kept if not len(indices))
    kept = [(rows, indices) for rows, indices in kept if len(indices)]
    if not kept:
        raise HumorJaxError(
            f"The model was trained or refitted on every row of {emptied}, so they cannot "
            "measure it. Use other rows, such as --split test; --split train gives a training "
            "figure."
        )
    if emptied:
        log.warning("%s: left out every row, because they are training rows.", emptied)
    unseen = [rows if len(indices) == len(rows) else rows.take(indices) for rows, indices in kept]
    left_out = sum(map(len, tables)) - sum(map(len, unseen))
    return Unseen(unseen, left_out, [indices for _, indices in kept])
