"""Which rows a stored model has not seen, and its grades for them."""

from collections.abc import Sequence

from numpy.typing import NDArray

from humor_jax.data.folds import OUT_OF_FOLD_FILE, read_out_of_fold
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate
from humor_jax.runs.stored import Stored, StoredModel, open_stored

SELECTION = "selection"  # In a refitted run, the run that was trained without dev.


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
