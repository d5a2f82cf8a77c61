"""Finding the edit in two plain headlines."""

import re
from collections.abc import Sequence

from humor_jax.data.headlines import SPAN, Edit, checked_text, parse_edit
from humor_jax.errors import HumorJaxError

_TOKEN = re.compile(r"\.{3}|--|``|''|[\w\u0300-\u036f]+|\S")
_ONE_WORD = re.compile(r"\b(?:[^\W\d]\.){2,}|\d+(?:[.,]\d+)+")  # U.S. and 1,000
_SAME = {
    **dict.fromkeys("\u2018\u2019\u201a\u2032`\u00b4", "'"),
    **dict.fromkeys([*"\u201c\u201d\u201e\u2033", "``", "''"], '"'),
    **dict.fromkeys([*"\u2010\u2011\u2013\u2014", "--"], "-"),
    "\u2026": "...",
}
_MARK = "mark the span, as in <word/>, and give the edit alone"


def find_edit(original: str, edited: str) -> Edit:
    """The shortest run of whole words that differs. A ValueError says why there is none."""
    original, edited = checked_text(original, "headline"), checked_text(edited, "edited headline")
    original, edited = (SPAN.sub(r"\1", text) for text in (original, edited))
    old, new = (list(_TOKEN.finditer(text)) for text in (original, edited))
    a, b = ([_SAME.get(token[0], token[0].casefold()) for token in side] for side in (old, new))
    if a == b:
        raise ValueError("the two headlines are the same, apart from case, quotes and spacing")
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    removed, added = a[head : len(a) - tail], b[head : len(b) - tail]
    between = set(_words(removed)) & set(_words(added))
    kept = len(_words(a[:head] + a[len(a) - tail :])) + len(between)
    if 3 * kept < len(_words(a)) or not (a and b):
        raise ValueError(f"the headline has no span, and the edit keeps little of it; {_MARK}")
    if not (removed and added):
        change = f"inserts {' '.join(added)!r}" if added else f"deletes {' '.join(removed)!r}"
        raise ValueError(f"the headline has no span, and the edit only {change}; {_MARK}")
    if between:
        change = f"makes two separate changes, either side of {min(between)!r}"
        raise ValueError(f"the headline has no span, and the edit {change}; {_MARK}")
    for word in _ONE_WORD.finditer(original):
        if word.start() < old[-1 - tail].end() and old[head].start() < word.end():
            head = min(head, sum(token.end() <= word.start() for token in old))
            tail = min(tail, sum(token.start() >= word.end() for token in old))
    start, stop = old[head].start(), old[-1 - tail].end()
    replacement = checked_text(edited[new[head].start() : new[-1 - tail].end()], "edit")
    return Edit(original[:start], original[start:stop], original[stop:], replacement)


def parse_edits(headlines: Sequence[str], edits: Sequence[str]) -> list[Edit]:
    """With a marked headline, an edit is the replacement. With a plain one, it is a headline."""
    if len(headlines) != len(edits):
        raise HumorJaxError(f"There are {len(headlines)} headlines but {len(edits)} edits.")
    parsed = []
    for number, (headline, edit) in enumerate(zip(headlines, edits, strict=True), 1):
        try:
            if not (isinstance(headline, str) and isinstance(edit, str)):
                raise ValueError(f"expected text, not {headline!r} and {edit!r}")
            is_marked = SPAN.search(checked_text(headline, "headline"))
            parsed.append((parse_edit if is_marked else find_edit)(headline, edit))
        except ValueError as error:
            raise HumorJaxError(f"Edit {number}: {error}.") from None
    return parsed


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def _words(tokens: Sequence[str]) -> list[str]:
    return [token for token in tokens if token[0].isalnum()]
