"""One edit of one headline, or one whole text."""

import re
import unicodedata
from typing import Any, NamedTuple

MAX_HEADLINE = 1_000  # Characters. The task's longest has about 170.
MAX_EDIT = 200
MAX_TEXT = 100_000  # An encoder's tokens usually run out first.

# Scraped headlines hold HTML. Its line breaks are spaces, and its tags mark no span.
_LINE_BREAK = re.compile("<(?:br|BR) */>")
SPAN = re.compile(r"<(?!(?:br|BR|hr|wbr) */>|\w+ +[\w-]+=)([^<]*?)/>")
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b"))
_UNDECODED = re.compile("[\ud800-\udfff]")


class Edit(NamedTuple):
    """A headline cut at its span, and what goes in the span's place.

    A whole text is an edit whose span is everything, and is replaced by itself.
    """

    before: str
    word: str
    after: str
    replacement: str

    @property
    def is_whole(self) -> bool:
        return not (self.before or self.after) and self.word == self.replacement

    @property
    def original(self) -> str:
        return self.before + self.word + self.after

    @property
    def marked(self) -> str:
        return f"{self.before}<{self.word}/>{self.after}"

    @property
    def edited(self) -> str:
        return self.before + self.replacement + self.after

    @property
    def headline(self) -> str:
        """What all edits of one headline share, wherever their spans fall."""
        return self.original.replace(" ", "")


def named(edit: Edit, is_whole_text: bool) -> dict[str, Any]:
    """Its cells, as a file would have them."""
    if is_whole_text:
        return {"text": edit.word}
    return {"original": edit.marked, "edit": edit.replacement}


def tidy(text: str) -> str:
    """Single plain spaces and composed accents: either would otherwise change the tokens."""
    if text.isprintable() and "  " not in text:  # Then its only spaces are single and plain.
        return unicodedata.normalize("NFC", text.strip())
    text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def checked_text(text: str, what: str) -> str:
    limit = {"edit": MAX_EDIT, "text": MAX_TEXT}.get(what, MAX_HEADLINE)
    if len(text) > limit:
        raise ValueError(f"the {what} has {len(text):,} characters; the limit is {limit:,}")
    if not text.isascii() and _UNDECODED.search(text):
        raise ValueError(f"the {what} holds bytes that are not Unicode text")
    return tidy(_LINE_BREAK.sub(" ", text) if what.endswith("headline") else text)


def parse_text(text: str) -> Edit:
    if not (text := checked_text(text, "text")):
        raise ValueError("the text is empty")
    return Edit("", text, "", text)


def parse_edit(headline: str, replacement: str) -> Edit:
    """Split `Senate passes <budget/> bill`. A ValueError says what is wrong with it."""
    headline, replacement = checked_text(headline, "headline"), checked_text(replacement, "edit")
    spans = list(SPAN.finditer(headline))
    if len(spans) != 1:
        found = f"{len(spans)} spans" if spans else "no span"
        raise ValueError(f"the headline has {found}; mark exactly one, as in <word/>")
    (span,) = spans
    if not span[1].strip():
        raise ValueError("the span is empty")
    if not replacement:
        raise ValueError("the edit is empty")
    return Edit(headline[: span.start()], span[1].strip(), headline[span.end() :], replacement)
