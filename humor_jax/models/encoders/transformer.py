"""The encoder of BERT, RoBERTa and DistilBERT, on packed rows.

Whatever is written to memory between two products is in the encoder's precision. Sums, norms
and the softmax are float32 inside the fusions that compute them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import Config as Recipe
from humor_jax.config.schema import EncoderConfig, Rate
from humor_jax.models.encoders.base import Architecture, Encoder, Execution, register_encoder
from humor_jax.models.layers import (
    Dense,
    Key,
    Seed,
    TokenTable,
    Weight,
    gelu,
    layer_norm,
    masked_softmax,
    seed_of,
    seeded_dropout,
)
from humor_jax.models.ops import add_bias, in_memory, matmul, take
from humor_jax.models.pooling import Hidden

# Between attentions the rows are flattened, so that every product is one plain matrix product.
Tokens = Float[Array, "tokens size"]
Allowed = Bool[Array, "rows 1 width width"]


class Embeddings(nnx.Module):
    def __init__(self, shape: Architecture, dtype: str, rngs: nnx.Rngs) -> None:
        def table(rows: int) -> Array:
            return 0.02 * jax.random.normal(rngs.params(), (rows, shape.size), jnp.float32)

        self.shape, self.dtype = shape, dtype
        self.words = TokenTable(table(shape.vocabulary))
        self.positions = Weight(table(shape.positions))
        self.types = Weight(table(shape.types)) if shape.types else None
        self.norm = layer_norm(shape.size, shape.epsilon, rngs)

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        def rows(table: Weight, ids: Array) -> Tokens:
            return take(table[...], ids.ravel()).astype(self.dtype).astype(jnp.float32)

        x = rows(self.words, batch.tokens)
        x += rows(self.positions, batch.positions + self.shape.first_position)
        if self.types is not None:
            x += rows(self.types, batch.types)
        return seeded_dropout(self.norm(x), self.shape.hidden_dropout, seed).astype(self.dtype)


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
        self, x: Tokens, allowed: Allowed, seeds: Seed, keep: Int[Array, "kept"] | None = None
    ) -> Tokens:
        """One layer. With `keep`, all that follows the attention runs on those tokens alone."""
        first, second, third = [None] * 3 if seeds is None else seeds
        with jax.named_scope("attention"):
            mixed = self._attend(x, allowed, first)
            if keep is not None:
                x, mixed = take(x, keep), take(mixed, keep)
            x = self._add(x, self.output(mixed), self.attention_norm, second)
        with jax.named_scope("feed_forward"):
            inner = _activate(self.expand.product(x), self.expand.bias[...])
            return self._add(x, self.contract(inner), self.final_norm, third)

    def _add(self, x: Tokens, change: Tokens, norm: nnx.LayerNorm, seed: Seed) -> Tokens:
        x = in_memory(x + seeded_dropout(change, self.shape.hidden_dropout, seed), self.dtype)
        return _normalise(norm, x)

    def _attend(self, x: Tokens, allowed: Allowed, seed: Seed) -> Tokens:
        rows, _, width, _ = allowed.shape
        heads, size = self.shape.heads, self.shape.size // self.shape.heads
        q, k, v = (
            part.reshape(rows, width, heads, size).swapaxes(1, 2)
            for part in jnp.split(self.qkv(x).astype(self.dtype), 3, axis=-1)
        )
        scores = matmul(q, k.mT, self.dtype).astype(jnp.float32) * size**-0.5
        weights = seeded_dropout(
            masked_softmax(scores, allowed), self.shape.attention_dropout, seed
        )
        return matmul(weights, v, self.dtype).swapaxes(1, 2).reshape(x.shape)


# The backward pass recomputes these from their inputs, which is cheaper than reading float32.
@jax.checkpoint
def _activate(x: Tokens, bias: Array) -> Tokens:
    return gelu(add_bias(x, bias)).astype(x.dtype)


@jax.checkpoint
def _normalise(norm: nnx.LayerNorm, x: Tokens) -> Tokens:
    return norm(x.astype(jnp.float32)).astype(x.dtype)


# Jitted so that a layer is traced and differentiated once, not once per layer.
_apply = jax.jit(Block.__call__)
_apply_with_remat = jax.jit(jax.checkpoint(Block.__call__))


@register_encoder("transformer")
class Transformer(Encoder):
    class Config(EncoderConfig):
        dropout: Rate | None = None

    starts_from = "checkpoint"

    def __init__(
        self, config: Config, shape: Architecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        if config.dropout is not None:
            shape = replace(shape, hidden_dropout=config.dropout, attention_dropout=config.dropout)
        self.size, self.depth, self.execution = shape.size, shape.layers + 1, execution
        self.drops = config.dropout != 0 and not config.frozen
        self.embeddings = Embeddings(shape, execution.dtype, rngs)
        block = Block(shape, execution.dtype, rngs)  # Its values give way to a checkpoint's.
        self.layers = nnx.List([nnx.clone(block) for _ in range(shape.layers)])

    @classmethod
    def ignores(cls, config: Recipe) -> Iterable[str]:
        return ["encoder.dropout"] if config.encoder.frozen and not config.adapt.epochs else []

    def stages(self) -> Sequence[nnx.Module]:
        return [self.embeddings, *self.layers]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        shape = (*batch.tokens.shape, self.size)
        return [x.reshape(shape).astype(jnp.float32) for x in self._states(batch, key, None)]

    def at_spans(self, batch: Batch, key: Key = None) -> Float[Array, "span_tokens size"]:
        return self._states(batch, key, batch.span_tokens)[-1].astype(jnp.float32)

    def _states(self, batch: Batch, key: Key, keep: Int[Array, "kept"] | None) -> list[Tokens]:
        first_seed, *seeds, last_seed = self._seeds(key)
        allowed = (batch.segments[:, :, None] == batch.segments[:, None, :])[:, None]
        apply = _apply_with_remat if self.execution.remat else _apply
        with jax.named_scope("embeddings"):
            states = [self.embeddings(batch, first_seed)]
        *lower, top = self.layers
        if self.execution.scan_layers and lower:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *zip(lower, seeds, strict=True))

            def layer(x: Tokens, part: tuple[Block, Seed]) -> tuple[Tokens, Tokens]:
                x = apply(part[0], x, allowed, part[1])
                return x, x

            states += list(jax.lax.scan(layer, states[0], stacked)[1])
        else:
            for block, block_seeds in zip(lower, seeds, strict=True):
                states.append(apply(block, states[-1], allowed, block_seeds))
        return [*states, apply(top, states[-1], allowed, last_seed, keep)]

    def _seeds(self, key: Key) -> list[Seed]:
        """One for the embeddings and three for each layer, drawn together: a draw is a kernel."""
        if key is None:
            return [None] * self.depth
        keys = jax.random.split(key, self.depth)
        seeds = jax.vmap(lambda key: jax.vmap(seed_of)(jax.random.split(key, 3)))(keys[1:])
        return [seed_of(keys[0]), *seeds]
