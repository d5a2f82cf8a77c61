"""The encoder that runs a pretrained transformer of any family on packed rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.schema import Count, EncoderConfig, LoraConfig, Rate
from humor_jax.models import lora
from humor_jax.models.encoders.base import Encoder, Execution, register_encoder
from humor_jax.models.families.base import (
    BLOCK_SEEDS,
    Context,
    KeptTokens,
    Tokens,
    TransformerArchitecture,
)
from humor_jax.models.layers import Key, Seed, seed_of
from humor_jax.models.ops import take
from humor_jax.models.pooling import Hidden
from humor_jax.models.stacks import stack_name


def _layer(block: Any, x: Tokens, context: Context, seeds: Seed, keep: KeptTokens) -> Tokens:
    """Run one block. Any seeds beyond the block's own are for its adapters' dropout."""
    if seeds is not None and len(seeds) > BLOCK_SEEDS:
        block, seeds = lora.with_dropout(block, seeds[BLOCK_SEEDS:]), seeds[:BLOCK_SEEDS]
    return block(x, context, seeds, keep)


# The inner jit lets JAX trace and differentiate one layer, and reuse that for all the others.
_apply, _apply_with_remat = jax.jit(_layer), jax.jit(jax.checkpoint(_layer))


@register_encoder("transformer")
class Transformer(Encoder):
    """Embeddings, blocks and an optional final norm, which the architecture's family builds.

    `layers` has an entry for each range of layers in `runs`. A range of one layer holds a block,
    and a longer range holds a block whose arrays have a leading axis over its layers.
    """

    class Config(EncoderConfig):
        dropout: Rate | None = None
        layers: Count | None = None  # Opening the checkpoint keeps only this many, from the bottom.

    starts_from = "checkpoint"
    seeds_per_layer = BLOCK_SEEDS

    def __init__(
        self,
        config: Config,
        architecture: TransformerArchitecture,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        if config.dropout is not None:
            architecture = architecture.with_dropout(config.dropout)
        self.size, self.depth = architecture.size, architecture.layers + 1
        self.pools = 3 if architecture.causal else 2  # A causal model also pools its last token.
        self.causal, self.execution = architecture.causal, execution
        self.drops = architecture.drops and not config.frozen
        self.embeddings = architecture.embeddings(execution.dtype, rngs)
        blocks = architecture.blocks(execution.dtype, rngs)[: execution.layers]
        are_alike = len(set(map(jax.tree.structure, blocks))) == 1
        self.stackable_layers = len(blocks) if are_alike else 0
        self.runs = execution.stacks or tuple(range(i, i + 1) for i in range(len(blocks)))
        self.layers = nnx.Dict({stack_name(run): _stack(blocks, run) for run in self.runs})
        norm = architecture.final_norm(rngs)
        self.rescales = norm is not None
        self.norm = norm if len(blocks) == architecture.layers else None

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.dropout"] if config.encoder.frozen and not config.adapt.epochs else []

    def add_adapters(self, config: LoraConfig, top_layers: int | None, rngs: nnx.Rngs) -> None:
        """Add LoRA's adapters to the top layers, or to every layer if `top_layers` is None."""
        lowest = self.runs[-1].stop - top_layers if top_layers else 0
        blocks = {run: self.layers[stack_name(run)] for run in self.runs if run.stop > lowest}
        lora.adapt(blocks, config, rngs)
        if config.dropout:
            self.drops = True
            self.seeds_per_layer += lora.count_pairs(blocks[self.runs[-1]])

    def stages(self) -> Sequence[nnx.Module]:
        return [self.embeddings, *(self.layers[stack_name(run)] for run in self.runs)]

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        states = self.hidden_states(batch, key)
        return [self._rescaled(x).reshape(*batch.tokens.shape, x.shape[1]) for x in states]

    def at_spans(self, batch: Batch, key: Key = None) -> Float[Array, "span_tokens size"]:
        return self._rescaled(self.hidden_states(batch, key, batch.span_tokens)[-1])

    def hidden_states(self, batch: Batch, key: Key = None, keep: KeptTokens = None) -> list[Tokens]:
        """Return the same hidden states as the transformers library, with the rows flattened.

        If `keep` lists some tokens, the top state has only those.
        """
        first_seed, seeds = self._seeds(key)
        context = Context.of(batch, self.causal)
        apply = _apply_with_remat if self.execution.remat else _apply
        with jax.named_scope("embeddings"):
            states = [self.embeddings(batch, first_seed)]

        def scanned(x: Tokens, layer: tuple[Any, Seed]) -> tuple[Tokens, Tokens]:
            x = apply(layer[0], x, context, layer[1], None)
            return x, x

        for run in self.runs:
            block, own_keep = self.layers[stack_name(run)], keep if run == self.runs[-1] else None
            if len(run) == 1:
                own_seeds = None if seeds is None else seeds[run.start]
                states.append(apply(block, states[-1], context, own_seeds, own_keep))
            else:
                own_seeds = None if seeds is None else seeds[run.start : run.stop]
                last, each = jax.lax.scan(scanned, states[-1], (block, own_seeds))
                states += [*each[:-1], last if own_keep is None else take(last, own_keep)]
        return states if self.norm is None else [*states[:-1], self.norm(states[-1])]

    def _rescaled(self, x: Tokens) -> Tokens:
        """Divide each vector by its root mean square, if the family is pre-norm.

        GPT-2, Llama and ModernBERT do not normalise a block's output. The states of the first token
        and of the upper layers grow very large, and would swamp any mean over tokens or layers.
        """
        x = x.astype(jnp.float32)
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-12) if self.rescales else x

    def _seeds(self, key: Key) -> tuple[Seed, Seed]:
        """Draw the embeddings' dropout seed, and the seeds of all the layers in one kernel."""
        if key is None:
            return None, None
        keys = jax.random.split(key, self.runs[-1].stop + 1)
        count = self.seeds_per_layer
        seeds = jax.vmap(lambda key: jax.vmap(seed_of)(jax.random.split(key, count)))(keys[1:])
        return seed_of(keys[0]), seeds


def _stack(blocks: Sequence[Any], run: range) -> Any:
    if len(run) == 1:
        return blocks[run.start]
    return jax.tree.map(lambda *layers: jnp.stack(layers), *blocks[run.start : run.stop])
