"""Deciding which headlines may be joked about. Each must pass the word lists and a topic model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import Edit
from humor_jax.runtime.forks import refuse_forked_child
from humor_jax.suggestions import subjects
from humor_jax.suggestions.encoders import TOPIC_ENCODER, SentenceEncoder
from humor_jax.suggestions.vocabulary import is_harmless
from humor_jax.suggestions.word_lists import read_packaged

# A headline is refused if the topic model's probability that it is sensitive is above this limit.
# The limit is lower for a headline with a word that may or may not be innocent, such as "crash".
MOST_RISK, MOST_RISK_WITH_A_DOUBTFUL_WORD = 0.5, 0.35


class TopicModel:
    """Logistic regression on sentence vectors, which experiments/accuracy/topic_model.py fits."""

    def __init__(self, encoder: SentenceEncoder, weights: NDArray) -> None:
        """The last of the `weights` is the bias."""
        self._encoder, self._weights = encoder, weights

    def risks(self, headlines: Sequence[str]) -> NDArray:
        """Return the probability that each headline is about a sensitive subject."""
        logits = self._encoder.vectors(headlines) @ self._weights[:-1] + self._weights[-1]
        return 1 / (1 + np.exp(-logits))


def open_topic_model() -> TopicModel:
    weights = np.array(read_packaged("topic-weights.txt").split(), float)
    return TopicModel(SentenceEncoder(TOPIC_ENCODER), weights)


class Gate:
    """Checks headlines for sensitive subjects.

    If the topic model cannot be opened, it raises an error, so that no headline passes unchecked.
    """

    def objections(self, headlines: Sequence[str]) -> list[str | None]:
        """Return the reason why each headline must not be edited, or None if it may be."""
        found = [subjects.listed_objection(headline) for headline in headlines]
        if left := [i for i, objection in enumerate(found) if objection is None]:
            risks = self._topics.risks([headlines[i] for i in left])
            for i, risk in zip(left, risks, strict=True):
                if not risk <= most_risk(headlines[i]):  # A NaN is refused too.
                    *others, last = subjects.SUBJECTS
                    found[i] = f"it may be about {', '.join(others)} or {last}"
        return found

    def first_harmless(self, edits: Iterable[Edit], most: int) -> list[Edit]:
        """Choose the training edits that `explain` may show: those that `suggest` could have made.

        This takes the first `most` that pass the word lists, and drops any that the topic model
        refuses.
        """
        listed = (
            edit
            for edit in edits
            if is_harmless(edit.replacement)
            and not subjects.person_in(edit.original)
            and not subjects.listed_objection(edit.original)
            and not subjects.listed_objection(edit.edited)
        )
        shortlist = list(islice(listed, most))
        objections = self.objections([edit.original for edit in shortlist])
        return [edit for edit, why in zip(shortlist, objections, strict=True) if why is None]

    @cached_property
    def _topics(self) -> TopicModel:
        refuse_forked_child()  # Outside the `try`, which would blame its error on a download.
        try:
            return open_topic_model()
        except HumorJaxError as error:
            raise HumorJaxError(
                f"Headlines cannot be checked for sensitive subjects without {TOPIC_ENCODER}, "
                f"which `humor-jax fetch RECIPE --suggest` downloads. {error}"
            ) from error


def most_risk(headline: str) -> float:
    return MOST_RISK_WITH_A_DOUBTFUL_WORD if subjects.has_doubtful_word(headline) else MOST_RISK
