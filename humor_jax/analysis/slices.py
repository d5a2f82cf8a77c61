"""Ways to divide graded edits or texts, to see where a model's errors lie."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import HEADLINE_SCALE
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError

Slices = dict[str, NDArray]  # For each slice's name, a mask of the edits that are in it.


def slices(rows: Rows, train: Rows | None) -> dict[str, Slices]:
    """Divide the rows in every way that their columns allow. Empty slices are left out."""
    gold = rows.grades.ravel()
    if rows.target == "label":
        found = {"Label": {"0": gold == 0, "1": gold == 1}}
    else:
        edges = [0.5, 1, 1.5, 2] if rows.scale == HEADLINE_SCALE else _quartiles(gold)
        found = {"Gold grade" if rows.whole_texts else "Judges' mean grade": _between(gold, edges)}
    if rows.whole_texts:
        words = np.array([len(edit.word.split()) for edit in rows.edits])
        found["Words in the text"] = _between(words, _quartiles(words))
    else:
        found |= _of_edits(rows, train)
    return {by: {k: v for k, v in parts.items() if v.any()} for by, parts in found.items()}


def _quartiles(values: NDArray) -> list[float]:
    return np.unique(np.quantile(values, [0.25, 0.5, 0.75]).round(2)).tolist()


def _of_edits(rows: Rows, train: Rows | None) -> dict[str, Slices]:
    before = np.array([len(edit.before.split()) for edit in rows.edits])
    after = np.array([len(edit.after.split()) for edit in rows.edits])
    place = np.minimum(2, 3 * before // np.maximum(1, before + after))
    found = {}
    with suppress(HumorJaxError):  # Not every file has each judge's grade.
        shares, marks = rows.judges(), np.arange(4)
        spread = np.sqrt(np.maximum(0, shares @ marks**2 - (shares @ marks) ** 2))
        found["Judges' disagreement (SD)"] = _between(spread, [0.5, 0.9])
    found["Words in the headline"] = _between(before + after + 1, [10, 15])
    thirds = enumerate(["first third", "middle third", "last third"])
    found["Place of the edit"] = {name: place == third for third, name in thirds}
    if train:
        known = {edit.replacement.casefold() for edit in train.edits}
        seen = np.array([edit.replacement.casefold() in known for edit in rows.edits])
        found["The edit's word"] = {"seen in training": seen, "not seen": ~seen}
    return found


def _between(values: NDArray, edges: Sequence[float]) -> Slices:
    inner = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *inner, f"{edges[-1]:g} or more"]
    bins = np.digitize(values.round(5), edges)
    return {name: bins == number for number, name in enumerate(names)}
