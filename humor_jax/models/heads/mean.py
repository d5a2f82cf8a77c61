"""The head of the baseline, which predicts the same grade for every edit."""

from collections.abc import Iterable

import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import Embedded, Head, Inputs, Outputs, SpanVectors, register_head
from humor_jax.models.layers import Key


@register_head("mean")
class Mean(Head):
    reads_tokens, solved = False, True

    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        self.grade = nnx.Param(jnp.zeros(1))

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        if config.encoder_type.starts_from != "nothing":
            yield "head.kind=mean needs encoder.kind=none"

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["kernel", "data.features", "train.seed"]

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        return jnp.zeros((batch.spans.shape[0], 1, 1), jnp.float32)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        return jnp.broadcast_to(self.grade[...], (x.shape[0], 1))
