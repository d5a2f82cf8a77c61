"""Where a tagged headline can be edited, and what form of word each place needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from humor_jax.preprocessing import Edit
from humor_jax.suggestions import english, subjects
from humor_jax.suggestions import vocabulary as kinds
from humor_jax.suggestions.encoders import Span
from humor_jax.suggestions.headline import Headline, Word
from humor_jax.suggestions.names import NAME
from humor_jax.suggestions.vocabulary import PAST, Form

_VERBS = "VB", "VBZ", "VBG", PAST
_ARTICLE = re.compile(r"(?<![\w'\u2019.-])(an?)( ['\"\u2018\u201c]? ?)$", re.IGNORECASE)
_END = Word(0, 0, ".")


@dataclass(frozen=True, eq=False)
class Place:
    """A word of a headline that can be replaced, and the form that its replacement must have."""

    headline: Headline
    word: Word
    form: Form

    def edit(self, new: str) -> Edit:
        """Return the edit that puts `new` here, capitalised in the headline's style.

        If "a" has to become "an", or the reverse, the article becomes part of the edit.
        """
        headline, text = self.headline, self.headline.text
        if text.isupper():
            cased = new.upper()
        elif headline.is_title_case or headline.starts_sentence(self.word):
            cased = new[0].upper() + new[1:] if self.word.text[0].isupper() else new
        else:
            cased = new
        start, article = self._mended_article(new)
        if text[start].isupper():
            article = article.upper() if text.isupper() else article.capitalize()
        stop = self.word.stop
        return Edit(text[:start], text[start:stop], text[stop:], article + cased)

    def plain(self, new: str) -> Span:
        """Return the edited headline with capitals only on names, for the language model."""
        start, article = self._mended_article(new)
        plain = self.headline.plain
        return Span(plain[:start] + article, new, plain[self.word.stop :])

    def changes_article(self, new: str) -> bool:
        return bool(self._mended_article(new)[1])

    def _mended_article(self, new: str) -> tuple[int, str]:
        """Return where the edit starts, and the corrected article or "" if none is needed."""
        found = _ARTICLE.search(self.headline.plain[: self.word.start])
        if not found or not found[1].islower() or found[1] == english.article_for(new):
            return self.word.start, ""
        return found.start(), english.article_for(new) + found[2]


def places_in(headline: Headline, spare_people: bool) -> Iterator[Place]:
    """Yield the marked span, or else each word that can be replaced without breaking the sentence.

    With `spare_people`, words that describe a person are skipped, and a headline that mentions
    someone's origin, faith, sex or disability gets no animal as a replacement.

    In this file, `before` lists the words before a word, nearest first. `after` lists the words
    after it, and always ends with a full stop.
    """
    no_animals = spare_people and subjects.person_in(headline.text)
    for i, word in enumerate(headline.words):
        before, after = headline.words[:i][::-1], [*headline.words[i + 1 :], _END]
        is_free = word.tag not in (None, "RB") and not _is_needed(word, before, after)
        is_wanted = headline.is_marked(word) if headline.marked else is_free
        if is_wanted and not (spare_people and _describes_a_person(word, before, after)):
            tag, allowed = _form(word, before, after)
            allowed = tuple(kind for kind in allowed if not (no_animals and kind == kinds.ANIMALS))
            yield Place(headline, word, Form(tag, allowed))


def _is_needed(word: Word, before: list[Word], after: list[Word]) -> bool:
    """Whether the following words need this particular word, as in "steps down" or "plans to"."""
    following = after[0].text.lower()
    if word.tag in _VERBS:
        lemmas = english.lemmas_of(word.text)
        noun_phrase = after[1:] if english.is_a("determiners", following) else after
        past_object = list(dropwhile(_is_in_noun_phrase, noun_phrase))
        return (
            any(english.is_a("verbs that take a clause", lemma) for lemma in lemmas)
            or english.is_a("clause openers", following)
            or following == "of"
            or after[0].tag == "VBG"
            or english.is_a("particles", past_object[0].text)
            or _starts_a_verb(past_object)
        )
    if word.tag in ("JJ", "JJR", "JJS"):
        return english.is_a("prepositions", following)
    return word.tag != NAME and bool(before) and following == "to" and _starts_a_verb(after)


def _starts_a_verb(words: list[Word]) -> bool:
    first, second = [*words, _END][:2]
    is_infinitive = first.text.lower() == "to" and (
        second.tag == "VB" or second.text.lower() == "be"
    )
    return is_infinitive or first.tag in ("VB", "VBZ") or english.is_a("auxiliaries", first.text)


def _form(word: Word, before: list[Word], after: list[Word]) -> Form:
    """Choose the inflection, and the kinds of word, that would be grammatical in this place."""
    if word.tag in _VERBS:
        return _verb_form(word, after[0])
    if word.tag in ("JJ", "JJR", "JJS"):
        return Form(word.tag, (kinds.ADJECTIVES,))
    countable = kinds.ANIMALS, kinds.COUNT
    if _is_plural(word, after[0]):
        return Form("NNS", (*countable, kinds.PLURAL))
    opener = next((w.text for w in before if not _is_in_noun_phrase(w)), "")
    is_head = not _is_in_noun_phrase(after[0])
    if is_head and english.is_a("singular determiners", opener):
        return Form("NN", countable)
    stands_alone = not (before and _is_in_noun_phrase(before[0]))
    if word.tag == NAME and stands_alone and not english.is_a("determiners", opener):
        if english.is_a("prepositions of place", opener):
            return Form("NN", (kinds.MASS, kinds.PLACE_NAMES))
        return Form("NN", (*countable, kinds.CHARACTERS))
    return Form("NN", (*countable, kinds.MASS))


def _verb_form(word: Word, following: Word) -> Form:
    assert word.tag is not None
    if word.tag == PAST:
        tags = english.tags_of(word.text.split()[-1]) & {"VBD", "VBN"}
        if "VBN" in tags:  # In a headline it is usually passive, and so has an object.
            return Form(PAST if len(tags) > 1 else "VBN", (kinds.TRANSITIVE,))
    is_last = following.text in ".,:;?!)|\u2014\u2013-"
    has_object = not (
        is_last or english.is_a("prepositions", following.text) or following.tag == "RB"
    )
    kind = kinds.TRANSITIVE if has_object else kinds.INTRANSITIVE
    return Form("VBD" if word.tag == PAST else word.tag, (kind,))


def _is_plural(word: Word, following: Word) -> bool:
    """Whether a word is plural. For a name, its verb decides: "Sanders calls", "Yankees beat"."""
    if word.tag != NAME:
        return word.tag == "NNS"
    verb = following.text.lower()
    if following.tag == "VBZ" or verb in ("is", "was", "has", "does"):
        return False
    if following.tag == "VB" or verb in ("are", "were", "have", "do", "'", "\u2019"):
        return verb.isalpha() or word.text.lower().endswith("s")
    return english.tags_of(word.text.split()[-1]) & {"NN", "NNS"} == {"NNS"}


def _is_in_noun_phrase(word: Word) -> bool:
    is_content = word.text[0].isalnum() and not english.is_function_word(word.text)
    return word.tag == NAME or (is_content and word.tag not in (*_VERBS, "RB"))


def _describes_a_person(word: Word, before: list[Word], after: list[Word]) -> bool:
    """Whether the word shares a noun phrase with a word such as "woman", or follows "woman is"."""
    phrase = [word]
    if word.tag not in _VERBS:
        left, right = (list(takewhile(_is_in_noun_phrase, side)) for side in (before, after))
        phrase = [*left[::-1], word, *right]
    linked = list(dropwhile(lambda other: not english.is_a("linking words", other.text), before))
    return any(subjects.person_in(" ".join(w.text for w in ws)) for ws in (phrase, linked[::-1]))
