"""A headline's words, with names joined and parts of speech found by the masked language model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.headlines import SPAN, checked_text, parse_edit
from humor_jax.inference.suggestions import english
from humor_jax.inference.suggestions.encoders import Proposer, Span
from humor_jax.inference.suggestions.vocabulary import PAST

NAME = "NNP"

_TOKEN = re.compile(
    r"(?:[A-Z]\.)+(?!\w)|(?:Mr|Mrs|Ms|Dr|St|Sen|Rep|Gov|Gen|Jr)\.|['\u2019][sS]\b"
    r"|\w+(?:(?:[-&.]|['\u2019](?![sS]\b))\w+)*|\S"
)
_SENTENCE_STARTS_AFTER = re.compile(r"(?:^|[:;.?!|\u2014\u2013\u2018\u201c(]|(?<!\S)['\"-])\s*$")
_TAGS = "NN", "NNS", "VB", "VBZ", "VBG", PAST, "JJ", "JJR", "JJS", "RB"
_MOST_READ = 24  # Words of one headline, since each takes a pass of the model.


@dataclass
class Word:
    start: int
    stop: int
    text: str
    tag: str | None = None  # None for punctuation, function words and unknown words.
    guesses: NDArray | None = None  # The model's log-probability of each token in its place.


@dataclass
class Headline:
    text: str
    marked: tuple[int, int] | None = None  # The start and stop of the only place to edit.
    words: list[Word] = field(default_factory=list)
    plain: str = ""  # The text with capitals for names alone, and of the same length.

    @classmethod
    def parse(cls, text: object) -> Self:
        """A plain headline, or one with a marked span. A ValueError says what is wrong with it."""
        if not isinstance(text, str):
            raise ValueError(f"a headline must be text, not {type(text).__name__}")
        text = checked_text(text, "headline")
        if not text:
            raise ValueError("the headline is empty")
        if not SPAN.search(text):
            return cls(text)
        edit = parse_edit(text, "-")
        return cls(edit.original, (len(edit.before), len(edit.before) + len(edit.word)))

    def around(self, word: Word) -> Span:
        start, stop = word.start, word.stop
        return Span(self.plain[:start], self.plain[start:stop], self.plain[stop:])

    def starts_sentence(self, word: Word) -> bool:
        before = self.text[: word.start]
        is_initial = re.search(r"\b[A-Z]\w{0,2}\. $", before)  # As in "U.S. " or "Sen. ".
        return bool(_SENTENCE_STARTS_AFTER.search(before)) and not is_initial

    @property
    def is_title_case(self) -> bool:
        """Names alone would not give a capital to nearly all of its common words."""
        capitals = [
            word[0].isupper()
            for word in re.findall(r"(?<=\W)[^\W\d_]{3,}", self.text)
            if _is_common(word) or (word[0].isupper() and english.is_function_word(word))
        ]
        return sum(capitals) > 0.85 * len(capitals)


class Tagger:
    def __init__(self, proposer: Proposer) -> None:
        self._proposer = proposer
        common = [word for word in proposer.token_of if word.islower() and _is_common(word)]
        self._tokens = np.array([proposer.token_of[word] for word in common], int)
        can_be = [[tag in tags for tag in _TAGS] for tags in map(_tags_of, common)]
        self._can_be = np.array(can_be, bool).reshape(-1, len(_TAGS))

    def read(self, headlines: Sequence[Headline]) -> None:
        """Fill in the `plain` text and the `words` of each."""
        self._restore_case(headlines)
        wanted = []
        for headline in headlines:
            headline.words = _join_marked(headline, _join_names(headline))
            own = [
                w for w in headline.words if w.tag or _is_common(w.text) or _is_marked(headline, w)
            ]
            own.sort(key=lambda word: not _is_marked(headline, word))
            wanted += [(headline, word) for word in own[:_MOST_READ]]
        guesses = self._proposer.guesses([headline.around(word) for headline, word in wanted])
        for (_, word), row in zip(wanted, guesses, strict=True):
            word.guesses, word.tag = row, word.tag or self._tag(word.text.split()[-1], row)
        for headline in headlines:
            _correct_tags(headline.words)

    def _restore_case(self, headlines: Sequence[Headline]) -> None:
        """Lower each capital that may be there for style, then put back those the model expects."""
        unsure = [(each, word) for each in headlines for word in _lower(each)[:_MOST_READ]]
        self._capitalise_names(unsure)
        # Once "White" is known for part of a name, "house" is seen to be the rest.
        self._capitalise_names([pair for pair in unsure if _is_beside_a_name(*pair)])

    def _capitalise_names(self, unsure: list[tuple[Headline, Word]]) -> None:
        guesses = self._proposer.guesses([headline.around(word) for headline, word in unsure])
        for (headline, word), row in zip(unsure, guesses, strict=True):
            capital, small = (
                row[self._proposer.token_of[text]] if text in self._proposer.token_of else -np.inf
                for text in (word.text.title(), word.text.lower())
            )
            if capital > small:
                _respell(headline, word, word.text.title())

    def _tag(self, word: str, guesses: NDArray) -> str | None:
        """Of the tags that it can have, the one that the model's guesses in its place have.

        Only a guess that can have just one of those tags tells them apart.
        """
        possible = [i for i, tag in enumerate(_TAGS) if tag in _tags_of(word)]
        if not possible:
            return None
        can_be = self._can_be[:, possible]
        telling = can_be & (can_be.sum(axis=1, keepdims=True) == 1)
        return _TAGS[possible[np.argmax(np.exp(guesses[self._tokens]) @ telling)]]


def _tags_of(word: str) -> set[str]:
    return {PAST if tag in ("VBD", "VBN") else tag for tag in english.tags_of(word)}


def _is_common(word: str) -> bool:
    return bool(english.tags_of(word)) and not english.is_function_word(word)


def _is_marked(headline: Headline, word: Word) -> bool:
    return (word.start, word.stop) == headline.marked


def _lower(headline: Headline) -> list[Word]:
    """Split it into words and start its plain text. Returns the words that may yet be names."""
    headline.words = [Word(*token.span(), token[0]) for token in _TOKEN.finditer(headline.text)]
    headline.plain, unsure = headline.text, []
    is_styled, is_upper = headline.is_title_case, headline.text.isupper()
    for word in headline.words:
        is_acronym = word.text.isupper() and len(word.text) > 1 and not is_upper
        if is_acronym or not (is_styled or headline.starts_sentence(word)):
            continue
        is_known = all(
            english.tags_of(p) or english.is_function_word(p) for p in word.text.split("-")
        )
        if is_known or not word.text[0].isalpha():
            _respell(headline, word, word.text.lower())
            if _is_common(word.text) and word.text[0].isupper():
                unsure.append(word)
        elif is_upper:
            _respell(headline, word, word.text.title())
    return unsure


def _is_beside_a_name(headline: Headline, word: Word) -> bool:
    before, own, after = headline.around(word)
    is_beside = re.search(r"\b[A-Z]\w+ $", before) or re.match(r" [A-Z]", after)
    return own.islower() and bool(is_beside) and headline.is_title_case


def _correct_tags(words: list[Word]) -> None:
    """Headlines are terser than the model's training text, so it misses some of their verbs."""
    has_verb = False
    edge = Word(0, 0, ".")
    for before, word, after in zip([edge, *words], words, [*words[1:], edge], strict=False):
        possible = _tags_of(word.text)
        describes = after.tag in ("NN", "NNS", "JJ", NAME)
        if word.tag == "VBG" and (before.tag == "JJ" or english.is_a("determiners", before.text)):
            word.tag = "JJ" if describes else "NN"
        elif word.tag == "NN" and "VB" in possible and before.text.lower() == "to":
            word.tag = "VB" if english.is_a("determiners", after.text) else "NN"
        elif word.tag == "NN" and "VB" in possible and not (has_verb or _is_verb(after)):
            if before.tag == "NNS" or (before.tag == NAME and before.text.endswith("s")):
                word.tag = "VB"  # As in "Pilots vote on contract".
        elif word.tag == "NNS" and "VBZ" in possible and not has_verb:
            has_object = describes or english.is_a("determiners", after.text)
            if before.tag in ("NN", NAME) and has_object:
                word.tag = "VBZ"  # As in "Ford recalls trucks".
        if word.tag == "NN" and "JJ" in possible and describes:
            word.tag = "JJ"
        has_verb = (has_verb or _is_verb(word)) and word.text not in ":;.?!"


