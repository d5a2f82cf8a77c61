"""From the places of some headlines to their best edits, with each step one batch for them all."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.headlines import Edit
from humor_jax.suggestions import english
from humor_jax.suggestions.encoders import Proposer
from humor_jax.suggestions.places import Place
from humor_jax.suggestions.vocabulary import Vocabulary
from humor_jax.suggestions.word_lists import plain_words

Grade = Callable[[list[Edit]], NDArray]

# Every place is tried with a few words, and the best places then share the rest of the budget.
_TRIAL_WORDS, _BEST_PLACES, _BUDGET = 5, 4, 112
_FINALISTS = 3  # For each suggestion wanted. Only these have their fluency measured.
# In drawing words to try: for each nat of fit, and each standard deviation of a word's past grades.
_FIT_WEIGHT, _FUNNY_WEIGHT = 0.5, 0.6
_FLUENCY_WEIGHT = 0.12  # In ranking: standard deviations of the grade for each nat.


@dataclass(eq=False)
class Candidate:
    place: Place
    word: str
    lemma: str
    edit: Edit
    grade: float = 0.0
    merit: float = 0.0  # What it is ranked by.


class Search:
    def __init__(
        self,
        grade: Grade,
        proposer: Proposer,
        vocabulary: Vocabulary,
        past_grades: Mapping[str, float],
        is_allowed: Callable[[Edit], bool],
    ) -> None:
        """`past_grades` has the mean grade of the words that training edits used."""
        self._grade, self._proposer, self._vocabulary = grade, proposer, vocabulary
        self._is_allowed = is_allowed
        standard = _standardised(np.array(list(past_grades.values())))
        self._funny = dict(zip(past_grades, standard, strict=True))

    def best(self, headlines: Sequence[Sequence[Place]], top: int) -> list[list[Candidate]]:
        """For the places of each headline, its `top` edits, funniest first."""
        queues = {place: self._candidates(place) for places in headlines for place in places}
        tried = self._graded([_take(queues, places, _TRIAL_WORDS) for places in headlines])
        more = []
        for own in tried:
            places = _best_places(own)
            more.append(_take(queues, places, max(top, (_BUDGET - len(own)) // (len(places) or 1))))
        graded = zip(tried, self._graded(more), strict=True)
        finalists = [_finalists(first + second, top) for first, second in graded]
        self._add_fluency([each for own in finalists for each in own])
        return [sorted(_varied(own, top), key=lambda each: -each.grade) for own in finalists]

    def _candidates(self, place: Place) -> Iterator[Candidate]:
        """In a random order that favours words which fit and were funny in training.

        The draw keeps a few words from winning everywhere. Its seed is the place, so it repeats.
        """
        lemma_of, headline = self._vocabulary[place.form], place.headline
        words = list(lemma_of)
        funny = [self._funny.get(word, self._funny.get(lemma_of[word], 0.0)) for word in words]
        random = np.random.default_rng([zlib.crc32(headline.text.encode()), place.word.start])
        keys = _FIT_WEIGHT * self._fit(place, words) + _FUNNY_WEIGHT * np.array(funny)
        drawn = [words[i] for i in np.argsort(-keys - random.gumbel(size=len(words)))]
        if headline.marked:  # The edit keeps to the marked span for as long as there are words.
            drawn.sort(key=place.changes_article)
        present = {
            lemma for word in plain_words(headline.text) for lemma in english.lemmas_of(word)
        }
        for word in drawn:
            is_new = present.isdisjoint((lemma_of[word], word.lower()))
            if is_new and self._is_allowed(edit := place.edit(word)):
                yield Candidate(place, word, lemma_of[word], edit)

    def _fit(self, place: Place, words: list[str]) -> NDArray:
        """Each word's log-probability there. One of several tokens is given the others' median."""
        tokens = np.array([self._proposer.token_of.get(word, -1) for word in words], int)
        if place.word.guesses is None or (tokens < 0).all():
            return np.zeros(len(words))
        fits = place.word.guesses[tokens]
        return np.where(tokens < 0, np.median(fits[tokens >= 0]), fits)

    def _graded(self, groups: list[list[Candidate]]) -> list[list[Candidate]]:
        if every := [each for group in groups for each in group]:
            for each, grade in zip(
                every, self._grade([c.edit for c in every]).tolist(), strict=True
            ):
                each.grade = grade
        return groups

    def _add_fluency(self, candidates: list[Candidate]) -> None:
        """Against that of the place's own word, so that places can be compared."""
        if not candidates:
            return
        originals = {each.place: each.place.headline.around(each.place.word) for each in candidates}
        spans = [*originals.values(), *(each.place.plain(each.word) for each in candidates)]
        fluency = self._proposer.fluency(spans)
        before = dict(zip(originals, fluency, strict=False))
        for each, after in zip(candidates, fluency[len(originals) :], strict=True):
            each.merit += _FLUENCY_WEIGHT * (after - before[each.place])


def _take(
    queues: Mapping[Place, Iterator[Candidate]], places: Sequence[Place], count: int
) -> list[Candidate]:
    return [each for place in places for each in islice(queues[place], count)]


def _best_places(tried: list[Candidate]) -> list[Place]:
    places = list(dict.fromkeys(each.place for each in tried))
    places.sort(key=lambda place: -np.mean([each.grade for each in tried if each.place is place]))
    return places[:_BEST_PLACES]


def _finalists(candidates: list[Candidate], top: int) -> list[Candidate]:
    """The best few varied sets by grade. Merit starts as the grade, in standard deviations."""
    merits = _standardised(np.array([each.grade for each in candidates]))
    for each, merit in zip(candidates, merits, strict=True):
        each.merit = merit
    chosen: list[Candidate] = []
    for _ in range(_FINALISTS):
        chosen += _varied([each for each in candidates if each not in chosen], top)
    return chosen


def _varied(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Those of most merit, with no word twice and, as far as there are places, few in any one."""
    ranked = sorted(candidates, key=lambda each: -each.merit)
    chosen, in_place = dict[str, Candidate](), Counter[Place]()
    for most in -(-count // 3), count:
        for each in ranked:
            if len(chosen) < count and in_place[each.place] < most and each.lemma not in chosen:
                chosen[each.lemma] = each
                in_place[each.place] += 1
    return list(chosen.values())


def _standardised(values: NDArray) -> NDArray:
    return (values - values.mean()) / (values.std() + 1e-6) if len(values) else values
