"""A headline and its words, which names.py and tagging.py fill in."""

import re
from dataclasses import dataclass, field
from typing import Self

from numpy.typing import NDArray

from humor_jax.preprocessing import SPAN, checked_text, parse_edit
from humor_jax.suggestions import english
from humor_jax.suggestions.encoders import Span

MOST_READ = 24  # The most words to analyse in a headline. Each costs a pass of the language model.
_SENTENCE_STARTS_AFTER = re.compile(r"(?:^|[:;.?!|\u2014\u2013\u2018\u201c(]|(?<!\S)['\"-])\s*$")


@dataclass
class Word:
    """A word, a name or a punctuation mark, at `start:stop` in the text of its headline."""

    start: int
    stop: int
    text: str
    tag: str | None = None  # None for punctuation, function words and unknown words.
    guesses: NDArray | None = None  # The log-probability of every token in this word's place.


@dataclass
class Headline:
    text: str
    marked: tuple[int, int] | None = None  # The start and stop of the span, if the user marked one.
    words: list[Word] = field(default_factory=list)
    plain: str = ""  # The text with capitals only on names. Its characters keep their positions.

    @classmethod
    def parse(cls, text: object) -> Self:
        """Parse a headline with or without a marked span. A ValueError says what is wrong."""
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

    def is_marked(self, word: Word) -> bool:
        return (word.start, word.stop) == self.marked

    def starts_sentence(self, word: Word) -> bool:
        before = self.text[: word.start]
        is_initial = re.search(r"\b[A-Z]\w{0,2}\. $", before)  # As in "U.S. " or "Sen. ".
        return bool(_SENTENCE_STARTS_AFTER.search(before)) and not is_initial

    @property
    def is_title_case(self) -> bool:
        """Whether the headline is in title case: nearly all its dictionary words have a capital."""
        capitals = [
            word[0].isupper()
            for word in re.findall(r"(?<=\W)[^\W\d_]{3,}", self.text)
            if english.is_content_word(word)
            or (word[0].isupper() and english.is_function_word(word))
        ]
        return sum(capitals) > 0.85 * len(capitals)
