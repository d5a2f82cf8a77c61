"""Duluth's head (section 4), which compares the edit's span with the span in a second view."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config import schema
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import (
    EditVectors,
    Embedded,
    Head,
    Inputs,
    Outputs,
    PerceptronConfig,
    SpanVectors,
    register_head,
)
from humor_jax.models.layers import Dense, Key, dropout, layer_norm
from humor_jax.models.pooling import span_mean


@register_head("contrast")
class Contrast(Head):
    """From the two spans' vectors x and y, this head reads `[x, y, |x - y|, x * y]`.

    On a fine-tuned transformer it is one linear layer over the top hidden state. On any other
    encoder it is a perceptron, and reads a learned mix of all the hidden states.
    """

    Config = PerceptronConfig
    reads_pooled = True

    def __init__(self, config: PerceptronConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.rate, self.linear = config.dropout, inputs.finetuned
        self.mixes = not self.linear and inputs.depth > 1
        size = inputs.size * (4 if inputs.views == 2 else 1) + inputs.features
        if self.mixes:
            self.mix = nnx.Param(jnp.zeros(inputs.depth, jnp.float32))
            self.scale = nnx.Param(jnp.ones(1, jnp.float32))
        if not self.linear:
            self.hidden = Dense(size, config.hidden, rngs)
            self.norm = layer_norm(config.hidden, 1e-5, rngs)
        self.output = Dense(size if self.linear else config.hidden, inputs.outputs, rngs)

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["kernel", *(["head.hidden", "head.dropout"] if config.finetunes else [])]

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        if not self.mixes:
            return super().read(encoder, batch, key)
        return jnp.stack([span_mean(hidden, batch) for hidden in encoder(batch, key)], axis=1)

    def select(self, pooled: Float[Tensor, "spans pools layers size"]) -> SpanVectors:
        return pooled[:, 0]

    def layer_weights(self) -> Float[Array, "depth"] | None:
        return jax.nn.softmax(self.mix[...]) if self.mixes else None

    def embed(self, vectors: EditVectors) -> Embedded:
        if (weights := self.layer_weights()) is not None:
            vectors *= self.scale[...] * weights[:, None]
        spans = vectors.sum(axis=2)
        if spans.shape[1] == 1:
            return spans[:, 0]
        x, y = spans[:, 0], spans[:, 1]
        # An edit can equal the word that it replaces. At 0, the gradient of `sign(d) * d` is 0, as
        # in PyTorch, while that of `jnp.abs` is 1.
        return jnp.concatenate([x, y, jnp.sign(x - y) * (x - y), x * y], axis=-1)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        if not self.linear:
            x = dropout(self.norm(jnp.tanh(self.hidden(x))), self.rate, key)
        return self.output(x)
