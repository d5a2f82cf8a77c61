"""From a headline and its edit, or from a whole text, to the token sequences that an encoder reads.

Training, scoring and the `score.py` of every ONNX export run this same code, so they cannot read a
row differently. An export carries a copy of it, and so it may import only the standard library.

There are three steps, in the order of this file:

1. `read_edit`, `find_edit` and `parse_text` turn the cells of a row into an `Edit`.
2. A `Tokenizer` turns a text into token ids, and finds the tokens of the span.
3. `build_views` makes the views of each edit: the edited headline and, if the recipe asks for it,
   the original headline or the headline with its span masked.

Bad input raises a ValueError whose message is a clause, which the caller puts after the row's name.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# Step 1: parsing.

MAX_HEADLINE = 1_000  # In characters. The task's longest headline has about 170.
MAX_EDIT = 200
MAX_TEXT = 100_000

# Scraped headlines hold HTML. Its line breaks count as spaces, and its other tags are not spans.
_LINE_BREAK = re.compile("<(?:br|BR) */>")
SPAN = re.compile(r"<(?!(?:br|BR|hr|wbr) */>|\w+ +[\w-]+=)([^<]*?)/>")
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b"))
_UNDECODED = re.compile("[\ud800-\udfff]")
# This stands between a prompt and its text. `tidy` leaves no line break in any other place.
_END_OF_PROMPT = "\n"


class Edit(NamedTuple):
    """A headline cut at its span (`word`), and the text that replaces the span.

    A whole text is stored as an edit too: its span is the entire text, which replaces itself. Its
    prompt, if it has one, stands in `before`.
    """

    before: str
    word: str
    after: str
    replacement: str

    @property
    def is_whole(self) -> bool:
        """Whether this is a whole text, with or without a prompt, and not an edited headline."""
        starts_at_span = not self.before or self.before.endswith(_END_OF_PROMPT)
        return starts_at_span and not self.after and self.word == self.replacement

    @property
    def prompt(self) -> str:
        """The prompt that `parse_text` was given. It is empty for an edited headline."""
        return self.before[:-1] if self.before.endswith(_END_OF_PROMPT) else ""

    @property
    def original(self) -> str:
        return self.before + self.word + self.after

    @property
    def marked(self) -> str:
        """The original headline as a file spells it: `Senate passes <budget/> bill`."""
        return f"{self.before}<{self.word}/>{self.after}"

    @property
    def edited(self) -> str:
        return self.before + self.replacement + self.after

    @property
    def headline(self) -> str:
        """A key that is equal for all edits of one headline, wherever their spans fall."""
        return self.original.replace(" ", "")


def named(edit: Edit, is_whole_text: bool) -> dict[str, Any]:
    """The edit as the cells of a row, under the usual names of their columns."""
    if is_whole_text:
        return ({"prompt": edit.prompt} if edit.prompt else {}) | {"text": edit.word}
    return {"original": edit.marked, "edit": edit.replacement}


def column_key(name: Any) -> str:
    """A name without case or punctuation, so that `Mean Grade` and `mean_grade` are `meanGrade`."""
    return re.sub(r"[\W_]", "", "" if name is None else str(name).lower())


def tidy(text: str) -> str:
    """Collapse white space, drop invisible marks and compose accents, so they change no tokens."""
    if text.isprintable() and "  " not in text:  # The common case: its spaces are already tidy.
        return unicodedata.normalize("NFC", text.strip())
    text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def checked_text(text: str, what: str) -> str:
    """Tidy a text after checking its length. `what` picks the limit, and names it in errors."""
    limit = {"edit": MAX_EDIT, "text": MAX_TEXT, "prompt": MAX_TEXT}.get(what, MAX_HEADLINE)
    if len(text) > limit:
        raise ValueError(f"the {what} has {len(text):,} characters; the limit is {limit:,}")
    if not text.isascii() and _UNDECODED.search(text):
        raise ValueError(f"the {what} holds bytes that are not Unicode text")
    return tidy(_LINE_BREAK.sub(" ", text) if what.endswith("headline") else text)


class EmptyTextError(ValueError):
    """A row's text is empty. Training leaves the row out, and does not refuse the file for it."""


