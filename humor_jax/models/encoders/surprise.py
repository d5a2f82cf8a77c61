"""An encoder that gives a causal model's log-probabilities of a span and of the text after it."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.base import Execution, register_encoder
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.ops import matmul
from humor_jax.models.pooling import LayerPools


@register_encoder("surprise")
class Surprise(Transformer):
    """In place of hidden states, this encoder gives two log-probabilities for each pool.

    The `span` pool holds the total log-probability of the span's tokens, and the mean of the tokens
    after it. The `headline` pool holds the total and the mean over the whole sequence. To a head,
    they look like a single layer of vectors of length 2.
    """

    gives_tokens = False

    def __init__(
        self,
        config: Transformer.Config,
        architecture: TransformerArchitecture,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(config, architecture, execution, rngs)
        self.size, self.depth, self.pools = 2, 1, 2

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        if not (config.head_type.solved and config.cacheable):
            yield "encoder.kind=surprise needs head.kind=kernel and encoder.frozen=true"
        if isinstance(config.encoder, cls.Config) and config.encoder.layers:
            yield "encoder.kind=surprise needs all the layers, so it takes no encoder.layers"

    @classmethod
    def misfits(cls, config: schema.Config, architecture: Architecture) -> Iterable[str]:
        if not (architecture.causal and architecture.tied):
            yield "encoder.kind=surprise needs a causal model that reuses its embeddings as outputs"
        yield from super().misfits(config, architecture)

    def pool(self, batch: Batch) -> LayerPools:
        row, begin, end, start, stop = batch.spans.T[..., None]
        each, column = self._log_probabilities(batch)[row[:, 0]], jnp.arange(batch.tokens.shape[1])

        def total(first: Array, last: Array) -> Float[Array, "spans"]:
            return jnp.where((first <= column) & (column < last), each, 0).sum(axis=1)

        def mean(first: Array, last: Array) -> Float[Array, "spans"]:
            return total(first, last) / jnp.maximum(last - first, 1)[:, 0]

        span = jnp.stack([total(start, stop), mean(stop, end)], axis=1)
        headline = jnp.stack([total(begin + 1, end), mean(begin + 1, end)], axis=1)
        return jnp.stack([span, headline], axis=1)[:, :, None]

    def _log_probabilities(self, batch: Batch) -> Float[Array, "rows width"]:
        """Return each token's log-probability, given the tokens before it.

        The value at the first token of a sequence means nothing, and callers must skip it.
        """
        top, words = self.hidden_states(batch)[-1], self.embeddings.words[...]
        # GPT-2's logits are near -100, where bfloat16 rounds to the nearest 0.5. Centring the
        # embeddings moves all of a token's logits towards 0 by one amount, which softmax ignores.
        words = words - words.mean(axis=0, dtype=jnp.float32)
        logits = matmul(top, words.T, self.execution.dtype).astype(jnp.float32)
        following = jnp.roll(batch.tokens, -1, axis=1).reshape(-1, 1)
        chosen = jnp.take_along_axis(logits, following, axis=1)[:, 0] - jax.nn.logsumexp(logits, 1)
        return jnp.roll(chosen.reshape(batch.tokens.shape), 1, axis=1)
