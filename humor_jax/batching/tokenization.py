"""Text to token ids, with the span found by its character offsets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tokenizers

from humor_jax.errors import HumorJaxError

Pieces = tuple[list[int], list[tuple[int, int]]]  # Token ids, and the characters each covers.


class Spanned(NamedTuple):
    """Token ids without special tokens, with the span at `start:stop`."""

    ids: list[int]
    start: int
    stop: int


class SpecialTokens(NamedTuple):
    """The ids that a transformer's tokenizer adds to a text, and those that stand for a word."""

    opening: Sequence[int]
    closing: Sequence[int]
    between: Sequence[int] | None  # None if a pair is not: opening, text, between, text, closing.
    unknown: int
    mask: int | None = None
    has_types: bool = False  # Whether the second text of a pair has token type 1.


class Tokenizer(ABC):
    mask: int
    unknown: int
    max_length: int
    # The special tokens around one sequence, and between the two of a pair.
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    between: tuple[int, ...] = ()
    has_types = False
    has_mask = True
    joins_pairs = True

    @abstractmethod
    def split(self, texts: list[str]) -> Iterator[Pieces]:
        """One at a time, since holding every offset at once keeps the garbage collector busy."""

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [ids for ids, _ in self.split(texts)]

    def around(self, parts: Sequence[tuple[str, str, str]]) -> list[Spanned]:
        """Tokenize each `before + span + after` whole."""
        spanned, distinct = {}, list(dict.fromkeys(parts))
        pieces = self.split(["".join(part) for part in distinct])
        for part, (ids, offsets) in zip(distinct, pieces, strict=True):
            left, right = len(part[0]), len(part[0]) + len(part[1])
            inside = [i for i, (a, b) in enumerate(offsets) if a < right and b > left]
            if inside:
                spanned[part] = Spanned(ids, inside[0], inside[-1] + 1)
            else:  # The normaliser dropped the whole span, as BERT's does control characters.
                at = sum(b <= left for _, b in offsets)
                spanned[part] = Spanned([*ids[:at], self.unknown, *ids[at:]], at, at + 1)
        return [spanned[part] for part in parts]

    def masked(self, parts: Sequence[tuple[str, str]]) -> list[Spanned]:
        """Put one mask token between each `before` and `after`."""
        distinct = list(dict.fromkeys(parts))
        # The mask stands for a word with its leading space, as in RoBERTa's pretraining.
        sides = self.ids([side for before, after in distinct for side in (before.rstrip(), after)])
        spanned = {
            part: Spanned([*left, self.mask, *right], len(left), len(left) + 1)
            for part, left, right in zip(distinct, sides[::2], sides[1::2], strict=True)
        }
        return [spanned[part] for part in parts]


class SubwordTokenizer(Tokenizer):
    """A transformer's own tokenizer, from the text of its tokenizer.json."""

    def __init__(
        self,
        definition: str,
        special: SpecialTokens | None,
        *,
        embeddings: int,
        max_length: int,
        has_types: bool,
        causal: bool,
    ) -> None:
        self._backend = backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A typed `<mask>` or `[SEP]` stays text.
        if isinstance(backend.model, tokenizers.models.BPE):
            backend.model.dropout = None  # It would split words at random.
        self.size, self.max_length = min(backend.get_vocab_size(), embeddings), max_length

        special = special or _by_spelling(backend, causal)
        self.opening, self.closing = tuple(special.opening), tuple(special.closing)
        self.between, self.joins_pairs = tuple(special.between or ()), special.between is not None
        self.unknown, self.has_types = special.unknown, has_types and special.has_types
        self.has_mask = special.mask is not None
        if special.mask is not None:
            self.mask = special.mask

    @property
    def definition(self) -> str:
        """The text of a tokenizer.json that splits as this does, given `encode_special_tokens`."""
        return self._backend.to_str()

    def whole_words(self) -> dict[str, int]:
        """The id of each word that is a single token in the middle of a sentence."""
        tokens = (token.lstrip("\u0120\u2581") for token in self._backend.get_vocab(False))
        words = sorted({token for token in tokens if token.isalpha() and token.isascii()})
        pieces = zip(words, self.ids([f" {word}" for word in words]), strict=True)
        return {word: ids[0] for word, ids in pieces if len(ids) == 1}

    def split(self, texts: list[str]) -> Iterator[Pieces]:
        return ((each.ids, each.offsets) for each in _encode(self._backend.encode_batch, texts))

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in _encode(self._backend.encode_batch_fast, texts)]


def _by_spelling(backend: tokenizers.Tokenizer, causal: bool) -> SpecialTokens:
    """A stored model that lists no special tokens was trained with those of these spellings."""

    def find(*spellings: str) -> int:
        for number, token in backend.get_added_tokens_decoder().items():
            if token.content in spellings:
                return number
        raise ValueError(f"it has no {' or '.join(spellings)} token")

    if causal:
        first = find("<|endoftext|>", "<|begin_of_text|>", "<s>")
        return SpecialTokens([first], [], [first], unknown=first)
    first, last = find("<s>", "[CLS]"), find("</s>", "[SEP]")
    between = [last] * max(1, backend.num_special_tokens_to_add(is_pair=True) - 2)
    unknown, mask = find("<unk>", "[UNK]"), find("<mask>", "[MASK]")
    return SpecialTokens([first], [last], between, unknown, mask, has_types=True)


def _encode(method: Callable[..., Any], texts: list[str]) -> list[tokenizers.Encoding]:
    try:
        return method(texts, add_special_tokens=False)
    except Exception as error:  # A plain one, if the vocabulary lacks its own unknown token.
        raise HumorJaxError(f"The encoder's tokenizer failed: {error}") from error


class WordTokenizer(Tokenizer):
    """spaCy's English rules over a table of word vectors, whose first two rows are reserved."""

    unknown, mask, max_length = 0, 1, 2048

    def __init__(self, row_of: Callable[[str], int | None]) -> None:
        try:
            import spacy
        except ImportError:
            raise HumorJaxError(
                "Word-vector models need spaCy's tokenizer: pip install spacy"
            ) from None
        self._words = spacy.blank("en").tokenizer
        self._row_of = row_of

    def split(self, texts: list[str]) -> Iterator[Pieces]:
        for document in self._words.pipe(texts):
            words = [word for word in document if not word.is_space]
            ids = [self._row_of(w.text) or self._row_of(w.lower_) or self.unknown for w in words]
            yield ids, [(word.idx, word.idx + len(word)) for word in words]


class BlindTokenizer(Tokenizer):
    """For the baseline, which reads no text: every headline is one unknown token."""

    unknown, mask, max_length = 0, 0, 1

    def split(self, texts: list[str]) -> Iterator[Pieces]:
        return (([], []) for _ in texts)
