"""The layers of Llama and SmolLM2: causal, with rotary positions, grouped keys and SwiGLU.

The sum that runs through the layers is float32, since a few of its components grow a thousandfold.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from humor_jax.batching.batch import Batch
from humor_jax.models.layers import (
    Dense,
    Seed,
    TokenTable,
    seeded_dropout,
    table,
)
from humor_jax.models.transformers.base import (
    Context,
    Keep,
    Tokens,
    TransformerArchitecture,
    copies,
    kept,
    look_up,
    three,
)


@dataclass(frozen=True, kw_only=True)
class Llama(TransformerArchitecture):
    causal: ClassVar[bool] = True

    key_heads: int  # Each serves an equal group of the `heads`.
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
        return head * (
            self.heads + 2 * self.key_heads
        ), head * self.heads + 3 * self.size * self.inner


class Embeddings(nnx.Module):
    def __init__(self, shape: Llama, dtype: str, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        self.words = TokenTable(table(rngs, shape.vocabulary, shape.size))

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        return look_up(self.words, batch.tokens, self.dtype)


class Block(nnx.Module):
    def __init__(self, shape: Llama, dtype: str, rngs: nnx.Rngs) -> None:
        def dense(inputs: int, outputs: int) -> Dense:
            return Dense(inputs, outputs, rngs, dtype, bias=False)

        self.shape, self.dtype = shape, dtype
        self.attention_norm = _norm(shape, rngs)
        self.query = dense(shape.size, shape.heads * shape.head_size)
        self.key = dense(shape.size, shape.key_heads * shape.head_size)
        self.value = dense(shape.size, shape.key_heads * shape.head_size)
        self.output = dense(shape.heads * shape.head_size, shape.size)
        self.feed_forward_norm = _norm(shape, rngs)
        self.gate = dense(shape.size, shape.inner)
        self.expand = dense(shape.size, shape.inner)
        self.contract = dense(shape.inner, shape.size)

    def __call__(self, x: Tokens, context: Context, seeds: Seed, keep: Keep) -> Tokens:
        shape, (first, second, third) = self.shape, three(seeds)
        with jax.named_scope("attention"):
            y = self.attention_norm(x)
            q = context.rotate(context.heads(self.query(y), shape.heads), shape.rotary_base)
            k = context.rotate(context.heads(self.key(y), shape.key_heads), shape.rotary_base)
            v = context.heads(self.value(y), shape.key_heads)
            k, v = (jnp.repeat(part, shape.heads // shape.key_heads, axis=1) for part in (k, v))
            mixed = context.attend(q, k, v, self.dtype, shape.attention_dropout, first)
            x, mixed = kept(keep, x, mixed)
            x += seeded_dropout(self.output(mixed), shape.hidden_dropout, second)
        with jax.named_scope("feed_forward"):
            y = self.feed_forward_norm(x)
            inner = _activate(self.gate.product(y), self.expand.product(y))
            return x + seeded_dropout(self.contract(inner), shape.hidden_dropout, third)


@jax.checkpoint
def _activate(gate: Tokens, x: Tokens) -> Tokens:
    return (jax.nn.silu(gate.astype(jnp.float32)) * x).astype(x.dtype)


def _norm(shape: Llama, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(shape.size, epsilon=shape.epsilon, rngs=rngs)
