"""Finding the part of speech of each word in a headline, with a masked language model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from humor_jax.suggestions import english
from humor_jax.suggestions.encoders import Proposer
from humor_jax.suggestions.headline import MOST_READ, Headline, Word
from humor_jax.suggestions.names import NAME, split_into_words
from humor_jax.suggestions.vocabulary import PAST

_TAGS = "NN", "NNS", "VB", "VBZ", "VBG", PAST, "JJ", "JJR", "JJS", "RB"


class Tagger:
    def __init__(self, proposer: Proposer) -> None:
        self._proposer = proposer
        common = [
            word for word in proposer.token_of if word.islower() and english.is_content_word(word)
        ]
        self._tokens = np.array([proposer.token_of[word] for word in common], int)
        can_be = [[tag in tags for tag in _TAGS] for tags in map(_tags_of, common)]
        self._can_be = np.array(can_be, bool).reshape(-1, len(_TAGS))

    def read(self, headlines: Sequence[Headline]) -> None:
        """Fill in the `plain` text and the tagged `words` of each headline."""
        split_into_words(headlines, self._proposer)
        wanted = []
        for headline in headlines:
            own = [
                w
                for w in headline.words
                if w.tag or english.is_content_word(w.text) or headline.is_marked(w)
            ]
            own.sort(key=lambda word: not headline.is_marked(word))
            wanted += [(headline, word) for word in own[:MOST_READ]]
        guesses = self._proposer.guesses([headline.around(word) for headline, word in wanted])
        for (_, word), row in zip(wanted, guesses, strict=True):
            word.guesses, word.tag = row, word.tag or self._tag(word.text.split()[-1], row)
        for headline in headlines:
            _correct_tags(headline.words)

    def _tag(self, word: str, guesses: NDArray) -> str | None:
        """Choose among the tags that the dictionary allows for a word, such as noun or verb.

        The words that the model would put in its place vote with their probabilities. A word votes
        only if it can have exactly one of those tags.
        """
        possible = [i for i, tag in enumerate(_TAGS) if tag in _tags_of(word)]
        if not possible:
            return None
        can_be = self._can_be[:, possible]
        telling = can_be & (can_be.sum(axis=1, keepdims=True) == 1)
        return _TAGS[possible[np.argmax(np.exp(guesses[self._tokens]) @ telling)]]


def _tags_of(word: str) -> set[str]:
    return {PAST if tag in ("VBD", "VBN") else tag for tag in english.tags_of(word)}


def _correct_tags(words: list[Word]) -> None:
    """Correct the tagger's usual mistakes by rule. In terse headlines it often misses the verb."""
    has_verb = False
    edge = Word(0, 0, ".")
    for before, word, after in zip([edge, *words], words, [*words[1:], edge], strict=False):
        possible = _tags_of(word.text)
        describes = after.tag in ("NN", "NNS", "JJ", NAME)
        if word.tag == "VBG" and (before.tag == "JJ" or english.is_a("determiners", before.text)):
            word.tag = "JJ" if describes else "NN"  # As in "cheap parking".
        elif word.tag == "NN" and "VB" in possible and before.text.lower() == "to":
            if english.is_a("determiners", after.text):
                word.tag = "VB"  # As in "to pass a law".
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
