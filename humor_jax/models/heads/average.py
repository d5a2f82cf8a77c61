"""The head of LMML's first baseline (section 3.5): a tanh perceptron on the mean token vector."""

import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import (
    Embedded,
    Head,
    Inputs,
    Outputs,
    PerceptronConfig,
    SpanVectors,
    register_head,
)
from humor_jax.models.layers import Dense, Key, dropout, split_key
from humor_jax.models.pooling import headline_mean


@register_head("average")
class Average(Head):
    Config = PerceptronConfig

    def __init__(self, config: PerceptronConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.rate = config.dropout
        self.hidden = Dense(inputs.width, config.hidden, rngs)
        self.output = Dense(config.hidden, inputs.outputs, rngs)

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        return headline_mean(encoder(batch, key)[-1], batch)[:, None]

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        first, second = split_key(key, 2)
        x = jnp.tanh(self.hidden(dropout(x, self.rate, first)))
        return self.output(dropout(x, self.rate, second))
