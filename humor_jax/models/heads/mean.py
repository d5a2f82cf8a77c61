"""The baseline: one grade for everything."""

import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import Key


class Mean(Head):
    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.grade = nnx.Param(jnp.zeros(1))

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        return jnp.zeros((batch.readings.shape[0], 1, 1))

    def __call__(self, features: Features, key: Key = None) -> Grades:
        return jnp.broadcast_to(self.grade[...], features.shape[:1])
