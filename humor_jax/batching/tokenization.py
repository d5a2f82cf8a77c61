"""The tokenizers: a transformer's own, spaCy's for word vectors, and one that reads nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import tokenizers

from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import Encoded
from humor_jax.preprocessing import Spanned as Spanned
from humor_jax.preprocessing import Tokenizer as Tokenizer

# Texts are tokenized in batches of about this many characters. That is enough to keep the library's
# threads busy, and little work is wasted if one of the texts is then refused for its length.
_BATCH_CHARACTERS = 100_000


class SpecialTokens(NamedTuple):
    """The ids that a transformer's tokenizer adds around a text, and its unknown and mask ids."""

    opening: Sequence[int]
    closing: Sequence[int]
    # A pair is: opening, text, between, text, closing. This is None if it has any other form.
    between: Sequence[int] | None
    unknown: int
    mask: int | None = None
    has_types: bool = False  # Whether the second text of a pair has token type 1.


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
            backend.model.dropout = None  # BPE dropout would split words at random.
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
        """The text of a tokenizer.json. Code that loads it must set `encode_special_tokens`."""
        return self._backend.to_str()

    def whole_words(self) -> dict[str, int]:
        """The id of each word that is a single token in the middle of a sentence."""
        tokens = (token.lstrip("\u0120\u2581") for token in self._backend.get_vocab(False))
        words = sorted({token for token in tokens if token.isalpha() and token.isascii()})
        pieces = zip(words, self.ids([f" {word}" for word in words]), strict=True)
        return {word: ids[0] for word, ids in pieces if len(ids) == 1}

    def split(self, texts: list[str]) -> Iterator[Encoded]:
        encodings = (_encode(self._backend.encode_batch, batch) for batch in _in_batches(texts))
        return ((each.ids, each.offsets) for each in chain.from_iterable(encodings))

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in _encode(self._backend.encode_batch_fast, texts)]


def _by_spelling(backend: tokenizers.Tokenizer, causal: bool) -> SpecialTokens:
    """Find special tokens by their usual spellings, for stored models that do not list theirs."""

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


def _in_batches(texts: list[str]) -> Iterator[list[str]]:
    start = characters = 0
    for stop, text in enumerate(texts, 1):
        characters += len(text)
        if characters >= _BATCH_CHARACTERS or stop == len(texts):
            yield texts[start:stop]
            start, characters = stop, 0


def _encode(method: Callable[..., Any], texts: list[str]) -> list[tokenizers.Encoding]:
    try:
        return method(texts, add_special_tokens=False)
    except Exception as error:  # The library raises a plain Exception for a broken vocabulary.
        raise HumorJaxError(f"The encoder's tokenizer failed: {error}") from error


class WordTokenizer(Tokenizer):
    """Splits words by spaCy's English rules. A word's id is its row in a table of word vectors."""

    unknown, mask, max_length = 0, 1, 2048  # The table reserves its first two rows.

    def __init__(self, row_of: Callable[[str], int | None]) -> None:
        try:
            import spacy
        except ImportError:
            raise HumorJaxError(
                "Word-vector models need spaCy's tokenizer: pip install spacy"
            ) from None
        self._words = spacy.blank("en").tokenizer
        self._row_of = row_of

    def split(self, texts: list[str]) -> Iterator[Encoded]:
        for document in self._words.pipe(texts):
            words = [word for word in document if not word.is_space]
            ids = [self._row_of(w.text) or self._row_of(w.lower_) or self.unknown for w in words]
            yield ids, [(word.idx, word.idx + len(word)) for word in words]


class BlindTokenizer(Tokenizer):
    """The tokenizer of the baseline, which reads no text: every headline is one unknown token."""

    unknown, mask, max_length = 0, 0, 1

    def split(self, texts: list[str]) -> Iterator[Encoded]:
        return (([], []) for _ in texts)
