"""Finding the edit where a whole edited headline is given."""

import re
from collections.abc import Sequence

from humor_jax.data.headlines import SPAN, Edit, checked_text, parse_edit, parse_text
from humor_jax.errors import HumorJaxError

Tokens = Sequence[re.Match[str]]

# An abbreviation such as U.S., a number such as 1,000, a word, or a punctuation mark.
_TOKEN = re.compile(
    r"[^\W\d](?:\.[^\W\d])+\b\.?|\d+(?:[.,]\d+)+\w*|[\w\u0300-\u036f]+|\.{3}|--|``|''|\S"
)
_SAME = {
    **dict.fromkeys("\u2018\u2019\u201a\u2032`\u00b4", "'"),
    **dict.fromkeys([*"\u201c\u201d\u201e\u2033", "``", "''"], '"'),
    **dict.fromkeys([*"\u2010\u2011\u2013\u2014", "--"], "-"),
    "\u2026": "...",
}
_STOPS = {".", "!", "?", "..."}
_PUNCTUATION = _STOPS | set(",;:'\"-()")
_MARK = "mark the span, as in <word/>, and give the edit alone"


def parse_edits(headlines: Sequence[str], edits: Sequence[str]) -> list[Edit]:
    """Each headline is marked, or else plain with a whole edited headline for its edit."""
    if len(headlines) != len(edits):
        raise HumorJaxError(f"There are {len(headlines)} headlines but {len(edits)} edits.")
    parsed = []
    for number, (headline, edit) in enumerate(zip(headlines, edits, strict=True), 1):
        try:
            if not (isinstance(headline, str) and isinstance(edit, str)):
                raise ValueError(f"expected text, not {headline!r} and {edit!r}")
            parsed.append(read_either(headline, edit))
        except ValueError as error:
            raise HumorJaxError(f"Edit {number}: {error}.") from None
    return parsed


def parse_texts(texts: Sequence[str]) -> list[Edit]:
    parsed = []
    for number, text in enumerate(texts, 1):
        try:
            if not isinstance(text, str):
                raise ValueError(f"expected text, not {text!r}")
            parsed.append(parse_text(text))
        except ValueError as error:
            raise HumorJaxError(f"Text {number}: {error}.") from None
    return parsed


def read_either(headline: str, edit: str) -> Edit:
    """`read_edit` if the headline is marked, and otherwise `find_edit`."""
    marks = SPAN.finditer(checked_text(headline, "headline"))
    is_marked = any(mark[0] not in edit or mark[0] == edit for mark in marks)
    return (read_edit if is_marked else find_edit)(headline, edit)


def read_edit(headline: str, edit: str) -> Edit:
    """A marked headline, with its span's replacement or with the whole edited headline."""
    if len(edit.split(maxsplit=1)) < 2:
        return parse_edit(headline, edit)
    marked = parse_edit(headline, "x")
    edited = _unmarked(checked_text(edit, "edited headline"), headline)
    new = _without_punctuation(_tokens(edited))
    before, after = (_keys(_without_punctuation(_tokens(t))) for t in (marked.before, marked.after))
    keys, end = _keys(new), len(new) - len(after)
    outside = keys[: len(before)] + keys[end:]
    if outside and outside == before + after and len(before) < end:
        return parse_edit(headline, edited[new[len(before)].start() : new[end - 1].end()])
    around = before + after
    # A phrase may repeat a few of the headline's words, but seldom starts or ends as it does.
    same_end = around and keys and (keys[0] == around[0] or keys[-1] == around[-1])
    repeated = sum(key in keys for key in around)
    if repeated > max(1 if same_end else 3, len(around) / 2) and len(keys) >= len(around):
        raise ValueError("the edit is a whole headline that differs outside the marked span")
    return parse_edit(headline, edit)


def find_edit(original: str, edited: str) -> Edit:
    """The shortest run of whole words that differs. A ValueError says why there is none."""
    original, edited = checked_text(original, "headline"), checked_text(edited, "edited headline")
    original, edited = _unmarked(original, edited), _unmarked(edited, original)
    old, new = _tokens(original), _tokens(edited)
    if _ends_in_a_stop(old) != _ends_in_a_stop(new):
        old, new = (side[:-1] if _ends_in_a_stop(side) else side for side in (old, new))
    removed, added = _differing(old, new)
    if _shared_words(removed, added):  # One of the two changes may be only of punctuation.
        old, new = _without_punctuation(old), _without_punctuation(new)
        removed, added = _differing(old, new)
    if not (removed or added):
        raise ValueError("the two headlines are the same, apart from case, quotes and spacing")
    between, words = _shared_words(removed, added), len(_words(_keys(old)))
    if not (removed and added):
        removed, added = _differing(old, new, with_joined_word=True)
    if 3 * (words - len(_words(_keys(removed))) + len(between)) < words or not (old and new):
        change = "keeps little of it"
    elif not (removed and added):
        change = f"only {'inserts' if added else 'deletes'} {' '.join(_keys(added or removed))!r}"
    elif between:
        change = f"makes two separate changes, either side of {min(between)!r}"
    else:
        start, stop = removed[0].start(), removed[-1].end()
        replacement = checked_text(edited[added[0].start() : added[-1].end()], "edit")
        return Edit(original[:start], original[start:stop], original[stop:], replacement)
    raise ValueError(f"the headline has no span, and the edit {change}; {_MARK}")


def _differing(old: Tokens, new: Tokens, with_joined_word: bool = False) -> tuple[Tokens, Tokens]:
    """What is left of each, without the tokens that they share at their starts and ends."""
    a, b = _keys(old), _keys(new)
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    longer = max(old, new, key=len)
    end = len(longer) - tail
    # A piece that is joined to a word, as in "vice" to "vice-president", changes that word.
    if with_joined_word and _without_punctuation(longer[head:end]):
        if head and longer[head - 1].end() == longer[head].start() and _words(a[head - 1 : head]):
            head -= 1
        elif tail and longer[end - 1].end() == longer[end].start() and _words(a[-tail:][:1]):
            tail -= 1
    return old[head : len(old) - tail], new[head : len(new) - tail]


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def _shared_words(old: Tokens, new: Tokens) -> set[str]:
    return set(_words(_keys(old))) & set(_words(_keys(new)))


def _unmarked(text: str, other: str) -> str:
    """Without the marks of a span. A tag that the `other` headline has too is part of the text."""
    return SPAN.sub(lambda mark: mark[0] if mark[0] in other else mark[1], text)


def _tokens(text: str) -> Tokens:
    return list(_TOKEN.finditer(text))


def _keys(tokens: Tokens) -> list[str]:
    """Equal for tokens that differ in case, in the kind of quote or dash, or as U.S and U.S. do."""
    texts = (token[0] for token in tokens)
    return [t.casefold().rstrip(".") if t[0].isalnum() else _SAME.get(t, t) for t in texts]


def _words(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key[0].isalnum()]


def _without_punctuation(tokens: Tokens) -> Tokens:
    return [t for t, key in zip(tokens, _keys(tokens), strict=True) if key not in _PUNCTUATION]


def _ends_in_a_stop(tokens: Tokens) -> bool:
    return bool(_STOPS.intersection(_keys(tokens[-1:])))
