"""What the layers of every family share: their sizes' class, and attention over packed rows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import Batch
from humor_jax.models.architecture import Architecture
from humor_jax.models.layers import Seed, Weight, masked_softmax, seeded_dropout
from humor_jax.models.ops import matmul, take

# Between attentions the rows are flattened, so that every product is one plain matrix product.
Tokens = Float[Array, "tokens size"]
Heads = Float[Array, "rows heads width head_size"]
# In the top layer, the tokens that are read. The others are dropped after its attention.
KeptTokens = Int[Array, "kept"] | None
# A block has three dropouts: on the attention weights, after attention, and in the feed-forward.
BLOCK_SEEDS = 3


class Context(NamedTuple):
    """Which tokens of a packed batch may attend to which, and each token's position."""

    allowed: Bool[Array, "rows 1 width width"]
    positions: Int[Array, "rows width"]

    @classmethod
    def of(cls, batch: Batch, causal: bool) -> Self:
        allowed = batch.segments[:, :, None] == batch.segments[:, None, :]
        if causal:
            allowed &= batch.positions[:, :, None] >= batch.positions[:, None, :]
        return cls(allowed[:, None], batch.positions)

    def within(self, distance: int) -> Self:
        apart = jnp.abs(self.positions[:, None, :, None] - self.positions[:, None, None, :])
        return self._replace(allowed=self.allowed & (apart <= distance))

    def heads(self, x: Tokens, count: int) -> Heads:
        return x.reshape(*self.positions.shape, count, x.shape[1] // count).swapaxes(1, 2)

    def rotate(self, x: Heads, base: float) -> Heads:
        """Rotary positions, which pair each component of the first half with one of the second."""
        size = x.shape[-1]
        angles = self.positions[:, None, :, None] / base ** (jnp.arange(0, size, 2) / size)
        cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, axis=-1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def attend(self, q: Heads, k: Heads, v: Heads, dtype: str, rate: float, seed: Seed) -> Tokens:
        scores = matmul(q, k.mT, dtype).astype(jnp.float32) * q.shape[-1] ** -0.5
        weights = seeded_dropout(masked_softmax(scores, self.allowed), rate, seed)
        return matmul(weights, v, dtype).swapaxes(1, 2).reshape(-1, q.shape[1] * q.shape[3])


@dataclass(frozen=True)
class TransformerArchitecture(Architecture):
    """A family's sizes, and the modules that they make."""

    # Whether the inner layers of its masked-word head have biases.
    masked_lm_biases: ClassVar[bool] = True

    embedding_dropout: float = 0.0  # For a family that gives it a rate of its own.

    @property
    def drops(self) -> bool:
        return bool(self.embedding_dropout or self.hidden_dropout or self.attention_dropout)

    def with_dropout(self, rate: float) -> Self:
        """With one rate in every place where the family has a dropout."""
        return replace(self, embedding_dropout=rate, hidden_dropout=rate, attention_dropout=rate)

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        """A module from `(batch, seed)` to `Tokens`, whose table of tokens is `words`."""
        raise NotImplementedError

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        """Modules from `(tokens, context, seeds, keep)` to `Tokens`, from the lowest up."""
        raise NotImplementedError

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        """What follows the top block, in a family whose blocks do not end with a norm."""
        return None

    @property
    def variant(self) -> str:
        """What changes the output beyond the common sizes. Stored fingerprints include it."""
        return ""


def copies(block: nnx.Module, count: int) -> list[Any]:
    """A checkpoint replaces their initial values, so all can start from one block's."""
    return [nnx.clone(block) for _ in range(count)]


def select_tokens(keep: KeptTokens, *arrays: Tokens) -> list[Tokens]:
    return [x if keep is None else take(x, keep) for x in arrays]


def dropout_seeds(seeds: Seed) -> Any:
    """A block's seeds: for its attention's weights, its attention's output and its feed-forward."""
    return [None] * BLOCK_SEEDS if seeds is None else seeds


def look_up(table: Weight, ids: Int[Array, "rows width"], dtype: str) -> Tokens:
    return take(table[...], ids.ravel()).astype(dtype).astype(jnp.float32)
