"""Splitting headlines into words, so that a name is one word however it is capitalised."""

import re
from collections.abc import Sequence

import numpy as np

from humor_jax.suggestions import english
from humor_jax.suggestions.encoders import Proposer
from humor_jax.suggestions.headline import MOST_READ, Headline, Word

NAME = "NNP"  # The tag of a name.

_TOKEN = re.compile(
    r"(?:[A-Z]\.)+(?!\w)|(?:Mr|Mrs|Ms|Dr|St|Sen|Rep|Gov|Gen|Jr)\.|['\u2019][sS]\b"
    r"|\w+(?:(?:[-&.]|['\u2019](?![sS]\b))\w+)*|\S"
)


def split_into_words(headlines: Sequence[Headline], proposer: Proposer) -> None:
    """Fill in the `words` and the `plain` text of each headline.

    A capital does not show a name at the start of a sentence or in title case. Such capitals are
    first lowered, and then put back wherever the language model finds a capital more likely.
    """
    unsure = [(each, word) for each in headlines for word in _lower(each)[:MOST_READ]]
    _capitalise_names(unsure, proposer)
    # A second pass finishes names. Once "White" has its capital back, "House" may get one too.
    _capitalise_names([pair for pair in unsure if _is_beside_a_name(*pair)], proposer)
    for headline in headlines:
        headline.words = _join_marked(headline, _join_names(headline))


def _capitalise_names(unsure: list[tuple[Headline, Word]], proposer: Proposer) -> None:
    guesses = proposer.guesses([headline.around(word) for headline, word in unsure])
    for (headline, word), row in zip(unsure, guesses, strict=True):
        capital, small = (
            row[proposer.token_of[text]] if text in proposer.token_of else -np.inf
            for text in (word.text.title(), word.text.lower())
        )
        if capital > small:
            _respell(headline, word, word.text.title())


def _lower(headline: Headline) -> list[Word]:
    """Split a headline into words, and lower the capitals that may be there only for style.

    Return the lowered words that could still be names.
    """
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
            if english.is_content_word(word.text) and word.text[0].isupper():
                unsure.append(word)
        elif is_upper:
            _respell(headline, word, word.text.title())
    return unsure


def _is_beside_a_name(headline: Headline, word: Word) -> bool:
    before, own, after = headline.around(word)
    is_beside = re.search(r"\b[A-Z]\w+ $", before) or re.match(r" [A-Z]", after)
    return own.islower() and bool(is_beside) and headline.is_title_case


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
    """Make one word of the marked span, in place of all the words that it overlaps."""
    if headline.marked is None:
        return words
    start, stop = headline.marked
    inside = [word for word in words if word.start < stop and start < word.stop]
    marked = Word(start, stop, headline.text[start:stop], inside[-1].tag)
    return sorted([marked, *(w for w in words if w not in inside)], key=lambda word: word.start)
