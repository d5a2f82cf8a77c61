"""Searching for the best edits of some headlines. A place is a word that can be replaced.

Each step of the search grades the edits of all the headlines in one batch.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from humor_jax.preprocessing import Edit
from humor_jax.suggestions import english
from humor_jax.suggestions.encoders import Proposer
from humor_jax.suggestions.places import Place
from humor_jax.suggestions.vocabulary import Vocabulary
from humor_jax.suggestions.word_lists import plain_words

GradeFunction = Callable[[list[Edit]], NDArray]

# Every place is first tried with a few words. The best places then share what is left of the
# budget, which is the number of edits that are graded for one headline.
_TRIAL_WORDS, _BEST_PLACES, _BUDGET = 5, 4, 112
_FINALISTS = 3  # Fluency is measured for this many edits per suggestion that was asked for.
# Words are sampled from a softmax. A word's logit is `_FIT_WEIGHT` times its log-probability in the
# place, plus `_FUNNY_WEIGHT` times the standardised mean grade that it had in the training edits.
_FIT_WEIGHT, _FUNNY_WEIGHT = 0.5, 0.6
_FLUENCY_WEIGHT = 0.12  # A nat of fluency is worth this many standard deviations of the grade.


@dataclass(eq=False)
class Proposal:
    """One word that is tried in one place."""

    place: Place
    word: str
    lemma: str
    edit: Edit
    grade: float = 0.0
    merit: float = 0.0  # The standardised grade plus the weighted fluency. The highest wins.


class Search:
    def __init__(
        self,
        grade: GradeFunction,
        proposer: Proposer,
        vocabulary: Vocabulary,
        past_grades: Mapping[str, float],
        is_allowed: Callable[[Edit], bool],
    ) -> None:
        """`past_grades` gives the mean grade of each word that the training edits used."""
        self._grade, self._proposer, self._vocabulary = grade, proposer, vocabulary
        self._is_allowed = is_allowed
        standard = _standardised(np.array(list(past_grades.values())))
        self._funny = dict(zip(past_grades, standard, strict=True))

    def best(self, headlines: Sequence[Sequence[Place]], top: int) -> list[list[Proposal]]:
        """Given the places of each headline, return its `top` edits, funniest first."""
        queues = {place: self._proposals(place) for places in headlines for place in places}
        tried = self._graded([_take(queues, places, _TRIAL_WORDS) for places in headlines])
        more = []
        for own in tried:
            places = _best_places(own)
            more.append(_take(queues, places, max(top, (_BUDGET - len(own)) // (len(places) or 1))))
        graded = zip(tried, self._graded(more), strict=True)
        finalists = [_finalists(first + second, top) for first, second in graded]
        self._add_fluency([each for own in finalists for each in own])
        return [sorted(_varied(own, top), key=lambda each: -each.grade) for own in finalists]

    def _proposals(self, place: Place) -> Iterator[Proposal]:
        """Yield words for a place, in a random order that favours those that fit and were funny.

        Without the randomness, the same few words would win in every headline. The seed depends
        only on the headline and the place, so a search always gives the same result.
        """
        lemma_of, headline = self._vocabulary[place.form], place.headline
        words = list(lemma_of)
        funny = [self._funny.get(word, self._funny.get(lemma_of[word], 0.0)) for word in words]
        random = np.random.default_rng([zlib.crc32(headline.text.encode()), place.word.start])
        keys = _FIT_WEIGHT * self._fit(place, words) + _FUNNY_WEIGHT * np.array(funny)
        drawn = [words[i] for i in np.argsort(-keys - random.gumbel(size=len(words)))]
        if headline.marked:  # Words that would widen the marked span to its article come last.
            drawn.sort(key=place.changes_article)
        present = {
            lemma for word in plain_words(headline.text) for lemma in english.lemmas_of(word)
        }
        for word in drawn:
            is_new = present.isdisjoint((lemma_of[word], word.lower()))
            if is_new and self._is_allowed(edit := place.edit(word)):
                yield Proposal(place, word, lemma_of[word], edit)

    def _fit(self, place: Place, words: list[str]) -> NDArray:
        """Each word's log-probability in the place. A word of several tokens gets the median."""
        tokens = np.array([self._proposer.token_of.get(word, -1) for word in words], int)
        if place.word.guesses is None or (tokens < 0).all():
            return np.zeros(len(words))
        fits = place.word.guesses[tokens]
        return np.where(tokens < 0, np.median(fits[tokens >= 0]), fits)

    def _graded(self, groups: list[list[Proposal]]) -> list[list[Proposal]]:
        if every := [each for group in groups for each in group]:
            for each, grade in zip(
                every, self._grade([c.edit for c in every]).tolist(), strict=True
            ):
                each.grade = grade
        return groups

    def _add_fluency(self, proposals: list[Proposal]) -> None:
        """Add to each merit how much more fluent the edit is than the word that it replaces."""
        if not proposals:
            return
        originals = {each.place: each.place.headline.around(each.place.word) for each in proposals}
        spans = [*originals.values(), *(each.place.plain(each.word) for each in proposals)]
        fluency = self._proposer.fluency(spans)
        before = dict(zip(originals, fluency, strict=False))
        for each, after in zip(proposals, fluency[len(originals) :], strict=True):
            each.merit += _FLUENCY_WEIGHT * (after - before[each.place])


def _take(
    queues: Mapping[Place, Iterator[Proposal]], places: Sequence[Place], count: int
) -> list[Proposal]:
    return [each for place in places for each in islice(queues[place], count)]


def _best_places(tried: list[Proposal]) -> list[Place]:
    places = list(dict.fromkeys(each.place for each in tried))
    places.sort(key=lambda place: -np.mean([each.grade for each in tried if each.place is place]))
    return places[:_BEST_PLACES]


def _finalists(proposals: list[Proposal], top: int) -> list[Proposal]:
    """Set each merit to the standardised grade, and pick `_FINALISTS` varied sets of the best."""
    merits = _standardised(np.array([each.grade for each in proposals]))
    for each, merit in zip(proposals, merits, strict=True):
        each.merit = merit
    chosen: list[Proposal] = []
    for _ in range(_FINALISTS):
        chosen += _varied([each for each in proposals if each not in chosen], top)
    return chosen


def _varied(proposals: list[Proposal], count: int) -> list[Proposal]:
    """Pick the `count` proposals of most merit, without using any word twice.

    No place gets more than a third of them, unless there are too few places for that.
    """
    ranked = sorted(proposals, key=lambda each: -each.merit)
    chosen, in_place = dict[str, Proposal](), Counter[Place]()
    for most in -(-count // 3), count:
        for each in ranked:
            if len(chosen) < count and in_place[each.place] < most and each.lemma not in chosen:
                chosen[each.lemma] = each
                in_place[each.place] += 1
    return list(chosen.values())


def _standardised(values: NDArray) -> NDArray:
    return (values - values.mean()) / (values.std() + 1e-6) if len(values) else values
