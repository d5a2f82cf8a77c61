"""Encoders over word vectors: Duluth's CBOW, and the embedding that LMML's BiLSTM shares."""

import jax
import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import EncoderConfig
from humor_jax.models.encoders.base import Architecture, Encoder, Execution
from humor_jax.models.layers import Key
from humor_jax.models.pooling import Hidden

MASK = 1  # The row of a word-vector table that stands for the masked span.


class WordEmbedding(nnx.Module):
    """Pretrained vectors, plus a learned shift for each word that was seen in training.

    The pretrained table (2.6 GB for GloVe 840B) stays on the host and batches bring their own
    rows of it, so a word that training never saw still has its vector.
    """

    def __init__(self, size: int) -> None:
        # Both get their length from the training data. `seen` is sorted.
        self.seen = nnx.Variable(jnp.zeros(0, jnp.int32))
        self.shifts = nnx.Param(jnp.zeros((0, size)))

    def __call__(self, batch: Batch) -> Hidden:
        assert batch.vectors is not None
        seen = self.seen[...]
        if not len(seen):
            return batch.vectors
        slot = jnp.minimum(jnp.searchsorted(seen, batch.tokens), len(seen) - 1)
        known = (seen[slot] == batch.tokens)[..., None]
        return batch.vectors + jnp.where(known, self.shifts[slot], 0)


class BagOfWords(Encoder):
    """A word is its own vector, and the mask is the maximum over the other words."""

    def __init__(
        self, config: EncoderConfig, shape: Architecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.size = shape.size
        self.embedding = WordEmbedding(shape.size)

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        vectors = self.embedding(batch)
        is_mask, count = batch.tokens == MASK, batch.readings.shape[0]
        others = jnp.where(is_mask, count, batch.segments).ravel()
        maxima = jax.ops.segment_max(vectors.reshape(-1, self.size), others, count)
        maxima = jnp.where(jnp.isfinite(maxima), maxima, 0)  # A headline that is all span.
        return [jnp.where(is_mask[..., None], maxima[batch.segments], vectors)]


class Blank(Encoder):
    """The baseline's encoder: every token is zero."""

    def __init__(
        self, config: EncoderConfig, shape: Architecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.size = shape.size

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        return [jnp.zeros((*batch.tokens.shape, self.size))]