def parse_text(text: str, prompt: str = "") -> Edit:
    """A whole text, such as a joke. The encoder reads the prompt first, on a line of its own."""
    if not (text := checked_text(text, "text")):
        raise EmptyTextError("the text is empty")
    prompt = prompt and checked_text(prompt, "prompt")
    return Edit(prompt and prompt + _END_OF_PROMPT, text, "", text)


def parse_cells(text: str | list[Any], prompt: str | list[Any] = "") -> Edit:
    """Like `parse_text`, but either cell may also be a list of chat messages, as TRL has them.

    The last message of `text` is the text, and the earlier ones follow the prompt. If they already
    contain the prompt, it is not read twice.
    """
    if isinstance(prompt, list):
        prompt = " ".join(map(_content, prompt))
    if isinstance(text, list):
        *earlier, text = list(map(_content, text)) or [""]
        history = " ".join(earlier)
        prompt = history if tidy(prompt) in tidy(history) else f"{prompt} {history}"
    assert isinstance(text, str)
    return parse_text(text, prompt)


def _content(message: Any) -> str:
    """A message's content is a text, or a list of parts of which those of type text are read."""
    content: Any = message.get("content", 0) if isinstance(message, dict) else 0
    if isinstance(content, str | None):
        return content or ""
    try:
        return " ".join(part["text"] for part in content if part["type"] == "text")
    except (TypeError, LookupError):
        raise ValueError("a cell holds a list that is not of chat messages with content") from None


def parse_edit(headline: str, replacement: str) -> Edit:
    """Cut a headline such as `Senate passes <budget/> bill` at its one marked span."""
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


# An edit may also be given as the whole edited headline. The two headlines are then compared piece
# by piece. A piece is an abbreviation (U.S.), a number (1,000), a word or a punctuation mark.
_PIECE = re.compile(
    r"[^\W\d](?:\.[^\W\d])+\b\.?|\d+(?:[.,]\d+)+\w*|[\w\u0300-\u036f]+|\.{3}|--|``|''|\S"
)
_Pieces = Sequence[re.Match[str]]
_PLAIN_PUNCTUATION = {
    **dict.fromkeys("\u2018\u2019\u201a\u2032`\u00b4", "'"),
    **dict.fromkeys([*"\u201c\u201d\u201e\u2033", "``", "''"], '"'),
    **dict.fromkeys([*"\u2010\u2011\u2013\u2014", "--"], "-"),
    "\u2026": "...",
}
_STOPS = {".", "!", "?", "..."}
_PUNCTUATION = _STOPS | set(",;:'\"-()")
_HOW_TO_MARK = "mark the span, as in <word/>, and give the edit alone"


def read_either(headline: str, edit: str) -> Edit:
    """Use `read_edit` if the headline has a marked span, and `find_edit` if it has none."""
    marks = SPAN.finditer(checked_text(headline, "headline"))
    is_marked = any(mark[0] not in edit or mark[0] == edit for mark in marks)
    return (read_edit if is_marked else find_edit)(headline, edit)


