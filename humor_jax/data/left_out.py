"""Which graded rows are left out of training and evaluation, and the averaging of judges' rows."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import DataConfig
from humor_jax.data.columns import RowForm
from humor_jax.data.gold import Gold, UngradedError, funnier_side
from humor_jax.data.sides import is_overlong
from humor_jax.data.tables import BadCell, Table

if TYPE_CHECKING:
    import pandas as pd

# Why a graded row may be left out, with the words that follow "3 rows" in a message.
REASONS = {
    "ungraded": "whose grade is empty",
    "empty_text": "whose text is empty",
    "too_long": "with more tokens than the encoder takes",
    "repeated": "averaged into an earlier row of the same text",
}

log = logging.getLogger(__name__)


def usable_rows(
    table: Table, form: RowForm, data: DataConfig, gold: Gold, lacks_text: NDArray
) -> tuple["pd.DataFrame", Gold, dict[str, tuple[str, ...]]]:
    """Return the usable rows, their right answers, and the ids of the other rows by reason.

    Rows that share an id are read as several judges' grades of one text, and are averaged. If there
    is no id column, so are rows that have the same whole text.
    """
    is_ungraded = ~lacks_text & (np.isnan(gold.grades).any(axis=0) | np.isnan(gold.labels))
    is_kept = ~(lacks_text | is_ungraded)
    if not is_kept.any():
        raise UngradedError(f"{table.name} has no row with all its grades and a text.")
    kept = table.frame[is_kept]
    gold = Gold(gold.target, gold.grades[:, is_kept], gold.labels[is_kept])
    by_text = form.whole_texts and len(form.sides) == 1 and not table.has(data.columns.id or "id")
    keys = kept["_edit" if by_text else "_id"].tolist()
    frame, gold, is_repeat = _average_repeats(kept, table.headers, gold, keys)

    textless = table.frame[lacks_text]
    is_too_long = textless.map(is_overlong).any(axis=1).to_numpy(bool)
    lost = {
        "ungraded": table.frame["_id"][is_ungraded],
        "empty_text": textless["_id"][~is_too_long],
        "too_long": textless["_id"][is_too_long],
        "repeated": kept["_id"][is_repeat],
    }
    for reason, ids in lost.items():
        warn_of_left_out(ids.index, reason)
    return frame, gold, {reason: tuple(ids) for reason, ids in lost.items() if len(ids)}


def warn_of_left_out(places: Sequence[tuple[str, int]], reason: str) -> None:
    if len(places):
        file, row = places[0]
        why = REASONS[reason]
        log.warning("%s: left out %d rows %s. The first is row %d.", file, len(places), why, row)


def _average_repeats(
    frame: "pd.DataFrame", headers: Mapping[str, str], gold: Gold, keys: Sequence[Hashable]
) -> tuple["pd.DataFrame", Gold, NDArray]:
    """Merge rows that have the same key into the first of them, which gets their mean grade.

    Returns the merged frame, its gold, and for each given row whether it was merged into another.
    """
    first_with: dict[Hashable, int] = {}
    first = np.array([first_with.setdefault(key, i) for i, key in enumerate(keys)])
    is_repeat = first != np.arange(len(first))
    if not is_repeat.any():
        return frame, gold, is_repeat
    kept, group = np.unique(first, return_inverse=True)

    def disagree(values: NDArray) -> NDArray:
        return np.bincount(group, values != values[first]) > 0

    grades = np.array([np.bincount(group, side) / np.bincount(group) for side in gold.grades])
    labels = np.where(disagree(gold.labels), funnier_side(grades), gold.labels[kept])
    if gold.target == "preference" and len(grades) == 2:  # The majority of the judges decides.
        grades = np.array([labels == 1, labels == 2], float)

    merged = frame.take(kept).copy()
    # Where the judges' rows differ in another column, reading that column becomes an error.
    for key, header in headers.items():
        why = f"{header} differs between the rows of this text; give each row its own id"
        merged.loc[disagree(frame[key].to_numpy()), key] = BadCell(why)
    return merged, Gold(gold.target, grades, labels), is_repeat
