"""BERT, which has learned positions and a norm after each residual sum.

RoBERTa and DistilBERT use the same layers. The arrays that are written to memory between two
products are in the encoder's precision. Sums, norms and the softmax are computed in float32, inside
fused kernels.
"""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array
from pydantic import NonNegativeFloat

from humor_jax.batching.batch import Batch
from humor_jax.models.architecture import Architecture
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
    ExactGelu,
    Family,
    FamilyConfig,
    Index,
    LayerCount,
    Rate,
    Shapes,
    Size,
)
from humor_jax.models.layers import (
    Dense,
    Seed,
    TokenTable,
    Weight,
    gelu,
    layer_norm,
    seeded_dropout,
    table,
)
from humor_jax.models.ops import add_bias, in_memory


@dataclass(frozen=True)
class Bert(TransformerArchitecture):
    # Whether dropout follows the attention's output projection. In DistilBERT it does not.
    drops_attention_output: bool = True

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        return Embeddings(self, dtype, rngs)

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        return copies(Block(self, dtype, rngs), self.layers)


class Embeddings(nnx.Module):
    def __init__(self, arch: Bert, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype = arch, dtype
        self.words = TokenTable(table(rngs, arch.vocabulary, arch.size))
        self.positions = Weight(table(rngs, arch.positions, arch.size))
        self.types = Weight(table(rngs, arch.types, arch.size)) if arch.types else None
        self.norm = layer_norm(arch.size, arch.epsilon, rngs)

    def __call__(self, batch: Batch, seed: Seed) -> Tokens:
        x = look_up(self.words, batch.tokens, self.dtype)
        x += look_up(self.positions, batch.positions + self.architecture.first_position, self.dtype)
        if self.types is not None:
            x += look_up(self.types, batch.types, self.dtype)
        x = seeded_dropout(self.norm(x), self.architecture.hidden_dropout, seed)
        return x.astype(self.dtype)


class Block(nnx.Module):
    def __init__(self, arch: Bert, dtype: str, rngs: nnx.Rngs) -> None:
        self.architecture, self.dtype = arch, dtype
        self.qkv = Dense(arch.size, 3 * arch.size, rngs, dtype, parts=3)
        self.output = Dense(arch.size, arch.size, rngs, dtype)
        self.attention_norm = layer_norm(arch.size, arch.epsilon, rngs)
        self.expand = Dense(arch.size, arch.inner, rngs, dtype)
        self.contract = Dense(arch.inner, arch.size, rngs, dtype)
        self.final_norm = layer_norm(arch.size, arch.epsilon, rngs)

    def __call__(self, x: Tokens, context: Context, seeds: Seed, keep: KeptTokens) -> Tokens:
        arch = self.architecture
        weights_seed, output_seed, feed_forward_seed = dropout_seeds(seeds)
        with jax.named_scope("attention"):
            parts = jnp.split(self.qkv(x).astype(self.dtype), 3, axis=-1)
            q, k, v = (context.heads(part, arch.heads) for part in parts)
            mixed = context.attend(q, k, v, self.dtype, arch.attention_dropout, weights_seed)
            x, mixed = select_tokens(keep, x, mixed)
            output_seed = output_seed if arch.drops_attention_output else None
            x = self._add(x, self.output(mixed), self.attention_norm, output_seed)
        with jax.named_scope("feed_forward"):
            inner = _activate(self.expand.product(x), self.expand.bias[...])
            return self._add(x, self.contract(inner), self.final_norm, feed_forward_seed)

    def _add(self, x: Tokens, change: Tokens, norm: nnx.LayerNorm, seed: Seed) -> Tokens:
        """Add `change` to the residual stream, after dropout, and normalise the sum."""
        change = seeded_dropout(change, self.architecture.hidden_dropout, seed)
        return _normalise(norm, in_memory(x + change, self.dtype))


# The backward pass recomputes these two functions from their inputs. That is cheaper than saving
# and reading their float32 intermediate results.
@jax.checkpoint
def _activate(x: Tokens, bias: Array) -> Tokens:
    return gelu(add_bias(x, bias)).astype(x.dtype)


@jax.checkpoint
def _normalise(norm: nnx.LayerNorm, x: Tokens) -> Tokens:
    return norm(x.astype(jnp.float32)).astype(x.dtype)


class BertConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: LayerCount
    num_attention_heads: Size
    intermediate_size: Size
    hidden_act: ExactGelu = "gelu"
    is_decoder: Literal[False] = False
    type_vocab_size: Index = 2
    layer_norm_eps: NonNegativeFloat = 1e-12
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1

    def architecture(self) -> Bert:
        return Bert(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            types=self.type_vocab_size,
            epsilon=self.layer_norm_eps,
            hidden_dropout=self.hidden_dropout_prob,
            attention_dropout=self.attention_probs_dropout_prob,
        )


def shapes(architecture: Architecture) -> Shapes:
    """Return the parameters' shapes by name, in the order that stored fingerprints hash them."""
    size = architecture.size
    found = {
        "encoder.embeddings.words": (architecture.vocabulary, size),
        "encoder.embeddings.positions": (architecture.positions, size),
        **_norm("encoder.embeddings.norm", size),
    }
    if architecture.types:
        found["encoder.embeddings.types"] = (architecture.types, size)
    for layer in range(architecture.layers):
        block = f"encoder.layers.{layer}"
        found |= _dense(f"{block}.qkv", size, 3 * size)
        found |= _dense(f"{block}.output", size, size)
        found |= _norm(f"{block}.attention_norm", size)
        found |= _dense(f"{block}.expand", size, architecture.inner)
        found |= _dense(f"{block}.contract", architecture.inner, size)
        found |= _norm(f"{block}.final_norm", size)
    return found


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.kernel": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, size: int) -> Shapes:
    return {f"{name}.scale": (size,), f"{name}.bias": (size,)}


ENCODER = {
    "encoder.embeddings.words": ["embeddings.word_embeddings.weight"],
    "encoder.embeddings.positions": ["embeddings.position_embeddings.weight"],
    "encoder.embeddings.types": ["embeddings.token_type_embeddings.weight"],
    "encoder.embeddings.norm": ["embeddings.LayerNorm"],
    "encoder.layers.{}.qkv": [
        "encoder.layer.{}.attention.self.query",
        "encoder.layer.{}.attention.self.key",
        "encoder.layer.{}.attention.self.value",
    ],
    "encoder.layers.{}.output": ["encoder.layer.{}.attention.output.dense"],
    "encoder.layers.{}.attention_norm": ["encoder.layer.{}.attention.output.LayerNorm"],
    "encoder.layers.{}.expand": ["encoder.layer.{}.intermediate.dense"],
    "encoder.layers.{}.contract": ["encoder.layer.{}.output.dense"],
    "encoder.layers.{}.final_norm": ["encoder.layer.{}.output.LayerNorm"],
}

FAMILY = Family(
    name="bert",
    prefix="bert",
    config=BertConfig,
    table={
        **ENCODER,
        "mlm.transform": ["cls.predictions.transform.dense"],
        "mlm.norm": ["cls.predictions.transform.LayerNorm"],
        "mlm.bias": ["cls.predictions.bias"],
    },
    tied={
        "embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
        "cls.predictions.bias": "cls.predictions.decoder.bias",
    },
    shapes=shapes,
)
