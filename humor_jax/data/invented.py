"""Inventing new edits of known headlines, for a teacher to grade and a student to learn from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.preprocessing import Edit

# A small file runs out of new combinations, so the search stops after this many draws per edit.
_DRAWS_PER_EDIT = 20


def invent_edits(real: Sequence[Edit], count: int) -> list[Edit]:
    """Return up to `count` new edits, each a real edit's headline with another edit's replacement.

    Half take a replacement that someone chose for the same original word elsewhere, which tends to
    fit. The others take any replacement. A larger `count` begins with a smaller one's edits.
    """
    for_word = defaultdict(list)
    for edit in real:
        for_word[edit.word.casefold()].append(edit.replacement)
    anything = [edit.replacement for edit in real]
    # RandomState is used because its stream is the same in every version of NumPy.
    random, known, invented = np.random.RandomState(0), set(real), list[Edit]()
    misses = 0
    for _ in range(_DRAWS_PER_EDIT * count):
        if len(invented) == count:
            break
        edit = real[random.randint(len(real))]
        # Once the same word's replacements have all been used, any replacement has to do.
        takes_same_word = len(invented) % 2 == 0 and misses < _DRAWS_PER_EDIT // 2
        choices = for_word[edit.word.casefold()] if takes_same_word else anything
        new = edit._replace(replacement=choices[random.randint(len(choices))])
        misses += 1
        if new not in known and new.replacement.casefold() != new.word.casefold():
            known.add(new)
            invented.append(new)
            misses = 0
    return invented


def as_rows(like: Rows, name: str, edits: Sequence[Edit], grades: NDArray) -> Rows:
    """Make a table of single edits that come from no file, with the target and scale of `like`."""
    import pandas as pd

    numbers = range(1, len(edits) + 1)
    columns = {
        "_id": list(map(str, numbers)),
        "_edit": np.fromiter(edits, object, len(edits)),
        "_grade": np.asarray(grades, float),
        "_label": 0,
        "_source": 0,
    }
    index = pd.MultiIndex.from_product([[name], numbers], names=["file", "row"])
    frame = pd.DataFrame(columns, index)
    return replace(like, name=name, frame=frame, headers={}, left_out={}, official_pairs=False)
