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


class Tokenizer(ABC):
    mask: int
    unknown: int
    max_length: int
    # The special tokens around one sequence, and between the two of a pair.
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    between: tuple[int, ...] = ()
    has_types = False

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

    def __init__(self, definition: str, max_length: int, has_types: bool, causal: bool) -> None:
        self.max_length, self.has_types = max_length, has_types
        self._backend = backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A typed `<mask>` or `[SEP]` stays text.
        self.size = backend.get_vocab_size()
        if causal:  # Its first token soaks up attention and has no probability, so it is no word.
            self.unknown = self._special("<|endoftext|>", "<|begin_of_text|>", "<s>")
            self.opening = self.between = (self.unknown,)
            return
        self.mask = self._special("<mask>", "[MASK]")
        self.unknown = self._special("<unk>", "[UNK]")
        first, last = self._special("<s>", "[CLS]"), self._special("</s>", "[SEP]")
        self.opening, self.closing = (first,), (last,)
        self.between = (last,) * max(1, backend.num_special_tokens_to_add(is_pair=True) - 2)

    def lower_cases_a_cased_vocabulary(self) -> bool:
        normalizer = self._backend.normalizer
        if normalizer is None or "A" in normalizer.normalize_str("A"):
            return False
        words = (token.removeprefix("##") for token in self._backend.get_vocab(False))
        return any(word.isalpha() and word != word.lower() for word in words)

    def whole_words(self) -> dict[str, int]:
        """The id of each word that is a single token in the middle of a sentence."""
        tokens = (token.lstrip("\u0120\u2581") for token in self._backend.get_vocab(False))
        words = sorted({token for token in tokens if token.isalpha() and token.isascii()})
        pieces = zip(words, self.ids([f" {word}" for word in words]), strict=True)
        return {word: ids[0] for word, ids in pieces if len(ids) == 1}

    def _special(self, *spellings: str) -> int:
        for number, token in self._backend.get_added_tokens_decoder().items():
            if token.content in spellings:
                return number
        raise ValueError(f"it has no {' or '.join(spellings)} token")

    def split(self, texts: list[str]) -> Iterator[Pieces]:
        return ((each.ids, each.offsets) for each in _encode(self._backend.encode_batch, texts))

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in _encode(self._backend.encode_batch_fast, texts)]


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
