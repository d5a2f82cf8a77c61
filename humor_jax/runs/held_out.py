"""Which rows a stored model has not seen, and its grades for them."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from humor_jax.data.folds import OUT_OF_FOLD_FILE, read_out_of_fold
from humor_jax.data.rows import Rows
from humor_jax.data.seen import SEEN_FILE, Seen
from humor_jax.data.sources import Source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate
from humor_jax.runs.stored import Stored, StoredModel, open_stored

SELECTION = "selection"  # In a refitted run, the run that was trained without dev.

log = logging.getLogger(__name__)


class Unseen(NamedTuple):
    tables: list[Rows]  # Without the seen rows, and without any table that has no others.
    left_out: int  # How many rows were seen, in all the tables.
    indices: list[NDArray]  # For each of `tables`, its rows' places in the table that was given.


def unseen_rows(models: Stored | Sequence[Stored], tables: Sequence[Rows]) -> Unseen:
    """The rows that none of the models trained on. It is an error if there are none."""
    return _without(seen_by(models), tables)


def unseen_split(models: Stored | Sequence[Stored], source: Source, split: str) -> Unseen:
    """`unseen_rows` of a source's dev or test split, with a table for each subtask."""
    return _without(seen_by(models), evaluation_rows(source, split))


def seen_by(models: Stored | Sequence[Stored]) -> Seen:
    seen = Seen()
    for stored in models if isinstance(models, Sequence) else [models]:
        for model in stored.models:
            seen |= Seen.from_bytes(model.attached.get(SEEN_FILE, b""))
    return seen


def attached_files(stored: Stored) -> dict[str, bytes]:
    """The files about its training rows that a copy of a model has to carry."""
    return stored.attached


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


def require_held_out(stored: Stored, tables: Sequence[Rows]) -> None:
    refits = [model.summary["refit"] for model in stored.models if model.summary.get("refit")]
    for rows in tables:
        if any(rows.fingerprint() in refit["dev_fingerprints"] for refit in refits):
            raise HumorJaxError(
                f"This model was refitted on the rows of {rows.name} (data.refit), so they cannot "
                "measure it. Use other rows, such as --split test. Its summary has the dev "
                "figures from before the refit."
            )


def before_refit(stored: Stored) -> Stored:
    """The model itself, unless it is a run that was refitted. An export has only the one model."""
    if isinstance(stored, StoredModel) and stored.summary.get("refit"):
        folder = locate(stored.folder) / SELECTION
        return open_stored(folder) if folder.exists() else stored
    return stored


def out_of_fold(models: Sequence[Stored]) -> tuple[NDArray, list[NDArray]] | None:
    """The judges' grades and each model's, if all are runs cross-validated on the same rows."""
    runs = [m for m in models if isinstance(m, StoredModel) and m.summary.get("folds")]
    paths = [locate(run.folder) / OUT_OF_FOLD_FILE for run in runs]
    same = len({run.summary["folds"]["fingerprint"] for run in runs}) == 1
    if len(runs) < len(models) or not same or not all(path.exists() for path in paths):
        return None
    gold, grades = zip(*(read_out_of_fold(path.read_bytes()) for path in paths), strict=True)
    return gold[0], list(grades)
