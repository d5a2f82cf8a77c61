"""Proposing funny edits of a headline."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.headlines import SPAN, Edit, checked_text, parse_edit
from humor_jax.errors import HumorJaxError
from humor_jax.inference.masked_words import MaskedWords
from humor_jax.inference.offensive import is_offensive

MOST = 100
# Every place is tried with a few words, and the best places then share the rest of the budget.
_MOST_PLACES, _TRIAL_WORDS, _BEST_PLACES, _BUDGET = 12, 6, 4, 200
_FITTING_SHARE = 0.04  # Of the training edits' words, those that a place is most likely to hold.
_EVERY = 4  # The language model's own words are thinned, since its first guesses are plain.
_WORD = re.compile(r"(?<![\w'\u2019])[^\W\d_]{3,}(?!\w|['\u2019]t\b)")
_FUNCTION_WORDS = re.compile(
    r"about|above|after|against|all|amid|among|and|any|are|been|before|being|between|but|can|"
    r"could|did|does|down|during|for|from|had|has|have|her|here|him|his|how|into|its|just|may|"
    r"might|more|most|must|nor|not|off|only|onto|our|out|over|said|says?|she|should|some|such|"
    r"than|that|the|their|them|then|there|these|they|this|those|through|too|under|until|very|via|"
    r"was|were|what|when|where|which|while|who|whom|why|will|with|without|would|yet|you|your",
    re.IGNORECASE,
)


def places_in(headline: str) -> list[Edit]:
    """Its marked span, or else its content words, each as an edit that changes nothing."""
    try:
        text = checked_text(headline, "headline")
        if SPAN.search(text):
            return [(edit := parse_edit(text, "-"))._replace(replacement=edit.word)]
    except ValueError as error:
        raise HumorJaxError(f"Cannot suggest edits: {error}.") from None
    words = [word for word in _WORD.finditer(text) if not _FUNCTION_WORDS.fullmatch(word[0])]
    if not words:
        raise HumorJaxError("The headline has no word worth replacing. Mark one, as in <word/>.")
    longest = sorted(words, key=lambda word: -len(word[0]))[:_MOST_PLACES]
    return [Edit(text[: w.start()], w[0], text[w.end() :], w[0]) for w in words if w in longest]


def propose(
    places: Sequence[Edit], funny: Mapping[str, float], masked: MaskedWords | None
) -> list[list[str]]:
    """Words for each place, most promising first. `funny` are the training edits' words."""
    by_grade = sorted(funny, key=lambda word: -funny[word])
    if masked is None:
        return [by_grade] * len(places)
    column = {word: i for i, word in enumerate(masked.words)}
    known = [word for word in by_grade if word in column]
    proposals = []
    for fits in masked.log_probabilities(places):
        own = fits[[column[word] for word in known]]
        fitting = np.sort(np.argsort(-own)[: int(_FITTING_SHARE * len(known))])
        guesses = (masked.words[i] for i in np.argsort(-fits))
        plain = islice((word for word in guesses if word.islower()), 0, None, _EVERY)
        proposals.append([*(known[i] for i in fitting), *islice(plain, 2 * _BUDGET)])
    return proposals


def suggest(
    places: Sequence[Edit],
    proposals: Sequence[Sequence[str]],
    grade: Callable[[list[Edit]], NDArray],
    top: int,
    allow_offensive: bool,
) -> list[dict[str, Any]]:
    """The funniest, with no word twice and, as far as there are places, few in any one."""
    queues = [
        _candidates(place, words, allow_offensive)
        for place, words in zip(places, proposals, strict=True)
    ]
    graded: dict[Edit, float] = {}

    def try_next(chosen: Sequence[int], count: int) -> None:
        edits = [edit for place in chosen for edit in islice(queues[place], count)]
        graded.update(zip(edits, grade(edits).tolist(), strict=True))

    def promise(place: int) -> float:
        return sum(g for edit, g in graded.items() if edit[:3] == places[place][:3])

    if len(places) > _BEST_PLACES:
        try_next(range(len(places)), _TRIAL_WORDS)
    best = sorted(range(len(places)), key=promise, reverse=True)[:_BEST_PLACES]
    try_next(best, max(top, (_BUDGET - len(graded)) // len(best)))

    ranked, chosen = sorted(graded, key=graded.__getitem__, reverse=True), dict[str, Edit]()
    for most in -(-top // min(3, len(places))), top:
        for edit in ranked:
            crowded = Counter(other.before for other in chosen.values())[edit.before] >= most
            if len(chosen) < top and not crowded:
                chosen.setdefault(_stem(edit.replacement), edit)
    return [
        {"original": edit.marked, "edit": edit.replacement, "grade": graded[edit]}
        for edit in sorted(chosen.values(), key=graded.__getitem__, reverse=True)
    ]


def _candidates(place: Edit, words: Sequence[str], allow_offensive: bool) -> Iterator[Edit]:
    """Each in the headline's own case, and none that is in the headline already."""
    seen = {_stem(word) for word in _WORD.findall(place.original)}
    content = [w for w in _WORD.findall(place.original) if not _FUNCTION_WORDS.fullmatch(w)]
    capital = place.word[0].isupper() and (not place.before or all(w[0].isupper() for w in content))
    for word in words:
        usable = len(word) > 2 and not _FUNCTION_WORDS.fullmatch(word) and _stem(word) not in seen
        if usable and (allow_offensive or not is_offensive(word)):
            seen.add(_stem(word))
            cased = word[0].upper() + word[1:] if capital else word
            yield place._replace(replacement=word.upper() if place.original.isupper() else cased)


def _stem(word: str) -> str:
    return re.sub(r"(?:ies|e?s|e|y)$", "", word.casefold())
