"""LMML's baseline encoder (section 3.5): two BiLSTM layers and one head of self-attention."""

from collections.abc import Iterable
from typing import Annotated

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int
from pydantic import Field

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.schema import EncoderConfig, Rate
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.base import Encoder, Execution, register_encoder
from humor_jax.models.encoders.words import WordEmbedding
from humor_jax.models.layers import Dense, Key, dropout, masked_softmax, split_key, uniform
from humor_jax.models.ops import EXACT, matmul
from humor_jax.models.pooling import Hidden


class Direction(nnx.Module):
    """An LSTM that runs one way along packed rows, and clears its state at each new headline."""

    def __init__(self, inputs: int, size: int, reverse: bool, dtype: str, rngs: nnx.Rngs) -> None:
        self.reverse, self.dtype = reverse, dtype
        self.gates = Dense(inputs, 4 * size, rngs, dtype)
        self.recurrent = nnx.Param(uniform(rngs, (size, 4 * size), size))

    def __call__(self, x: Hidden, segments: Int[Array, "rows width"]) -> Hidden:
        recurrent = self.recurrent[...]
        continues = segments == jnp.roll(segments, -1 if self.reverse else 1, axis=1)

        def step(
            carried: tuple[Array, Array], column: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            gates, same = column
            hidden, cell = (jnp.where(same[:, None], part, 0) for part in carried)
            enter, forget, new, leave = jnp.split(
                gates + matmul(hidden, recurrent, self.dtype), 4, axis=-1
            )
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
            return (hidden, cell), hidden

        zeros = jnp.zeros((x.shape[0], len(recurrent)), jnp.float32)
        columns = (self.gates(x).swapaxes(0, 1), continues.T)
        return jax.lax.scan(step, (zeros, zeros), columns, reverse=self.reverse)[1].swapaxes(0, 1)


@register_encoder("bilstm")
class BiLSTM(Encoder):
    class Config(EncoderConfig):
        dropout: Rate | None = None
        hidden: Annotated[int, Field(gt=0, le=10_000)] = 300

    starts_from = "vectors"

    def __init__(
        self, config: Config, architecture: Architecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.size, self.rate, dtype = 2 * config.hidden, config.dropout or 0.0, execution.dtype
        self.drops = config.dropout != 0
        self.embedding = WordEmbedding(architecture.size)
        self.forwards, self.backwards = (
            nnx.List(
                [
                    Direction(n, config.hidden, back, dtype, rngs)
                    for n in (architecture.size, self.size)
                ]
            )
            for back in (False, True)
        )
        self.qkv = Dense(self.size, 3 * self.size, rngs, dtype)

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.revision", "train.remat", "train.scan_layers"]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        x, segments = self.embedding(batch), batch.segments
        layers = zip(self.forwards, self.backwards, split_key(key, 2), strict=True)
        for forward, backward, layer_key in layers:
            x = jnp.concatenate([forward(x, segments), backward(x, segments)], axis=-1)
            x = dropout(x, self.rate, layer_key)
        q, k, v = jnp.split(self.qkv(x), 3, axis=-1)
        scores = jnp.einsum("rqd,rkd->rqk", q, k, precision=EXACT) * self.size**-0.5
        weights = masked_softmax(scores, segments[:, :, None] == segments[:, None, :])
        return [jnp.einsum("rqk,rkd->rqd", weights, v, precision=EXACT)]
