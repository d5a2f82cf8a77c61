"""An example encoder, which adds to each token's embedding a function of its headline's mean.

Importing this file registers it as `encoder.kind: bag`. docs/extending.md explains the rules.
"""

import jax.numpy as jnp
from flax import nnx

import humor_jax


@humor_jax.register_encoder("bag")
class Bag(humor_jax.Encoder):
    class Config(humor_jax.Encoder.Config):
        size: int = 16

    def __init__(self, config, architecture, execution, rngs):
        self.size = config.size
        self.words = nnx.Embed(architecture.vocabulary, config.size, rngs=rngs)
        self.mix = nnx.Linear(config.size, config.size, rngs=rngs)

    def __call__(self, batch, key=None):
        x = self.words(batch.tokens)
        # A packed row holds several headlines, and a token may see only its own.
        own = batch.segments[:, :, None] == batch.segments[:, None, :]
        return [x + jnp.tanh(self.mix(own / own.sum(axis=2, keepdims=True) @ x))]
