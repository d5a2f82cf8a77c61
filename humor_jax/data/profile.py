"""What a model remembers of its training rows: their grades, their edit words and spelling."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_serializer

from humor_jax.data.splits import Splits
from humor_jax.preprocessing import Edit

PROFILE_FILE, EXAMPLES_FILE = "training-profile.json", "training-edits.json"

_MOST_ROWS = 50_000
_USUAL = 0.995  # `Profile.limits` are set so that this share of the dev rows counts as familiar.
_PRIOR_ROWS = 3  # A word's mean grade is smoothed with this many rows at the overall mean.


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Examples(_Record):
    """The training rows that `explain` shows. They hold the user's own texts."""

    rows: Annotated[list[tuple[Edit, float]], Field(min_length=1, fail_fast=True)]

    @classmethod
    def of(cls, splits: Splits) -> Self:
        train = splits.train
        rows = list(dict(zip(train.edits, train.grades.ravel().tolist(), strict=True)).items())
        return cls.model_construct(rows=rows[:: -(-len(rows) // _MOST_ROWS)])


class Profile(_Record):
    """Statistics of the training rows. They hold no word or trigram that occurs only once."""

    grades: Annotated[list[float], Field(min_length=101, max_length=101)]  # Percentiles 0 to 100.
    words: Annotated[dict[str, float], Field(fail_fast=True)]  # Each edit word's mean grade.
    trigrams: Annotated[frozenset[str], Field(fail_fast=True)]
    limits: tuple[float, float]  # The highest familiar `_novelty` of a headline and of an edit.

    @classmethod
    def of(cls, examples: Examples, held_out: Sequence[Edit]) -> Self:
        edits, grades = zip(*examples.rows, strict=True)
        by_word, mean = defaultdict(list), float(np.mean(grades))
        for edit, grade in examples.rows:
            by_word[edit.replacement].append(grade)
        texts = [
            *{edit.original for edit in edits},
            *(e.replacement for e in edits if not e.is_whole),
        ]
        counts = Counter(trigram for text in texts for trigram in trigrams(text))
        known = frozenset(trigram for trigram, count in counts.items() if count > 1)
        shares = [[_novelty(text, known) for text in (e.original, e.replacement)] for e in held_out]
        return cls(
            grades=np.percentile(grades, range(101)).round(3).tolist(),
            words={
                word: round((sum(own) + _PRIOR_ROWS * mean) / (len(own) + _PRIOR_ROWS), 3)
                for word, own in sorted(by_word.items())
                if len(own) > 1 and word.isalpha()
            },
            trigrams=known,
            limits=np.quantile(shares, _USUAL, axis=0).clip(0.2, 0.9).tolist(),
        )

    @field_serializer("trigrams")
    def _sorted(self, trigrams: frozenset[str]) -> list[str]:
        return sorted(trigrams)

    def percentile(self, grade: float) -> int:
        """The share of training edits, in percent, that their judges graded lower.

        The judges' mean grades take only a few distinct values, and a model's grade usually falls
        between two of them. So edits of an equal grade count half, and the share is interpolated.
        """
        values, first, count = np.unique(self.grades, return_index=True, return_counts=True)
        return round(float(np.interp(grade, values, first + (count - 1) / 2, left=0, right=100)))


def describe(splits: Splits) -> dict[str, bytes]:
    """The files that a model stores about its training rows."""
    examples = Examples.of(splits)
    return {
        PROFILE_FILE: Profile.of(examples, splits.dev.edits).model_dump_json().encode(),
        EXAMPLES_FILE: examples.model_dump_json().encode(),
    }


def why_unfamiliar(edit: Edit, profile: Profile | None) -> str | None:
    """Why an edit is unlike the training data, or None if it is not.

    A model without a profile is assumed to have been trained on the Latin script.
    """
    parts = [("headline", edit.original), ("edit", edit.replacement)]
    for place, (what, text) in enumerate([("text", edit.word)] if edit.is_whole else parts):
        if profile and _novelty(text, profile.trigrams) > profile.limits[place]:
            return f"the {what} is unlike the training data"
        if not profile and not text.isascii():
            latin = ["LATIN" in unicodedata.name(char, "") for char in text if char.isalpha()]
            if 2 * sum(latin) < len(latin):
                return f"the {what} is unlike the training data, being in another script"
    return None


def trigrams(text: str) -> set[str]:
    """The runs of three letters in a text, where a space marks each end of a word."""
    words = (f" {word} " for word in re.findall(r"[^\W\d_]+", text.casefold()))
    return {word[i : i + 3] for word in words for i in range(len(word) - 2)}


def _novelty(text: str, known: frozenset[str]) -> float:
    """The share of a text's trigrams that are not known. A bare number counts as familiar."""
    own = trigrams(text)
    return len(own - known) / len(own) if own else float(not re.search(r"\d", text))
