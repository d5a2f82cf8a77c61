"""Encoders without layers: Duluth's bag of word vectors (CBOW), and the baseline's blank one.

Duluth and LMML are the two papers that docs/papers.md describes. LMML's BiLSTM also uses the
`WordEmbedding` defined here.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.schema import EncoderConfig
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.base import Encoder, Execution, register_encoder
from humor_jax.models.layers import Key
from humor_jax.models.ops import take
from humor_jax.models.pooling import Hidden

MASK = 1  # The row of a word-vector table that stands for the masked span.


class SeenWords(nnx.Variable):
    """The sorted ids of the words that occur in the training rows."""


class WordShifts(nnx.Param):
    """The learned change to the pretrained vector of each of the `SeenWords`."""


class WordEmbedding(nnx.Module):
    """Pretrained word vectors, plus a learned shift for each word that was seen in training.

    The pretrained table (2.6 GB for GloVe 840B) stays on the host, and each batch brings the
    vectors of its own words. A word that training never saw keeps its pretrained vector.
    """

    def __init__(self, size: int) -> None:
        # Both start empty. Training gives them a row for each word in its data.
        self.seen = SeenWords(jnp.zeros(0, jnp.int32))
        self.shifts = WordShifts(jnp.zeros((0, size), jnp.float32))

    def __call__(self, batch: Batch) -> Hidden:
        assert batch.vectors is not None
        seen = self.seen[...]
        if not len(seen):
            return batch.vectors
        slot = jnp.minimum(jnp.searchsorted(seen, batch.tokens), len(seen) - 1)
        shifts = take(self.shifts[...], slot.ravel()).reshape(batch.vectors.shape)
        return batch.vectors + jnp.where((seen[slot] == batch.tokens)[..., None], shifts, 0)


@register_encoder("cbow")
class BagOfWords(Encoder):
    """Each word keeps its own vector. The mask token gets the other words' elementwise maximum."""

    starts_from = "vectors"

    def __init__(
        self,
        config: EncoderConfig,
        architecture: Architecture,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        self.size = architecture.size
        self.embedding = WordEmbedding(architecture.size)

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.revision", "train.precision", "train.remat", "train.scan_layers"]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        vectors = self.embedding(batch)
        is_mask, count = batch.tokens == MASK, batch.spans.shape[0]
        others = jnp.where(is_mask, count, batch.segments).ravel()
        maxima = jax.ops.segment_max(vectors.reshape(-1, self.size), others, count)
        # If the mask is the only token of a headline, there is no maximum.
        maxima = jnp.where(jnp.isfinite(maxima), maxima, 0)
        own = take(maxima, batch.segments.ravel()).reshape(vectors.shape)
        return [jnp.where(is_mask[..., None], own, vectors)]


@register_encoder("none")
class Blank(Encoder):
    """The encoder of the constant baseline. Every token's vector is zero."""

    starts_from = "nothing"

    def __init__(
        self,
        config: EncoderConfig,
        architecture: Architecture,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        self.size = architecture.size

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        if config.head_type.reads_tokens:
            yield f"head.kind={config.head.kind} needs an encoder, and encoder.kind is none"

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.name", "encoder.revision", "views", "train.precision"]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        return [jnp.zeros((*batch.tokens.shape, self.size), jnp.float32)]
