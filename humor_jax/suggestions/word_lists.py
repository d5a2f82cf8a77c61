"""Reading the packaged word lists, and finding their entries in a text."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from itertools import product

_LONGEST_PHRASE = 4  # The most words that an entry may have.


def read_packaged(name: str) -> str:
    """Return the text of a file in lists/, without its comments."""
    return re.sub(r"(?m)^#.*\n", "", (files(__package__) / "lists" / name).read_text("utf-8"))


@cache
def sections(name: str) -> dict[str, list[str]]:
    """Return the entries under each `[heading]` of a packaged list."""
    _, *parts = re.split(r"(?m)^\[(.+)\]$", read_packaged(name))
    return {title: body.split() for title, body in zip(parts[::2], parts[1::2], strict=True)}


def plain_words(text: str) -> list[str]:
    """Split a text into words and numbers, in lower case and without accents or hidden marks."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    visible = "".join(char for char in letters if unicodedata.category(char) not in ("Mn", "Cf"))
    return re.findall(r"[^\W_]+", visible)


class Phrases:
    """A set of list entries that can be searched for in a text.

    In an entry, `_` joins the words of a phrase, and a `*` at either end stands for any letters.
    `spellings` gives the forms in which each word of an entry also matches.
    """

    def __init__(
        self, entries: Iterable[str], spellings: Callable[[str], Iterable[str]] = lambda w: [w]
    ) -> None:
        phrases = {
            " ".join(words)
            for entry in entries
            for words in product(*map(spellings, entry.split("_")))
        }
        self._whole = phrases
        self._starts = tuple(phrase[:-1] for phrase in phrases if phrase.endswith("*"))
        self._ends = tuple(phrase[1:] for phrase in phrases if phrase.startswith("*"))

    def __contains__(self, phrase: str) -> bool:
        is_whole = phrase in self._whole
        return is_whole or phrase.startswith(self._starts) or phrase.endswith(self._ends)

    def find(self, words: list[str]) -> str | None:
        """Return the shortest run of `words` that is an entry, or None."""
        return next((" ".join(words[run]) for run in self._matches(words)), None)

    def removed_from(self, words: list[str]) -> list[str]:
        """Return `words`, with a neutral word in place of each one that is part of an entry."""
        left = list(words)
        for run in self._matches(words):
            left[run] = ["thing"] * len(left[run])
        return left

    def _matches(self, words: list[str]) -> Iterable[slice]:
        lengths = range(1, _LONGEST_PHRASE + 1)
        runs = (slice(i, i + n) for n in lengths for i in range(len(words) - n + 1))
        return (run for run in runs if " ".join(words[run]) in self)
