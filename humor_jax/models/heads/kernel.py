"""Kernel ridge regression on bands of a frozen encoder's layers."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import EXACT, Key
from humor_jax.models.pooling import pool_layers


def squared_distances(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
    products = jnp.einsum("md,nd->mn", a, b, precision=EXACT)
    return jnp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * products, 0)


def similarity(distances: Array, width: float | Array) -> Array:
    return jnp.exp(distances * (-0.5 / width))


class Kernel(Head):
    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        top = inputs.depth - 1
        self.bands = tuple(
            (int(band.pool == "headline"), round(band.depth[0] * top), round(band.depth[1] * top))
            for band in config.bands
        )
        size = inputs.views * len(self.bands) * inputs.size
        self.centre = nnx.Param(jnp.zeros(size))
        self.scale = nnx.Param(jnp.ones(size))
        self.width = nnx.Param(jnp.ones(1))
        self.bias = nnx.Param(jnp.zeros(1))
        # These two get their length from the training data.
        self.support = nnx.Param(jnp.zeros((0, size)))
        self.coefficients = nnx.Param(jnp.zeros(0))

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        return self.select(pool_layers(encoder(batch, key), batch))

    def select(self, pooled: Float[Tensor, "readings 2 layers size"]) -> Read:
        means = [pooled[:, pool, low : high + 1].mean(axis=1) for pool, low, high in self.bands]
        return jnp.stack(means, axis=1)

    def __call__(self, features: Features, key: Key = None) -> Grades:
        x = (features.reshape(features.shape[0], -1) - self.centre[...]) * self.scale[...]
        kernel = similarity(squared_distances(x, self.support[...]), self.width[...])
        return jnp.dot(kernel, self.coefficients[...], precision=EXACT) + self.bias[...]
