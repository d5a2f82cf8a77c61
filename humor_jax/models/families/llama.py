"""Llama and SmolLM2: causal models with rotary positions, grouped-query attention and SwiGLU.

The residual stream stays in float32 at any precision, because a few of its components grow a
thousandfold on the way up the layers.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from pydantic import NonNegativeFloat

from humor_jax.batching.batch import Batch
from humor_jax.models.families.base import (
    Context,
    KeptTokens,
    Tokens,
    TransformerArchitecture,
    copies,
    dropout_seeds,
    look_up,
    select_tokens,
)
from humor_jax.models.families.family import (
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
    seeded_dropout,
    table,
)


@dataclass(frozen=True, kw_only=True)
class Llama(TransformerArchitecture):
    causal: ClassVar[bool] = True

    key_heads: int  # The number of key and value heads. Each serves an equal group of query heads.
    head_size: int
    rotary_base: float

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        return Embeddings(self, dtype, rngs)

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        return copies(Block(self, dtype, rngs), self.layers)

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        return _norm(self, rngs)

    @property
    def variant(self) -> str:
        return f"llama {self.key_heads} {self.head_size} {self.rotary_base:.1f}"

    @property
    def layer_weights(self) -> tuple[int, int]:
        head = self.size * self.head_size
        before = head * (self.heads + 2 * self.key_heads)
        return before, head * self.heads + 3 * self.size * self.inner


class Embeddings(nnx.Module):
    def __init__(self, arch: Llama, dtype: str, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        self.words = TokenTable(table(rngs, arch.vocabulary, arch.size))

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        return look_up(self.words, batch.tokens, self.dtype)


class Block(nnx.Module):
    def __init__(self, arch: Llama, dtype: str, rngs: nnx.Rngs) -> None:
        def dense(inputs: int, outputs: int) -> Dense:
            return Dense(inputs, outputs, rngs, dtype, bias=False)

        self.architecture, self.dtype = arch, dtype
        self.attention_norm = _norm(arch, rngs)
        self.query = dense(arch.size, arch.heads * arch.head_size)
        self.key = dense(arch.size, arch.key_heads * arch.head_size)
        self.value = dense(arch.size, arch.key_heads * arch.head_size)
        self.output = dense(arch.heads * arch.head_size, arch.size)
        self.feed_forward_norm = _norm(arch, rngs)
        self.gate = dense(arch.size, arch.inner)
        self.expand = dense(arch.size, arch.inner)
        self.contract = dense(arch.inner, arch.size)

    def __call__(self, x: Tokens, context: Context, seeds: Seed, keep: KeptTokens) -> Tokens:
        arch = self.architecture
        weights_seed, output_seed, feed_forward_seed = dropout_seeds(seeds)
        with jax.named_scope("attention"):
            y = self.attention_norm(x)
            q = context.rotate(context.heads(self.query(y), arch.heads), arch.rotary_base)
            k = context.rotate(context.heads(self.key(y), arch.key_heads), arch.rotary_base)
            v = context.heads(self.value(y), arch.key_heads)
            k, v = (jnp.repeat(part, arch.heads // arch.key_heads, axis=1) for part in (k, v))
            mixed = context.attend(q, k, v, self.dtype, arch.attention_dropout, weights_seed)
            x, mixed = select_tokens(keep, x, mixed)
            x += seeded_dropout(self.output(mixed), arch.hidden_dropout, output_seed)
        with jax.named_scope("feed_forward"):
            y = self.feed_forward_norm(x)
            inner = _activate(self.gate.product(y), self.expand.product(y))
            return x + seeded_dropout(self.contract(inner), arch.hidden_dropout, feed_forward_seed)


@jax.checkpoint
def _activate(gate: Tokens, x: Tokens) -> Tokens:
    return (jax.nn.silu(gate.astype(jnp.float32)) * x).astype(x.dtype)


def _norm(arch: Llama, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(arch.size, epsilon=arch.epsilon, rngs=rngs)


class LlamaConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: LayerCount
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    intermediate_size: Size
    rope_parameters: Rotary
    rope_scaling: RotaryKind | None = None
    hidden_act: Literal["silu", "swish"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    rms_norm_eps: NonNegativeFloat = 1e-6
    attention_dropout: Rate | None = 0.0
    tie_word_embeddings: bool = False

    def architecture(self) -> Llama:
        heads = self.num_attention_heads
        if heads % (key_heads := self.num_key_value_heads or heads):
            raise ValueError(f"its {key_heads} key heads do not divide its {heads} heads")
        return Llama(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=heads,
            key_heads=key_heads,
            head_size=self.head_dim or self.hidden_size // heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            rotary_base=self.rope_parameters.rope_theta,
            epsilon=self.rms_norm_eps,
            hidden_dropout=0.0,
            attention_dropout=self.attention_dropout or 0.0,
        )


FAMILY = Family(
    name="llama",
    prefix="model",
    config=LlamaConfig,
    table={
        "encoder.embeddings.words": ["embed_tokens.weight"],
        "encoder.layers.{}.attention_norm": ["layers.{}.input_layernorm"],
        "encoder.layers.{}.query": ["layers.{}.self_attn.q_proj"],
        "encoder.layers.{}.key": ["layers.{}.self_attn.k_proj"],
        "encoder.layers.{}.value": ["layers.{}.self_attn.v_proj"],
        "encoder.layers.{}.output": ["layers.{}.self_attn.o_proj"],
        "encoder.layers.{}.feed_forward_norm": ["layers.{}.post_attention_layernorm"],
        "encoder.layers.{}.gate": ["layers.{}.mlp.gate_proj"],
        "encoder.layers.{}.expand": ["layers.{}.mlp.up_proj"],
        "encoder.layers.{}.contract": ["layers.{}.mlp.down_proj"],
        "encoder.norm": ["norm"],
    },
    tied={"embed_tokens.weight": "lm_head.weight"},
    causal=True,
)
