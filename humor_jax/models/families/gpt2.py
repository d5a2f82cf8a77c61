"""GPT-2, a causal model with learned positions and a norm before each half of a block."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array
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
from humor_jax.models.families.family import Family, FamilyConfig, LayerCount, Rate, Size
from humor_jax.models.layers import (
    Dense,
    Seed,
    TokenTable,
    Weight,
    layer_norm,
    seeded_dropout,
    table,
)
from humor_jax.models.ops import add_bias


@dataclass(frozen=True)
class Gpt2(TransformerArchitecture):
    causal: ClassVar[bool] = True

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        return Embeddings(self, dtype, rngs)

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        return copies(Block(self, dtype, rngs), self.layers)

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        return layer_norm(self.size, self.epsilon, rngs)

    @property
    def variant(self) -> str:
        return "gpt2"


class Embeddings(nnx.Module):
    def __init__(self, arch: Gpt2, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype = arch, dtype
        self.words = TokenTable(table(rngs, arch.vocabulary, arch.size))
        self.positions = Weight(table(rngs, arch.positions, arch.size))

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        x = look_up(self.words, batch.tokens, self.dtype)
        x += look_up(self.positions, batch.positions, self.dtype)
        return seeded_dropout(x, self.architecture.embedding_dropout, seed)


class Block(nnx.Module):
    def __init__(self, arch: Gpt2, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype = arch, dtype
        self.attention_norm = layer_norm(arch.size, arch.epsilon, rngs)
        self.qkv = Dense(arch.size, 3 * arch.size, rngs, dtype, parts=3)
        self.output = Dense(arch.size, arch.size, rngs, dtype)
        self.feed_forward_norm = layer_norm(arch.size, arch.epsilon, rngs)
        self.expand = Dense(arch.size, arch.inner, rngs, dtype)
        self.contract = Dense(arch.inner, arch.size, rngs, dtype)

    def __call__(self, x: Tokens, context: Context, seeds: Seed, keep: KeptTokens) -> Tokens:
        arch = self.architecture
        weights_seed, output_seed, feed_forward_seed = dropout_seeds(seeds)
        with jax.named_scope("attention"):
            parts = jnp.split(self.qkv(self.attention_norm(x)).astype(self.dtype), 3, axis=-1)
            q, k, v = (context.heads(part, arch.heads) for part in parts)
            mixed = context.attend(q, k, v, self.dtype, arch.attention_dropout, weights_seed)
            x, mixed = select_tokens(keep, x, mixed)
            x += seeded_dropout(self.output(mixed), arch.hidden_dropout, output_seed)
        with jax.named_scope("feed_forward"):
            inner = _activate(self.expand.product(self.feed_forward_norm(x)), self.expand.bias[...])
            return x + seeded_dropout(self.contract(inner), arch.hidden_dropout, feed_forward_seed)


@jax.checkpoint
def _activate(x: Tokens, bias: Array) -> Tokens:
    return jax.nn.gelu(add_bias(x, bias), approximate=True).astype(x.dtype)


class Gpt2Config(FamilyConfig):
    n_positions: Size
    n_embd: Size
    n_layer: LayerCount
    n_head: Size
    n_inner: Size | None = None
    # All of these names mean the same tanh approximation of GELU.
    activation_function: Literal[
        "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"
    ] = "gelu_new"
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    layer_norm_epsilon: NonNegativeFloat = 1e-5
    embd_pdrop: Rate = 0.1
    resid_pdrop: Rate = 0.1
    attn_pdrop: Rate = 0.1

    def architecture(self) -> Gpt2:
        return Gpt2(
            size=self.n_embd,
            layers=self.n_layer,
            heads=self.n_head,
            inner=self.n_inner or 4 * self.n_embd,
            vocabulary=self.vocab_size,
            positions=self.n_positions,
            epsilon=self.layer_norm_epsilon,
            embedding_dropout=self.embd_pdrop,
            hidden_dropout=self.resid_pdrop,
            attention_dropout=self.attn_pdrop,
        )


FAMILY = Family(
    name="gpt2",
    prefix="transformer",
    config=Gpt2Config,
    table={
        "encoder.embeddings.words": ["wte.weight"],
        "encoder.embeddings.positions": ["wpe.weight"],
        "encoder.layers.{}.attention_norm": ["h.{}.ln_1"],
        "encoder.layers.{}.qkv": ["h.{}.attn.c_attn"],
        "encoder.layers.{}.output": ["h.{}.attn.c_proj"],
        "encoder.layers.{}.feed_forward_norm": ["h.{}.ln_2"],
        "encoder.layers.{}.expand": ["h.{}.mlp.c_fc"],
        "encoder.layers.{}.contract": ["h.{}.mlp.c_proj"],
        "encoder.norm": ["ln_f"],
    },
    tied={"wte.weight": "lm_head.weight"},
    outputs_first=False,
    causal=True,
    layers_key="n_layer",
)