def _is_verb(word: Word) -> bool:
    return word.tag in ("VB", "VBZ", PAST) or english.is_a("auxiliaries", word.text)


def _respell(headline: Headline, word: Word, text: str) -> None:
    if len(text) == len(word.text):  # A few letters, such as the German sharp s, change length.
        headline.plain = headline.plain[: word.start] + text + headline.plain[word.stop :]


def _join_names(headline: Headline) -> list[Word]:
    """Make one word of "Kamala Harris", "Bank of America" or "Leonardo da Vinci"."""
    joined: list[Word] = []
    for word in headline.words:
        if headline.plain[word.start].isupper() and word.text != "I":
            word.tag = NAME
            tags = [other.tag for other in joined[-2:]]
            if tags == [NAME, None] and english.is_a("joiners of names", joined[-1].text):
                joined.pop()
            if joined and joined[-1].tag == NAME:
                start = joined.pop().start
                word = Word(start, word.stop, headline.text[start : word.stop], NAME)
        joined.append(word)
    return joined


def _join_marked(headline: Headline, words: list[Word]) -> list[Word]:
    """Make one word of the marked span, whatever words it cuts across."""
    if headline.marked is None:
        return words
    start, stop = headline.marked
    inside = [word for word in words if word.start < stop and start < word.stop]
    marked = Word(start, stop, headline.text[start:stop], inside[-1].tag)
    return sorted([marked, *(w for w in words if w not in inside)], key=lambda word: word.start)
