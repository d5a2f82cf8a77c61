"""What the families' layers share: the base architecture, and attention over packed rows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import Batch
from humor_jax.models.architecture import Architecture
from humor_jax.models.layers import Seed, Weight, masked_softmax, seeded_dropout
from humor_jax.models.ops import matmul, take

# Outside attention, a batch's rows are flattened into one list of tokens, so that each linear layer
# is a plain matrix product.
Tokens = Float[Array, "tokens size"]
Heads = Float[Array, "rows heads width head_size"]
# The indices of the tokens that the head reads. The top layer drops all other tokens after its
# attention. None keeps every token.
KeptTokens = Int[Array, "kept"] | None
# A block has three dropouts: on the attention weights, after attention, and in the feed-forward.
BLOCK_SEEDS = 3


class Context(NamedTuple):
    """What attention needs to know of a packed batch: its mask, and each token's position."""

    allowed: Bool[Array, "rows 1 width width"]
    positions: Int[Array, "rows width"]

    @classmethod
    def of(cls, batch: Batch, causal: bool) -> Self:
        allowed = batch.segments[:, :, None] == batch.segments[:, None, :]
        if causal:
            allowed &= batch.positions[:, :, None] >= batch.positions[:, None, :]
        return cls(allowed[:, None], batch.positions)

    def within(self, distance: int) -> Self:
        """Narrow the mask, so that a token attends only to those at most `distance` away."""
        apart = jnp.abs(self.positions[:, None, :, None] - self.positions[:, None, None, :])
        return self._replace(allowed=self.allowed & (apart <= distance))

    def heads(self, x: Tokens, count: int) -> Heads:
        """Restore the batch's rows, and split each token's vector among `count` attention heads."""
        return x.reshape(*self.positions.shape, count, x.shape[1] // count).swapaxes(1, 2)

    def rotate(self, x: Heads, base: float) -> Heads:
        """Apply rotary position embeddings. Component i is paired with component i + size / 2."""
        size = x.shape[-1]
        angles = self.positions[:, None, :, None] / base ** (jnp.arange(0, size, 2) / size)
        cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, axis=-1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def attend(self, q: Heads, k: Heads, v: Heads, dtype: str, rate: float, seed: Seed) -> Tokens:
        """Compute scaled dot-product attention with dropout at `rate`, and join the heads again."""
        scores = matmul(q, k.mT, dtype).astype(jnp.float32) * q.shape[-1] ** -0.5
        weights = seeded_dropout(masked_softmax(scores, self.allowed), rate, seed)
        return matmul(weights, v, dtype).swapaxes(1, 2).reshape(-1, q.shape[1] * q.shape[3])


@dataclass(frozen=True)
class TransformerArchitecture(Architecture):
    """A transformer's sizes. Each family subclasses it, with methods that build its modules."""

    # Whether the linear layer and the norm of the masked-language-model head have biases.
    masked_lm_biases: ClassVar[bool] = True

    embedding_dropout: float = 0.0  # BERT's embeddings ignore this, and use `hidden_dropout`.

    @property
    def drops(self) -> bool:
        """Whether any dropout rate is above zero."""
        return bool(self.embedding_dropout or self.hidden_dropout or self.attention_dropout)

    def with_dropout(self, rate: float) -> Self:
        """Return the same architecture with all its dropout rates set to `rate`."""
        return replace(self, embedding_dropout=rate, hidden_dropout=rate, attention_dropout=rate)

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        """Build the module that maps `(batch, seed)` to `Tokens`. Its token table is `words`."""
        raise NotImplementedError

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        """Build the blocks, lowest first. Each maps `(tokens, context, seeds, keep)` to `Tokens`.

        LoRA adapts every `Dense` that is an attribute of a block.
        """
        raise NotImplementedError

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        """Build the norm that follows the top block, or return None if the family has none."""
        return None

    @property
    def variant(self) -> str:
        """Text that describes whatever else changes the output, besides the common sizes.

        It is hashed into the fingerprints that runs store, so it must never change.
        """
        return ""


def copies(block: nnx.Module, count: int) -> list[Any]:
    """Clone a block for each layer. The clones start equal, until pretrained weights are loaded."""
    return [nnx.clone(block) for _ in range(count)]


def select_tokens(keep: KeptTokens, *arrays: Tokens) -> list[Tokens]:
    """Keep only the listed tokens of each array, or all of them if `keep` is None."""
    return [x if keep is None else take(x, keep) for x in arrays]


def dropout_seeds(seeds: Seed) -> Any:
    """Return a block's seeds in a form that can be unpacked, also when dropout is off."""
    return [None] * BLOCK_SEEDS if seeds is None else seeds


def look_up(table: Weight, ids: Int[Array, "rows width"], dtype: str) -> Tokens:
    """Return the table's rows for `ids` as float32, after rounding them to `dtype`."""
    return take(table[...], ids.ravel()).astype(dtype).astype(jnp.float32)
