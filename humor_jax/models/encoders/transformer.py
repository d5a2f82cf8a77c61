"""A pretrained transformer of any family, on packed rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.schema import EncoderConfig, Rate
from humor_jax.models.encoders.base import Encoder, Execution, register_encoder
from humor_jax.models.families.base import Context, Keep, Tokens, TransformerArchitecture
from humor_jax.models.layers import Key, Seed, seed_of
from humor_jax.models.pooling import Hidden


def _layer(block: Any, x: Tokens, context: Context, seeds: Seed, keep: Keep) -> Tokens:
    return block(x, context, seeds, keep)


# Jitted so that a layer is traced and differentiated once, not once per layer.
_apply, _apply_with_remat = jax.jit(_layer), jax.jit(jax.checkpoint(_layer))


@register_encoder("transformer")
class Transformer(Encoder):
    class Config(EncoderConfig):
        dropout: Rate | None = None

    starts_from = "checkpoint"

    def __init__(
        self, config: Config, shape: TransformerArchitecture, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        if config.dropout is not None:
            shape = replace(shape, hidden_dropout=config.dropout, attention_dropout=config.dropout)
        self.size, self.depth, self.pools = shape.size, shape.layers + 1, 2 + shape.causal
        self.causal, self.execution = shape.causal, execution
        self.drops = bool(shape.hidden_dropout or shape.attention_dropout) and not config.frozen
        self.embeddings = shape.embeddings(execution.dtype, rngs)
        self.layers = nnx.List(shape.blocks(execution.dtype, rngs)[: execution.layers])
        norm = shape.final_norm(rngs)
        self.rescales = norm is not None
        self.norm = norm if len(self.layers) == shape.layers else None

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.dropout"] if config.encoder.frozen and not config.adapt.epochs else []

    def stages(self) -> Sequence[nnx.Module]:
        return [self.embeddings, *self.layers]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        states = self.hidden_states(batch, key)
        return [self._rescaled(x).reshape(*batch.tokens.shape, x.shape[1]) for x in states]

    def at_spans(self, batch: Batch, key: Key = None) -> Float[Array, "span_tokens size"]:
        return self._rescaled(self.hidden_states(batch, key, batch.span_tokens)[-1])

    def hidden_states(self, batch: Batch, key: Key = None, keep: Keep = None) -> list[Tokens]:
        """As transformers gives them. With `keep`, the last is of those tokens alone."""
        first_seed, *seeds, last_seed = self._seeds(key)
        context = Context.of(batch, self.causal)
        apply = _apply_with_remat if self.execution.remat else _apply
        with jax.named_scope("embeddings"):
            states = [self.embeddings(batch, first_seed)]
        *lower, top = self.layers
        if self.execution.scan_layers and len(set(map(jax.tree.structure, lower))) == 1:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *zip(lower, seeds, strict=True))

            def layer(x: Tokens, part: tuple[Any, Seed]) -> tuple[Tokens, Tokens]:
                x = apply(part[0], x, context, part[1], None)
                return x, x

            states += list(jax.lax.scan(layer, states[0], stacked)[1])
        else:
            for block, block_seeds in zip(lower, seeds, strict=True):
                states.append(apply(block, states[-1], context, block_seeds, None))
        last = apply(top, states[-1], context, last_seed, keep)
        return [*states, last if self.norm is None else self.norm(last)]

    def _rescaled(self, x: Tokens) -> Tokens:
        """Where no norm ends a block, the first token and the upper layers would swamp any mean."""
        x = x.astype(jnp.float32)
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-12) if self.rescales else x

    def _seeds(self, key: Key) -> list[Seed]:
        """One for the embeddings and three for each layer, drawn together: a draw is a kernel."""
        if key is None:
            return [None] * (len(self.layers) + 1)
        keys = jax.random.split(key, len(self.layers) + 1)
        seeds = jax.vmap(lambda key: jax.vmap(seed_of)(jax.random.split(key, 3)))(keys[1:])
        return [seed_of(keys[0]), *seeds]
