"""The kernel head: kernel ridge regression on pooled vectors from a frozen encoder.

This file holds the prediction. `solvers/` computes the parameters.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from pydantic import Field, model_validator

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config import schema
from humor_jax.config.schema import HeadConfig, Positive, Section
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Embedded, Head, Inputs, Outputs, SpanVectors, register_head
from humor_jax.models.layers import Key
from humor_jax.models.ops import EXACT
from humor_jax.models.pooling import POOLS

Depth = Annotated[float, Field(ge=0, le=1)]


class Band(Section):
    """A pooled vector, averaged over a range of layers.

    `depth` gives the range as fractions, from 0 for the embeddings to 1 for the top layer. `weight`
    is how much the band counts in the distance between two edits.
    """

    pool: Literal["span", "headline", "last"]
    depth: tuple[Depth, Depth]
    weight: Positive = 1.0

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.depth[0] > self.depth[1]:
            raise ValueError("depth must run from low to high")
        return self


def squared_distances(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
    if isinstance(a.shape[0], int) and a.shape[0] == 1:
        # For a single edit, reading `b` from memory is the whole cost. This form reads it once, and
        # the one below reads it twice.
        return jnp.square(a[:, None] - b).sum(-1)
    products = jnp.einsum("md,nd->mn", a, b, precision=EXACT)
    return jnp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * products, 0)


def similarity(distances: Array, width: float | Array) -> Array:
    """The Gaussian (RBF) kernel, as a function of squared distances."""
    return jnp.exp(distances * (-0.5 / width))


@register_head("kernel")
class Kernel(Head):
    class Config(HeadConfig):
        bands: Annotated[tuple[Band, ...], Field(min_length=1, max_length=100)] = (
            Band(pool="span", depth=(0, 0.17)),
            Band(pool="span", depth=(0.33, 0.67)),
            Band(pool="span", depth=(0.75, 1)),
            Band(pool="headline", depth=(0.58, 1)),
        )
        features_weight: Positive = 1.0

    reads_pooled = solved = True

    def __init__(self, config: Config, inputs: Inputs, rngs: nnx.Rngs) -> None:
        top = inputs.depth - 1
        self.bands = tuple(
            (list(POOLS).index(band.pool), round(band.depth[0] * top), round(band.depth[1] * top))
            for band in config.bands
        )
        size = inputs.views * len(self.bands) * inputs.size + inputs.features
        # A (weight, length) pair for each run of input columns: every band of every view, and then
        # the features. A weight says how much each of those columns counts in the distance between
        # two edits. The solver turns the weights into `scale`.
        self.shares = tuple((band.weight, inputs.size) for band in config.bands) * inputs.views
        if inputs.features:
            each = config.features_weight * inputs.views * inputs.size / inputs.features
            self.shares += ((each, inputs.features),)
        # `centre` and `scale` standardise the input, and `width` is the Gaussian kernel's variance.
        self.centre = nnx.Param(jnp.zeros(size))
        self.scale = nnx.Param(jnp.ones(size))
        self.width = nnx.Param(jnp.ones(1))
        self.bias = nnx.Param(jnp.zeros(1))
        # These two start empty. The solver gives them a row for each training edit that it keeps.
        self.support = nnx.Param(jnp.zeros((0, size)))
        self.coefficients = nnx.Param(jnp.zeros(0))

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        if not config.cacheable:
            yield "head.kind=kernel needs a transformer, encoder.frozen=true and views.joint=false"

    @classmethod
    def misfits(cls, config: Any, architecture: Architecture) -> Iterable[str]:
        if any(band.pool == "last" for band in config.head.bands) and not (
            architecture.causal and config.encoder_type.gives_tokens
        ):
            yield "a band with pool=last needs the token vectors of a causal model"

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return [] if config.data.features else ["head.features_weight"]

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        return self.select(encoder.pool(batch))

    def highest_layer(self) -> int:
        return max(high for _, _, high in self.bands)

    def select(self, pooled: Float[Tensor, "spans pools layers size"]) -> SpanVectors:
        means = [pooled[:, pool, low : high + 1].mean(axis=1) for pool, low, high in self.bands]
        # Cached vectors are NumPy arrays, and stacking them with NumPy avoids a compilation.
        return pooled.__array_namespace__().stack(means, axis=1)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        x = (x - self.centre[...]) * self.scale[...]
        kernel = similarity(squared_distances(x, self.support[...]), self.width[...])
        return jnp.dot(kernel, self.coefficients[...], precision=EXACT)[:, None] + self.bias[...]
