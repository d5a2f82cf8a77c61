"""The head of LMML's first baseline (section 3.5): the mean token, then a tanh perceptron."""

import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import Dense, Key, dropout, split_key
from humor_jax.models.pooling import headline_mean


class Average(Head):
    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.rate = config.dropout
        self.hidden = Dense(inputs.views * inputs.size, config.hidden, rngs)
        self.output = Dense(config.hidden, 1, rngs)

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        return headline_mean(encoder(batch, key)[-1], batch)[:, None]

    def __call__(self, features: Features, key: Key = None) -> Grades:
        first, second = split_key(key, 2)
        x = dropout(features.reshape(features.shape[0], -1), self.rate, first)
        return self.output(dropout(jnp.tanh(self.hidden(x)), self.rate, second))[:, 0]
