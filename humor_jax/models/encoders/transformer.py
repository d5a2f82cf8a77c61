"""The encoder of BERT, RoBERTa and DistilBERT, on packed rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import EncoderConfig
from humor_jax.models.encoders.base import Architecture, Encoder, Execution
from humor_jax.models.layers import (
    Dense,
    Key,
    dropout,
    gelu,
    layer_norm,
    masked_softmax,
    matmul,
    split_key,
)
from humor_jax.models.pooling import Hidden

# Between attentions the rows are flattened, so that every product is one plain matrix product.
Tokens = Float[Array, "tokens size"]
Allowed = Bool[Array, "rows 1 width width"]


class Embeddings(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        def table(rows: int) -> nnx.Param:
            return nnx.Param(0.02 * jax.random.normal(rngs.params(), (rows, shape.size)))

        self.shape = shape
        self.words = table(shape.vocabulary)
        self.positions = table(shape.positions)
        self.types = table(shape.types) if shape.types else None
        self.norm = layer_norm(shape.size, shape.epsilon, rngs)

    def __call__(self, batch: Batch, key: Key) -> Tokens:
        x = self.words[batch.tokens.ravel()]
        x += self.positions[batch.positions.ravel() + self.shape.first_position]
        if self.types is not None:
            x += self.types[batch.types.ravel()]
        return dropout(self.norm(x), self.shape.hidden_dropout, key)


class Block(nnx.Module):
    def __init__(self, shape: Architecture, dtype: str, rngs: nnx.Rngs) -> None:
        self.shape, self.dtype = shape, dtype
        self.qkv = Dense(shape.size, 3 * shape.size, rngs, dtype)
        self.output = Dense(shape.size, shape.size, rngs, dtype)
        self.attention_norm = layer_norm(shape.size, shape.epsilon, rngs)
        self.expand = Dense(shape.size, shape.inner, rngs, dtype)
        self.contract = Dense(shape.inner, shape.size, rngs, dtype)
        self.final_norm = layer_norm(shape.size, shape.epsilon, rngs)

    def __call__(
        self, x: Tokens, allowed: Allowed, key: Key, keep: Int[Array, "picks"] | None = None
    ) -> Tokens:
        """One layer. With `keep`, all that follows the attention runs on those tokens alone."""
        keys, rate = split_key(key, 3), self.shape.hidden_dropout
        with jax.named_scope("attention"):
            mixed = self._attend(x, allowed, keys[0])
            if keep is not None:
                x, mixed = x[keep], mixed[keep]
            x = self.attention_norm(x + dropout(self.output(mixed), rate, keys[1]))
        with jax.named_scope("feed_forward"):
            return self.final_norm(x + dropout(self.contract(gelu(self.expand(x))), rate, keys[2]))

    def _attend(self, x: Tokens, allowed: Allowed, key: Key) -> Tokens:
        rows, _, width, _ = allowed.shape
        heads, size = self.shape.heads, self.shape.size // self.shape.heads
        q, k, v = (
            part.reshape(rows, width, heads, size).swapaxes(1, 2)
            for part in jnp.split(self.qkv(x), 3, axis=-1)
        )
        weights = masked_softmax(matmul(q, k.mT, self.dtype) * size**-0.5, allowed)
        mixed = matmul(dropout(weights, self.shape.attention_dropout, key), v, self.dtype)
        return mixed.swapaxes(1, 2).reshape(x.shape)


# Jitted so that a layer is traced and differentiated once, not once per layer.
_apply = jax.jit(Block.__call__)
_apply_with_remat = jax.jit(jax.checkpoint(Block.__call__))


class Transformer(Encoder):
    def __init__(
        self, config: EncoderConfig, shape: Architecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        if config.dropout is not None:
            shape = replace(shape, hidden_dropout=config.dropout, attention_dropout=config.dropout)
        self.size, self.depth, self.execution = shape.size, shape.layers + 1, execution
        self.embeddings = Embeddings(shape, rngs)
        self.layers = nnx.List([Block(shape, execution.dtype, rngs) for _ in range(shape.layers)])

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        states = self._states(batch, key, None)
        return [state.reshape(*batch.tokens.shape, self.size) for state in states]

    def picked(self, batch: Batch, key: Key = None) -> Float[Array, "picks size"]:
        return self._states(batch, key, batch.picks)[-1]

    def _states(self, batch: Batch, key: Key, keep: Int[Array, "picks"] | None) -> list[Tokens]:
        first_key, *keys, last_key = split_key(key, self.depth)
        allowed = (batch.segments[:, :, None] == batch.segments[:, None, :])[:, None]
        apply = _apply_with_remat if self.execution.remat else _apply
        with jax.named_scope("embeddings"):
            states = [self.embeddings(batch, first_key)]
        *lower, top = self.layers
        if self.execution.scan_layers and lower:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *zip(lower, keys, strict=True))

            def layer(x: Tokens, part: tuple[Block, Key]) -> tuple[Tokens, Tokens]:
                x = apply(part[0], x, allowed, part[1])
                return x, x

            states += list(jax.lax.scan(layer, states[0], stacked)[1])
        else:
            for block, block_key in zip(lower, keys, strict=True):
                states.append(apply(block, states[-1], allowed, block_key))
        return [*states, apply(top, states[-1], allowed, last_key, keep)]