def read_edit(headline: str, edit: str) -> Edit:
    """Parse a marked headline. `edit` is the span's replacement or the whole edited headline."""
    if len(edit.split(maxsplit=1)) < 2:
        return parse_edit(headline, edit)
    marked = parse_edit(headline, "x")
    edited = _unmarked(checked_text(edit, "edited headline"), headline)
    new = _without_punctuation(_pieces(edited))
    before, after = (_keys(_without_punctuation(_pieces(t))) for t in (marked.before, marked.after))
    keys, end = _keys(new), len(new) - len(after)
    outside = keys[: len(before)] + keys[end:]
    if outside and outside == before + after and len(before) < end:
        return parse_edit(headline, edited[new[len(before)].start() : new[end - 1].end()])
    around = before + after
    # A replacement may repeat a few of the headline's words, but seldom its first or last word.
    same_end = around and keys and (keys[0] == around[0] or keys[-1] == around[-1])
    repeated = sum(key in keys for key in around)
    if repeated > max(1 if same_end else 3, len(around) / 2) and len(keys) >= len(around):
        raise ValueError("the edit is a whole headline that differs outside the marked span")
    return parse_edit(headline, edit)


def find_edit(original: str, edited: str) -> Edit:
    """Compare two unmarked headlines. The span is the shortest run of words that differs."""
    original, edited = checked_text(original, "headline"), checked_text(edited, "edited headline")
    original, edited = _unmarked(original, edited), _unmarked(edited, original)
    old, new = _pieces(original), _pieces(edited)
    if _ends_in_a_stop(old) != _ends_in_a_stop(new):
        old, new = (side[:-1] if _ends_in_a_stop(side) else side for side in (old, new))
    removed, added = _differing(old, new)
    if _shared_words(removed, added):  # There are two changes, but one may be mere punctuation.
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
    raise ValueError(f"the headline has no span, and the edit {change}; {_HOW_TO_MARK}")


def _differing(
    old: _Pieces, new: _Pieces, with_joined_word: bool = False
) -> tuple[_Pieces, _Pieces]:
    """The pieces of each headline that remain once their common start and end are removed."""
    a, b = _keys(old), _keys(new)
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    longer = max(old, new, key=len)
    end = len(longer) - tail
    # An insertion that is joined to a word, as in "vice" to "vice-president", changes that word.
    if with_joined_word and _without_punctuation(longer[head:end]):
        if head and longer[head - 1].end() == longer[head].start() and _words(a[head - 1 : head]):
            head -= 1
        elif tail and longer[end - 1].end() == longer[end].start() and _words(a[-tail:][:1]):
            tail -= 1
    return old[head : len(old) - tail], new[head : len(new) - tail]


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def _shared_words(old: _Pieces, new: _Pieces) -> set[str]:
    return set(_words(_keys(old))) & set(_words(_keys(new)))


def _unmarked(text: str, other: str) -> str:
    """Remove the marks around a span. A tag that `other` has too is ordinary text, and stays."""
    return SPAN.sub(lambda mark: mark[0] if mark[0] in other else mark[1], text)


def _pieces(text: str) -> _Pieces:
    return list(_PIECE.finditer(text))


def _keys(pieces: _Pieces) -> list[str]:
    """Spell pieces for comparison, ignoring case, a final full stop and kinds of quote or dash."""
    texts = (piece[0] for piece in pieces)
    return [
        text.casefold().rstrip(".") if text[0].isalnum() else _PLAIN_PUNCTUATION.get(text, text)
        for text in texts
    ]


def _words(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key[0].isalnum()]


def _without_punctuation(pieces: _Pieces) -> _Pieces:
    return [p for p, key in zip(pieces, _keys(pieces), strict=True) if key not in _PUNCTUATION]


def _ends_in_a_stop(pieces: _Pieces) -> bool:
    return bool(_STOPS.intersection(_keys(pieces[-1:])))


# Step 2: tokenizing.

Parts = tuple[str, str, str]  # The text before a span, the span, and the text after it.
Encoded = tuple[list[int], list[tuple[int, int]]]  # Token ids, and the characters that each covers.


class Spanned(NamedTuple):
    """The token ids of a text, without special tokens. The span's tokens are `ids[start:stop]`."""

    ids: list[int]
    start: int
    stop: int


