"""LMML's head (section 3.4): attention from the focus word over the rest of its view."""

import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import EXACT, Dense, Key, dropout, masked_softmax, split_key, uniform
from humor_jax.models.pooling import first_token, outside_span, pick, span_mean

_LAYERS = 2


class Focus(Head):
    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        size = inputs.size * min(inputs.depth, _LAYERS)
        self.rate = config.dropout
        self.chosen = tuple((int("org" in name), "SEC".index(name[0])) for name in config.vectors)
        self.attention = nnx.Param(uniform(rngs, (size, size), size))
        self.hidden = Dense(size * len(self.chosen), config.hidden, rngs)
        self.slope = nnx.Param(jnp.full(1, 0.25, jnp.float32))
        self.output = Dense(config.hidden, 1, rngs)

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        """S, E and C, in that order."""
        hidden = jnp.concatenate(encoder(batch, key)[::-1][:_LAYERS], axis=-1)
        focus = span_mean(pick(hidden, batch), batch)
        rows = hidden[batch.readings[:, 0]]
        query = jnp.einsum("de,ne->nd", self.attention[...], focus, precision=EXACT)
        scores = jnp.einsum("nwd,nd->nw", rows, query, precision=EXACT)
        weights = masked_softmax(scores, outside_span(batch))
        context = jnp.einsum("nw,nwd->nd", weights, rows, precision=EXACT)
        return jnp.stack([first_token(hidden, batch), focus, context], axis=1)

    def __call__(self, features: Features, key: Key = None) -> Grades:
        first, second = split_key(key, 2)
        x = jnp.concatenate([features[:, view, vector] for view, vector in self.chosen], axis=-1)
        x = self.hidden(dropout(x, self.rate, first))
        x = jnp.where(x > 0, x, self.slope[...] * x)
        return self.output(dropout(x, self.rate, second))[:, 0]
