"""The steps of `suggest` in order: check each headline, find its places, and search them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.preprocessing import Edit
from humor_jax.suggestions import subjects
from humor_jax.suggestions.encoders import Proposer
from humor_jax.suggestions.gate import Gate
from humor_jax.suggestions.headline import Headline
from humor_jax.suggestions.places import places_in
from humor_jax.suggestions.search import GradeFunction, Proposal, Search
from humor_jax.suggestions.tagging import Tagger
from humor_jax.suggestions.user_files import read_words
from humor_jax.suggestions.vocabulary import Vocabulary

WordList = PathLike | Iterable[str]  # A file of one word a line, or the words themselves.

MOST = 100  # The largest `top` that can be asked for.
# The number of headlines in one batch. Memory limits it, because each word of a headline keeps a
# log-probability for every token in the language model's vocabulary.
_AT_ONCE = 32
_LIFT = "--allow-offensive (allow_offensive=True) lifts this check."


class Suggester:
    """Suggests edits. It opens its pretrained models when they are first needed, and keeps them."""

    def __init__(self) -> None:
        self.gate, self._proposers = Gate(), dict[str, tuple[Proposer, Tagger]]()

    def suggest(
        self,
        texts: Sequence[str],
        top: int,
        grade: GradeFunction,
        past_grades: Mapping[str, float],
        *,
        allow_offensive: bool,
        proposer: str,
        words: WordList | None,
        block: WordList | None,
    ) -> list[dict[str, Any]]:
        """Suggest edits for each text. `Model.suggest_each` describes the options and the result.

        `grade` scores a list of edits. `past_grades` gives the mean grade of each word that the
        training edits used.
        """
        if not (isinstance(top, int | np.integer) and 0 < top <= MOST):
            raise HumorJaxError(f"top is {top!r}, not a whole number from 1 to {MOST}.")
        vocabulary = Vocabulary(
            None if words is None else read_words(words, "words"),
            more=past_grades if allow_offensive and words is None else (),
            block=() if block is None else read_words(block, "block", may_be_empty=True),
        )
        answers: list[dict[str, Any]] = [
            {"headline": text, "suggestions": [], "refused": None} for text in texts
        ]
        accepted = self._accept(answers, allow_offensive)
        if not accepted:
            return answers

        def is_allowed(edit: Edit) -> bool:
            return allow_offensive or not subjects.listed_objection(edit.edited)

        masked_lm, tagger = self._open(proposer)
        search = Search(grade, masked_lm, vocabulary, past_grades, is_allowed)
        while accepted:
            own, headlines = zip(*accepted[:_AT_ONCE], strict=True)
            del accepted[:_AT_ONCE]
            tagger.read(headlines)
            places = [list(places_in(headline, not allow_offensive)) for headline in headlines]
            results = zip(own, headlines, places, search.best(places, int(top)), strict=True)
            for answer, headline, own_places, found in results:
                answer["suggestions"] = list(map(_line, found))
                answer["refused"] = None if found else _why_none(headline, bool(own_places))
        return answers

    def _accept(
        self, answers: list[dict[str, Any]], allow_offensive: bool
    ) -> list[tuple[dict[str, Any], Headline]]:
        """Return each headline that may be edited with its answer. Mark the others as refused."""
        parsed = []
        for answer in answers:
            try:
                parsed.append((answer, Headline.parse(answer["headline"])))
            except ValueError as error:
                answer["refused"] = f"Cannot suggest edits: {error}."
        if not allow_offensive:
            objections = self.gate.objections([headline.text for _, headline in parsed])
            for (answer, _), why in zip(parsed, objections, strict=True):
                answer["refused"] = why and f"No suggestions for this headline: {why}. {_LIFT}"
        return [(answer, headline) for answer, headline in parsed if not answer["refused"]]

    def _open(self, name: str) -> tuple[Proposer, Tagger]:
        if name not in self._proposers:
            proposer = Proposer(name)
            self._proposers[name] = proposer, Tagger(proposer)
        return self._proposers[name]


def _line(found: Proposal) -> dict[str, Any]:
    return {"original": found.edit.marked, "edit": found.edit.replacement, "grade": found.grade}


def _why_none(headline: Headline, has_places: bool) -> str:
    if has_places:
        return "No suggestions for this headline: none of the allowed words fits it."
    if headline.marked:
        return f"No suggestions: the marked words name or describe a person's group. {_LIFT}"
    return "The headline has no word worth replacing. Mark one, as in <word/>."
