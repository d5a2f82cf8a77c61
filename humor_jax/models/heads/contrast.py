"""Duluth's head (section 4): the contrast between two spans."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import Dense, Key, dropout, layer_norm
from humor_jax.models.pooling import pick, span_mean


class Contrast(Head):
    """A fine-tuned transformer gets a linear layer; anything else an MLP, over a layer mix."""

    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.rate, self.linear = config.dropout, inputs.finetuned_transformer
        self.mixes = not self.linear and inputs.depth > 1
        size = inputs.size * (4 if inputs.views == 2 else 1)
        if self.mixes:
            self.mix = nnx.Param(jnp.zeros(inputs.depth))
            self.scale = nnx.Param(jnp.ones(1))
        if not self.linear:
            self.hidden = Dense(size, config.hidden, rngs)
            self.norm = layer_norm(config.hidden, 1e-5, rngs)
        self.output = Dense(size if self.linear else config.hidden, 1, rngs)

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        if not self.mixes:
            return span_mean(encoder.picked(batch, key), batch)[:, None]
        return jnp.stack([span_mean(pick(h, batch), batch) for h in encoder(batch, key)], axis=1)

    def select(self, pooled: Float[Tensor, "readings 2 layers size"]) -> Read:
        return pooled[:, 0]

    def __call__(self, features: Features, key: Key = None) -> Grades:
        if self.mixes:
            features *= self.scale[...] * jax.nn.softmax(self.mix[...])[:, None]
        spans = features.sum(axis=2)
        x = spans[:, 0]
        if spans.shape[1] == 2:
            y = spans[:, 1]
            # Not jnp.abs, whose slope at 0 is 1: an edit can equal the word it replaces.
            x = jnp.concatenate([x, y, jnp.sign(x - y) * (x - y), x * y], axis=-1)
        if not self.linear:
            x = dropout(self.norm(jnp.tanh(self.hidden(x))), self.rate, key)
        return self.output(x)[:, 0]
