"""The two pretrained encoders that `suggest` reads headlines with."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.views import Views
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError
from humor_jax.inference.calls import Calls, Function
from humor_jax.models.pooling import headline_mean
from humor_jax.models.siamese import Siamese
from humor_jax.preprocessing import Spanned
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runtime.devices import Devices
from humor_jax.runtime.forks import refuse_forked_child

DEFAULT_PROPOSER = "roberta-base"
TOPIC_ENCODER = "all-MiniLM-L6-v2"

# RoBERTa has different tokens for a word with and without a space before it. Putting this before a
# headline gives its first word a space too, so that every place uses the same tokens.
_LEAD_IN = "Reports say "


class Span(NamedTuple):
    """A headline in three parts: the words to be masked or scored, and the text on either side."""

    before: str
    words: str
    after: str


class _Encoder:
    """A pretrained encoder on one device."""

    def __init__(self, name: str, with_masked_lm: bool) -> None:
        refuse_forked_child()
        self._devices = Devices(tuple(jax.local_devices()[:1]))
        pretrained = HuggingFaceFolder.find(name)
        self._tokenizer = pretrained.tokenizer
        self._model = Siamese.of(Config(), pretrained.architecture)
        head = pretrained.masked_lm_weights() if with_masked_lm else {}
        self._params = self._devices.replicate(head | pretrained.weights())

    def _calls(self, function: Function, inputs: Sequence[Spanned]) -> Calls:
        """Add the special tokens to each input, and pack them into calls of `function`."""
        refuse_forked_child()
        opening, closing = self._tokenizer.opening, self._tokenizer.closing
        sequences = [[*opening, *each.ids, *closing] for each in inputs]
        if (longest := max(map(len, sequences))) > self._tokenizer.max_length:
            raise HumorJaxError(
                f"A headline has {longest} tokens, and suggest can read at most "
                f"{self._tokenizer.max_length}."
            )
        spans = [
            (number, 0, len(ids), each.start + len(opening), each.stop + len(opening))
            for number, (each, ids) in enumerate(zip(inputs, sequences, strict=True))
        ]
        tokens, order = np.concatenate(sequences, dtype=np.int32), np.arange(len(inputs))
        offsets = np.cumsum([0, *map(len, sequences)])
        views = Views(
            tokens, np.zeros_like(tokens), offsets, np.array(spans, np.int32), order[:, None]
        )
        return Calls.on_tokens(function, self._model, self._devices, views, order)


class SentenceEncoder(_Encoder):
    def __init__(self, name: str) -> None:
        super().__init__(name, with_masked_lm=False)

    def vectors(self, texts: Sequence[str]) -> NDArray:
        """Return each text's mean token vector at unit length, as sentence-transformers does."""
        inputs = [Spanned(ids, 0, 1) for ids in self._tokenizer.ids(list(texts))]
        means = self._calls(_mean, inputs).run(self._params)
        return means / np.linalg.norm(means, axis=-1, keepdims=True)


class Proposer(_Encoder):
    """A masked language model, which says how well words fit."""

    def __init__(self, name: str) -> None:
        super().__init__(name, with_masked_lm=True)
        self.token_of = self._tokenizer.whole_words()  # The id of each word that is one token.

    def guesses(self, spans: Sequence[Span]) -> NDArray:
        """Mask each span, and return every token's log-probability there: [spans, vocabulary]."""
        if not spans:
            return np.empty((0, self._tokenizer.size))
        inputs = self._tokenizer.masked([(_LEAD_IN + span.before, span.after) for span in spans])
        return self._calls(_guess, inputs).run(self._params)

    def fluency(self, spans: Sequence[Span]) -> NDArray:
        """Return the pseudo-log-likelihood of each span with the token on either side of it.

        Each of those tokens is masked in turn, and their log-probabilities are summed. Within the
        span the later tokens are masked too, since the end of a word would give its start away.
        """
        inputs, hidden, owners = [], [], []
        texts = self._tokenizer.around([(_LEAD_IN + a, b, c) for a, b, c in spans])
        for owner, (ids, start, stop) in enumerate(texts):
            for at in range(start - 1, min(stop + 1, len(ids))):
                end = stop if start <= at < stop else at + 1
                masked = [*ids[:at], *[self._tokenizer.mask] * (end - at), *ids[end:]]
                inputs.append(Spanned(masked, at, at + 1))
                hidden.append(ids[at])
                owners.append(owner)
        calls = self._calls(_guess_one, inputs).with_features(np.array(hidden)[:, None])
        return np.bincount(owners, calls.run(self._params))


def _guess(model: Siamese, params: Params, batch: Batch) -> jax.Array:
    one_token_each = batch._replace(span_tokens=batch.span_tokens[: len(batch.spans)])
    return jax.nn.log_softmax(model.logits(params, one_token_each))


def _guess_one(model: Siamese, params: Params, batch: Batch, tokens: jax.Array) -> jax.Array:
    return jnp.take_along_axis(_guess(model, params, batch), tokens, axis=1)[:, 0]


def _mean(model: Siamese, params: Params, batch: Batch) -> jax.Array:
    return headline_mean(model.encoder.bind(params)(batch)[-1], batch)
