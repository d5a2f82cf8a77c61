"""How surprised a causal language model is by a span, and by the words that follow it."""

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
    """Its vectors have two components, both log-probabilities, and it has one layer of them.

    A span's are that of its tokens together, and the mean of those after it. A headline's are
    that of all its tokens together, and their mean.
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

    @classmethod
    def misfits(cls, config: schema.Config, architecture: Architecture) -> Iterable[str]:
        if not (architecture.causal and architecture.tied):
            yield "encoder.kind=surprise needs a causal model whose output layer is tied"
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
        """Each token's, given those before it. Ignore the value at a sequence's first token."""
        top, words = self.hidden_states(batch)[-1], self.embeddings.words[...]
        # GPT-2's logits are near -100, where bfloat16 keeps only halves. Softmax ignores the shift.
        words = words - words.mean(axis=0, dtype=jnp.float32)
        logits = matmul(top, words.T, self.execution.dtype).astype(jnp.float32)
        following = jnp.roll(batch.tokens, -1, axis=1).reshape(-1, 1)
        chosen = jnp.take_along_axis(logits, following, axis=1)[:, 0] - jax.nn.logsumexp(logits, 1)
        return jnp.roll(chosen.reshape(batch.tokens.shape), 1, axis=1)
