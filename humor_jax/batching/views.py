"""Edits to the token sequences that an encoder reads."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.tokenization import Spanned, Tokenizer
from humor_jax.config.schema import FIELDS, HEADLINE, View, ViewsConfig
from humor_jax.data.headlines import Edit
from humor_jax.errors import HumorJaxError

_MARKERS = {"edit": "^", "original": "<"}


@dataclass(frozen=True)
class Views:
    """Distinct sequences, distinct spans in them, and which spans each edit has."""

    tokens: NDArray  # Every sequence, end to end.
    types: NDArray
    offsets: NDArray  # [sequences + 1]
    spans: NDArray  # [spans, 5]: sequence, begin, end, start, stop
    examples: NDArray  # [edits, views]: indices into `spans`
    whole_texts: bool = False  # Then nearly every token is in a span.

    @cached_property
    def lengths(self) -> NDArray:
        return np.diff(self.offsets)

    def sequence(self, index: int) -> NDArray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def keys(self) -> list[bytes]:
        """A digest of each span's token ids and bounds."""
        return [
            hashlib.blake2b(
                np.concatenate([span[1:], self.sequence(span[0])]).astype("<i4").tobytes(),
                digest_size=16,
            ).digest()
            for span in self.spans
        ]


def make_views(edits: Sequence[Edit], config: ViewsConfig, tokenizer: Tokenizer) -> Views:
    per_view = [_tokenize(edits, view, config, tokenizer) for view in config.names]
    sequences: dict[tuple[tuple[int, ...], int], int] = {}
    spans: dict[tuple[int, ...], int] = {}
    examples = []
    for edit, spanned in zip(edits, zip(*per_view, strict=True), strict=True):
        for ids, second, *bounds in (_joint if config.joint else _apart)(spanned, tokenizer):
            if len(ids) > tokenizer.max_length:
                what = f"headline {edit.original[:60]!r} with the edit {edit.replacement[:30]!r}"
                raise HumorJaxError(
                    f"The {f'text {edit.word[:60]!r}' if edit.is_whole else what} "
                    f"makes {len(ids)} tokens; the encoder takes {tokenizer.max_length}."
                )
            sequence = sequences.setdefault((ids, second), len(sequences))
            examples.append(spans.setdefault((sequence, *bounds), len(spans)))
    lengths = np.array([len(ids) for ids, _ in sequences], int)
    seconds = np.array([second for _, second in sequences], int)
    runs = np.column_stack([seconds, lengths - seconds]).ravel()
    return Views(
        tokens=np.fromiter(chain.from_iterable(ids for ids, _ in sequences), np.int32),
        types=np.repeat(np.arange(len(runs), dtype=np.int32) % 2, runs),
        offsets=np.cumsum([0, *lengths]),
        spans=np.array(list(spans), np.int32).reshape(-1, 5),
        examples=np.array(examples, np.int32).reshape(-1, len(per_view)),
        whole_texts=all(edit.is_whole for edit in edits),
    )


def _tokenize(
    edits: Sequence[Edit], view: View, config: ViewsConfig, tokenizer: Tokenizer
) -> list[Spanned]:
    parts = [(e.before, e.replacement if view == "edit" else e.word, e.after) for e in edits]
    if config.marked and view != "context":
        mark = _MARKERS[view]
        parts = [
            (f"{before.rstrip()} {mark} ".lstrip(), span, f" {mark} {after.lstrip()}".rstrip())
            for before, span, after in parts
        ]
    if config.template != HEADLINE:
        parts = [_framed(config.template, *pair) for pair in zip(parts, edits, strict=True)]
    if view == "context":
        return tokenizer.masked([(before, after) for before, _, after in parts])
    return tokenizer.around(parts)


def _framed(template: str, part: tuple[str, str, str], edit: Edit) -> tuple[str, str, str]:
    """The span is that of the last copy of the headline, which has seen any others."""
    values = dict(
        zip(FIELDS, ("".join(part), edit.original, edit.word, edit.replacement), strict=True)
    )
    lead, tail = (
        re.sub(r"\{\w+\}", lambda field: values[field[0]], side)
        for side in template.rsplit(HEADLINE, 1)
    )
    return lead + part[0], part[1], part[2] + tail


# Token ids, where token type 1 starts, and the span's begin, end, start and stop.
_Placed = tuple[tuple[int, ...], int, int, int, int, int]


def _apart(views: Sequence[Spanned], tokenizer: Tokenizer) -> list[_Placed]:
    placed = []
    for view in views:
        ids, shift = (*tokenizer.opening, *view.ids, *tokenizer.closing), len(tokenizer.opening)
        placed.append((ids, len(ids), 0, len(ids), view.start + shift, view.stop + shift))
    return placed


def _joint(views: Sequence[Spanned], tokenizer: Tokenizer) -> list[_Placed]:
    """The original and then the edit in one sequence, as a text pair."""
    edit, original = views
    first = (*tokenizer.opening, *original.ids, *tokenizer.between)
    ids = (*first, *edit.ids, *tokenizer.closing)
    shift, middle = len(tokenizer.opening), len(first)
    second = middle if tokenizer.has_types else len(ids)
    return [
        (ids, second, middle, len(ids), edit.start + middle, edit.stop + middle),
        (ids, second, 0, middle, original.start + shift, original.stop + shift),
    ]
