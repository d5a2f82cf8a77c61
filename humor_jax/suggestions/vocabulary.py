"""The words that may go into a headline, in the form that a place needs."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from humor_jax.suggestions import english
from humor_jax.suggestions.word_lists import sections

# The sections of harmless.txt.
ANIMALS, COUNT, MASS, PLURAL = "animals", "count nouns", "mass nouns", "plural nouns"
CHARACTERS, PLACE_NAMES = "characters", "place names"
TRANSITIVE, INTRANSITIVE, ADJECTIVES = "verbs with an object", "verbs with no object", "adjectives"
# The tag of a verb that could be a past tense or a participle, as "approved" could.
PAST = "VBD or VBN"

# Where a word that is not in the list goes, by the tags that it can have.
_KINDS = {
    "NN": [COUNT],
    "NNS": [COUNT],
    **{tag: [TRANSITIVE, INTRANSITIVE] for tag in ("VB", "VBD", "VBN", "VBG", "VBZ")},
    "JJ": [ADJECTIVES],
}


class Form(NamedTuple):
    """What a place can hold: words of some kinds, inflected for a tag."""

    tag: str
    kinds: tuple[str, ...]


class Vocabulary:
    def __init__(
        self,
        words: Iterable[str] | None = None,
        more: Iterable[str] = (),
        block: Iterable[str] = (),
    ) -> None:
        """The packaged words, or else `words`; with `more`, and without any form of `block`."""
        self._blocked = {lemma for word in block for lemma in english.lemmas_of(word)}
        self._lemmas: dict[str, list[str]] = defaultdict(list)
        if words is None:
            self._lemmas |= {kind: [*own] for kind, own in sections("harmless.txt").items()}
        for word in [*(words or ()), *more]:
            for kind, lemma in _kinds_of(word):
                self._lemmas[kind].append(lemma)
        self._inflected: dict[Form, dict[str, str]] = {}

    def __getitem__(self, form: Form) -> dict[str, str]:
        """The lemma of each word of that form."""
        if form not in self._inflected:
            self._inflected[form] = {
                word: lemma.lower()
                for kind in form.kinds
                for lemma in self._lemmas[kind]
                if (word := lemma if kind == PLURAL else _inflect(lemma, form.tag))
                and not (self._is_blocked(lemma) or self._is_blocked(word))
            }
        return self._inflected[form]

    def _is_blocked(self, phrase: str) -> bool:
        return not self._blocked.isdisjoint([phrase.lower(), *phrase.lower().split()])


def is_harmless(word: str) -> bool:
    """Whether it is a form of a word in the packaged list."""
    return not english.lemmas_of(word).isdisjoint(_listed())


def _inflect(lemma: str, tag: str) -> str | None:
    if tag != PAST:
        return english.inflect(lemma, tag)
    past = english.inflect(lemma, "VBD")
    return past if past == english.inflect(lemma, "VBN") else None


def _kinds_of(word: str) -> list[tuple[str, str]]:
    """Kinds and lemmas for a word: the list's, or the dictionary's. Any other word is a noun."""
    if listed := _listed().get(word.lower()):
        return listed
    if word[0].isupper():
        return [(CHARACTERS, word), (PLACE_NAMES, word)]
    readings = english.readings_of(word)
    found = {(kind, lemma) for lemma, tag in readings for kind in _KINDS.get(tag, ())}
    return sorted(found) if readings else [(COUNT, word)]


@cache
def _listed() -> dict[str, list[tuple[str, str]]]:
    listed = defaultdict(list)
    for kind, lemmas in sections("harmless.txt").items():
        for lemma in lemmas:
            listed[lemma.lower()].append((kind, lemma))
    return dict(listed)