class Tokenizer(ABC):
    """Finds a span's tokens by character offsets. A subclass says how a text is split."""

    mask: int
    unknown: int
    max_length: int  # The most tokens that the encoder takes, special tokens included.
    # The special tokens before and after a sequence, and between the two texts of a pair.
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    between: tuple[int, ...] = ()
    has_types = False  # Whether the second text of a pair has token type 1.
    has_mask = True
    joins_pairs = True

    @abstractmethod
    def split(self, texts: list[str]) -> Iterator[Encoded]:
        """Tokenize lazily, so that a caller who stops at a bad text does not pay for the rest."""

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [ids for ids, _ in self.split(texts)]

    def span_bounds(self, parts: Parts, ids: list[int]) -> tuple[int, int]:
        """Where the span starts and ends, in the units of the offsets that `split` gives."""
        return len(parts[0]), len(parts[0]) + len(parts[1])

    def around(self, texts: Sequence[Parts]) -> Iterator[Spanned]:
        """Tokenize each `before + span + after` in one piece, and find the span's tokens."""
        encoded = self.split(["".join(parts) for parts in dict.fromkeys(texts)])
        done: dict[Parts, Spanned] = {}
        for parts in texts:
            if parts not in done:
                ids, offsets = next(encoded)
                left, right = self.span_bounds(parts, ids)
                if inside := [i for i, (a, b) in enumerate(offsets) if a < right and b > left]:
                    done[parts] = Spanned(ids, inside[0], inside[-1] + 1)
                else:  # The tokenizer dropped the whole span, as BERT's does control characters.
                    at = sum(b <= left for _, b in offsets)
                    done[parts] = Spanned([*ids[:at], self.unknown, *ids[at:]], at, at + 1)
            yield done[parts]

    def masked(self, texts: Sequence[tuple[str, str]]) -> list[Spanned]:
        """Tokenize each `before` and `after`, and put one mask token between them as the span."""
        distinct = list(dict.fromkeys(texts))
        # The mask stands for a word with its leading space, as in RoBERTa's pretraining.
        sides = self.ids([side for before, after in distinct for side in (before.rstrip(), after)])
        done = {
            parts: Spanned([*left, self.mask, *right], len(left), len(left) + 1)
            for parts, left, right in zip(distinct, sides[::2], sides[1::2], strict=True)
        }
        return [done[parts] for parts in texts]


# Step 3: building views.

_HEADLINE_FIELD = "{headline}"
_MARKERS = {"edit": "^", "original": "<"}

# One view of an edit: (ids, second, begin, end, start, stop). `ids` is the encoder's sequence, with
# its special tokens, and token type 1 starts at `second`. The view is `ids[begin:end]`, which is
# all of it unless two views share the sequence. The span is `ids[start:stop]`.
TokenView = tuple[tuple[int, ...], int, int, int, int, int]


class ViewSettings(NamedTuple):
    """The section `views` of a recipe, and `data.max_tokens`."""

    names: Sequence[str]  # "edit", and then "original" or "context" if there is a second view.
    marked: bool
    joint: bool
    template: str
    max_tokens: int | None = None


def build_views(
    edits: Sequence[Edit], settings: ViewSettings, tokenizer: Tokenizer
) -> Iterator[list[TokenView]]:
    """Lazily give the views of each edit. `why_too_long` says if the encoder can take them."""
    per_view = [_tokenized(edits, name, settings, tokenizer) for name in settings.names]
    place = _in_one_sequence if settings.joint else _in_own_sequences
    return (place(spanned, tokenizer) for spanned in zip(*per_view, strict=True))


def why_too_long(edit: Edit, views: Sequence[TokenView], tokenizer: Tokenizer) -> str | None:
    length = max(len(views[0][0]), len(views[-1][0]))
    if length <= tokenizer.max_length:
        return None
    if edit.is_whole:
        what = f"text {edit.word[:60]!r}" + (", with its prompt," if edit.prompt else "")
    else:
        what = f"headline {edit.original[:60]!r} with the edit {edit.replacement[:30]!r}"
    return f"the {what} makes {length} tokens; the encoder takes {tokenizer.max_length}"


