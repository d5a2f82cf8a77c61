"""ModernBERT, which has rotary positions, a gated GELU and local attention in most layers."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from pydantic import BaseModel, NonNegativeFloat

from humor_jax.batching.batch import Batch
from humor_jax.models.families.base import (
    Context,
    KeptTokens,
    Tokens,
    TransformerArchitecture,
    dropout_seeds,
    look_up,
    select_tokens,
)
from humor_jax.models.families.family import (
    ExactGelu,
    Family,
    FamilyConfig,
    LayerCount,
    Rate,
    Rotary,
    RotaryKind,
    Size,
)
from humor_jax.models.layers import (
    Dense,
    Seed,
    TokenTable,
    gelu,
    layer_norm,
    seeded_dropout,
    table,
)


@dataclass(frozen=True, kw_only=True)
class ModernBert(TransformerArchitecture):
    masked_lm_biases: ClassVar[bool] = False

    local: tuple[bool, ...]  # For each layer, whether its attention is local.
    reach: int  # How many tokens a local layer sees on either side.
    rotary_bases: tuple[float, float]  # The base of the global layers, then of the local ones.

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        return Embeddings(self, dtype, rngs)

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        return [Block(self, layer, dtype, rngs) for layer in range(self.layers)]

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        return _norm(self, rngs)

    @property
    def variant(self) -> str:
        bases = " ".join(f"{base:.1f}" for base in self.rotary_bases)
        return f"modernbert {self.local} {self.reach} {bases}"

    @property
    def layer_weights(self) -> tuple[int, int]:
        return 3 * self.size**2, self.size**2 + 3 * self.size * self.inner


class Embeddings(nnx.Module):
    def __init__(self, arch: ModernBert, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype = arch, dtype
        self.words = TokenTable(table(rngs, arch.vocabulary, arch.size))
        self.norm = _norm(arch, rngs)

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        x = self.norm(look_up(self.words, batch.tokens, self.dtype))
        return seeded_dropout(x, self.architecture.embedding_dropout, seed)


class Block(nnx.Module):
    def __init__(self, arch: ModernBert, layer: int, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype, self.local = arch, dtype, arch.local[layer]
        # The first block needs no norm here, because the embeddings end with one.
        self.attention_norm = _norm(arch, rngs) if layer else None
        self.qkv = Dense(arch.size, 3 * arch.size, rngs, dtype, bias=False, parts=3)
        self.output = Dense(arch.size, arch.size, rngs, dtype, bias=False)
        self.feed_forward_norm = _norm(arch, rngs)
        self.expand = Dense(arch.size, 2 * arch.inner, rngs, dtype, bias=False)
        self.contract = Dense(arch.inner, arch.size, rngs, dtype, bias=False)

    def __call__(self, x: Tokens, context: Context, seeds: Seed, keep: KeptTokens) -> Tokens:
        arch = self.architecture
        weights_seed, output_seed, feed_forward_seed = dropout_seeds(seeds)
        with jax.named_scope("attention"):
            context = context.within(arch.reach) if self.local else context
            y = x if self.attention_norm is None else self.attention_norm(x)
            q, k, v = (context.heads(part, arch.heads) for part in jnp.split(self.qkv(y), 3, -1))
            q, k = (context.rotate(part, arch.rotary_bases[self.local]) for part in (q, k))
            mixed = context.attend(q, k, v, self.dtype, arch.attention_dropout, weights_seed)
            x, mixed = select_tokens(keep, x, mixed)
            x += seeded_dropout(self.output(mixed), arch.attention_dropout, output_seed)
        with jax.named_scope("feed_forward"):
            inner = _activate(self.expand.product(self.feed_forward_norm(x)))
            return x + self.contract(seeded_dropout(inner, arch.hidden_dropout, feed_forward_seed))


@jax.checkpoint
def _activate(both: Tokens) -> Tokens:
    x, gate = jnp.split(both.astype(jnp.float32), 2, axis=-1)
    return (gelu(x) * gate).astype(both.dtype)


def _norm(arch: ModernBert, rngs: nnx.Rngs) -> Any:
    return layer_norm(arch.size, arch.epsilon, rngs, bias=False)


class Rotaries(BaseModel):
    model_config = FamilyConfig.model_config

    full_attention: Rotary
    sliding_attention: Rotary


class ModernBertConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: LayerCount
    num_attention_heads: Size
    intermediate_size: Size
    layer_types: list[Literal["full_attention", "sliding_attention"]]
    local_attention: Size = 128
    rope_parameters: Rotaries
    rope_scaling: RotaryKind | None = None
    hidden_activation: ExactGelu = "gelu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    norm_bias: Literal[False] = False
    norm_eps: NonNegativeFloat = 1e-5
    embedding_dropout: Rate = 0.0
    mlp_dropout: Rate = 0.0
    attention_dropout: Rate = 0.0

    def architecture(self) -> ModernBert:
        if len(self.layer_types) != self.num_hidden_layers:
            raise ValueError(
                f"it has {self.num_hidden_layers} layers, but {len(self.layer_types)} layer_types"
            )
        rotaries = self.rope_parameters
        return ModernBert(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            local=tuple(kind == "sliding_attention" for kind in self.layer_types),
            reach=self.local_attention // 2,
            rotary_bases=(
                rotaries.full_attention.rope_theta,
                rotaries.sliding_attention.rope_theta,
            ),
            epsilon=self.norm_eps,
            embedding_dropout=self.embedding_dropout,
            hidden_dropout=self.mlp_dropout,
            attention_dropout=self.attention_dropout,
        )


FAMILY = Family(
    name="modernbert",
    prefix="model",
    config=ModernBertConfig,
    table={
        "encoder.embeddings.words": ["embeddings.tok_embeddings.weight"],
        "encoder.embeddings.norm": ["embeddings.norm"],
        "encoder.layers.{}.attention_norm": ["layers.{}.attn_norm"],
        "encoder.layers.{}.qkv": ["layers.{}.attn.Wqkv"],
        "encoder.layers.{}.output": ["layers.{}.attn.Wo"],
        "encoder.layers.{}.feed_forward_norm": ["layers.{}.mlp_norm"],
        "encoder.layers.{}.expand": ["layers.{}.mlp.Wi"],
        "encoder.layers.{}.contract": ["layers.{}.mlp.Wo"],
        "encoder.norm": ["final_norm"],
        "mlm.transform": ["head.dense"],
        "mlm.norm": ["head.norm"],
        "mlm.bias": ["decoder.bias"],
    },
    tied={"embeddings.tok_embeddings.weight": "decoder.weight"},
    masked_lm_keys={
        "classifier_activation": "gelu",
        "classifier_bias": False,
        "decoder_bias": True,
    },
)
