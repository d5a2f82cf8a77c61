"""The views of many edits as arrays, in which each distinct token sequence is stored once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import ViewsConfig
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import (
    Edit,
    Tokenizer,
    ViewSettings,
    build_views,
    view_texts,
    why_too_long,
)


class TooLongError(HumorJaxError):
    """An edit makes more tokens than the encoder takes.

    A caller that knows the rows can name the row of `edit`, and follow that with `reason`.
    """

    def __init__(self, edit: Edit, reason: str) -> None:
        super().__init__(edit, reason)
        self.edit, self.reason = edit, reason

    def __str__(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}."


@dataclass(frozen=True)
class Views:
    """The distinct token sequences of some edits, the spans in them, and each edit's spans.

    Edits of one headline often share a view, such as the original, which is then encoded once.
    """

    tokens: NDArray  # The token ids of every sequence, end to end.
    types: NDArray  # The token type of each of those.
    offsets: NDArray  # [sequences + 1]: where each sequence starts in `tokens`.
    spans: NDArray  # [spans, 5]: a sequence, the view's begin and end, the span's start and stop.
    examples: NDArray  # [edits, views]: indices into `spans`.
    whole_texts: bool = False  # Whether the edits are whole texts, whose spans are long.

    @cached_property
    def lengths(self) -> NDArray:
        return np.diff(self.offsets)

    def sequence(self, index: int) -> NDArray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def keys(self) -> list[bytes]:
        """For each span, a digest of its sequence and its bounds, which keys the feature cache."""
        return [
            hashlib.blake2b(
                np.concatenate([span[1:], self.sequence(span[0])]).astype("<i4").tobytes(),
                digest_size=16,
            ).digest()
            for span in self.spans
        ]


def make_views(
    edits: Sequence[Edit], config: ViewsConfig, tokenizer: Tokenizer, max_tokens: int | None = None
) -> Views:
    """Tokenize the edits. A whole text that is longer than `max_tokens` keeps only its end.

    The first edit that is too long for the encoder raises a TooLongError, before the edits after
    it have been tokenized.
    """
    sequences: dict[tuple[tuple[int, ...], int], int] = {}
    spans: dict[tuple[int, ...], int] = {}
    examples = []
    built = build_views(edits, _settings(config, max_tokens), tokenizer)
    for edit, views in zip(edits, built, strict=True):
        if reason := why_too_long(edit, views, tokenizer):
            raise TooLongError(edit, reason)
        for view in views:
            sequence = sequences.setdefault(view[:2], len(sequences))
            examples.append(spans.setdefault((sequence, *view[2:]), len(spans)))
    lengths = np.array([len(ids) for ids, _ in sequences], int)
    seconds = np.array([second for _, second in sequences], int)
    runs = np.column_stack([seconds, lengths - seconds]).ravel()
    return Views(
        tokens=np.fromiter(chain.from_iterable(ids for ids, _ in sequences), np.int32),
        types=np.repeat(np.arange(len(runs), dtype=np.int32) % 2, runs),
        offsets=np.cumsum([0, *lengths]),
        spans=np.array(list(spans), np.int32).reshape(-1, 5),
        examples=np.array(examples, np.int32).reshape(-1, len(config.names)),
        whole_texts=all(edit.is_whole for edit in edits),
    )


def too_long(
    edits: Sequence[Edit], config: ViewsConfig, tokenizer: Tokenizer, max_tokens: int | None = None
) -> dict[Edit, str]:
    """Every edit that `make_views` would refuse, with the reason. Short ones are not tokenized."""
    settings, distinct = _settings(config, max_tokens), list(dict.fromkeys(edits))
    room = tokenizer.max_length - len(tokenizer.opening + tokenizer.between + tokenizer.closing)
    per_view = [view_texts(distinct, name, settings) for name in settings.names]
    texts = map("".join, map(chain.from_iterable, zip(*per_view, strict=True)))
    # An ASCII character makes at most one token, and one more that marks the start of a word.
    unsure = [
        edit
        for edit, text in zip(distinct, texts, strict=True)
        if not text.isascii() or 2 * len(text) > room
    ]
    built = zip(unsure, build_views(unsure, settings, tokenizer), strict=True)
    return {edit: why for edit, views in built if (why := why_too_long(edit, views, tokenizer))}


def _settings(config: ViewsConfig, max_tokens: int | None) -> ViewSettings:
    return ViewSettings(config.names, config.marked, config.joint, config.template, max_tokens)
