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

# A word that harmless.txt does not list is assigned to these sections, according to its tags.
_KINDS = {
    "NN": [COUNT],
    "NNS": [COUNT],
    **{tag: [TRANSITIVE, INTRANSITIVE] for tag in ("VB", "VBD", "VBN", "VBG", "VBZ")},
    "JJ": [ADJECTIVES],
}


class Form(NamedTuple):
    """What a place can hold: words from the sections `kinds`, inflected to have `tag`."""

    tag: str
    kinds: tuple[str, ...]


class Vocabulary:
    def __init__(
        self,
        words: Iterable[str] | None = None,
        more: Iterable[str] = (),
        block: Iterable[str] = (),
    ) -> None:
        """Start from `words`, or by default from the packaged list, and add `more`.

        Every form of a word in `block` is left out.
        """
        self._blocked = {lemma for word in block for lemma in english.lemmas_of(word)}
        self._lemmas: dict[str, list[str]] = defaultdict(list)
        if words is None:
            self._lemmas |= {kind: [*own] for kind, own in sections("harmless.txt").items()}
        for word in [*(words or ()), *more]:
            for kind, lemma in _kinds_of(word):
                self._lemmas[kind].append(lemma)
        self._inflected: dict[Form, dict[str, str]] = {}

    def __getitem__(self, form: Form) -> dict[str, str]:
        """Return the words that have this form, each with its lemma."""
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
    """Return each (section, lemma) that a word belongs to, by the packaged list or the dictionary.

    An unlisted word with a capital is taken for a name, and any unknown word for a count noun.
    """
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