def view_texts(edits: Sequence[Edit], name: str, settings: ViewSettings) -> list[Parts]:
    """The text of one view of each edit, with the span's markers and the template applied."""
    texts = [(e.before, e.replacement if name == "edit" else e.word, e.after) for e in edits]
    if settings.marked and name != "context":
        mark = _MARKERS[name]
        texts = [
            (f"{before.rstrip()} {mark} ".lstrip(), span, f" {mark} {after.lstrip()}".rstrip())
            for before, span, after in texts
        ]
    if settings.template != _HEADLINE_FIELD:
        texts = [_in_template(settings.template, *pair) for pair in zip(texts, edits, strict=True)]
    return texts


def _in_template(template: str, parts: Parts, edit: Edit) -> Parts:
    """Put the template's text around a view.

    If the template repeats the headline, the span is taken from the last copy. In a causal model,
    only that copy can attend to all the others.
    """
    values = {
        _HEADLINE_FIELD: "".join(parts),
        "{original}": edit.original,
        "{span}": edit.word,
        "{edit}": edit.replacement,
    }
    lead, tail = (
        re.sub(r"\{\w+\}", lambda field: values[field[0]], side)
        for side in template.rsplit(_HEADLINE_FIELD, 1)
    )
    return lead + parts[0], parts[1], parts[2] + tail


def _tokenized(
    edits: Sequence[Edit], name: str, settings: ViewSettings, tokenizer: Tokenizer
) -> Iterator[Spanned]:
    texts = view_texts(edits, name, settings)
    if name == "context":
        return iter(tokenizer.masked([(before, after) for before, _, after in texts]))
    views = tokenizer.around(texts)
    if settings.max_tokens is None:
        return views
    (lead,) = tokenizer.ids([settings.template.partition(_HEADLINE_FIELD)[0].rstrip()])
    return (
        _keep_end(view, len(lead), settings.max_tokens, tokenizer) if edit.is_whole else view
        for edit, view in zip(edits, views, strict=True)
    )


def _keep_end(view: Spanned, lead: int, max_tokens: int, tokenizer: Tokenizer) -> Spanned:
    """Drop tokens from the start of a whole text, or of its prompt, until `max_tokens` are left.

    The template is kept whole: its first `lead` tokens, and those after the text. If the encoder
    has no room for `max_tokens` beside it and the special tokens, then fewer are left.
    """
    ids, start, stop = view
    fixed = len(tokenizer.opening) + lead + len(ids) - stop + len(tokenizer.closing)
    dropped = stop - lead - max(1, min(max_tokens, tokenizer.max_length - fixed))
    if dropped <= 0:
        return view
    return Spanned(ids[:lead] + ids[lead + dropped :], max(lead, start - dropped), stop - dropped)


def _in_own_sequences(views: Sequence[Spanned], tokenizer: Tokenizer) -> list[TokenView]:
    placed = []
    for view in views:
        ids, shift = (*tokenizer.opening, *view.ids, *tokenizer.closing), len(tokenizer.opening)
        placed.append((ids, len(ids), 0, len(ids), view.start + shift, view.stop + shift))
    return placed


def _in_one_sequence(views: Sequence[Spanned], tokenizer: Tokenizer) -> list[TokenView]:
    """Put the original and then the edited headline in one sequence, as a sentence pair."""
    edit, original = views
    first = (*tokenizer.opening, *original.ids, *tokenizer.between)
    ids = (*first, *edit.ids, *tokenizer.closing)
    shift, middle = len(tokenizer.opening), len(first)
    second = middle if tokenizer.has_types else len(ids)
    return [
        (ids, second, middle, len(ids), edit.start + middle, edit.stop + middle),
        (ids, second, 0, middle, original.start + shift, original.stop + shift),
    ]
