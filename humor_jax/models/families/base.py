"""What a family of transformers is made of, and the attention that they all share."""

from dataclasses import dataclass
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
Keep = Int[Array, "kept"] | None  # The only tokens on which to run what follows an attention.


class Context(NamedTuple):
    """Where the tokens of a packed batch stand to each other."""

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

    biased_guesses: ClassVar[bool] = (
        True  # Whether its masked-word head's inner layers have biases.
    )

    def embeddings(self, dtype: str, rngs: nnx.Rngs) -> Any:
        """A module from `(batch, seed)` to `Tokens`, whose table of tokens is `words`."""
        raise NotImplementedError

    def blocks(self, dtype: str, rngs: nnx.Rngs) -> list[Any]:
        """Modules from `(tokens, context, three seeds, keep)` to `Tokens`, from the lowest up."""
        raise NotImplementedError

    def final_norm(self, rngs: nnx.Rngs) -> Any:
        """What follows the top block, in a family whose blocks do not end with a norm."""
        return None

    @property
    def variant(self) -> str:
        """What changes the output beyond the common sizes. Stored fingerprints include it."""
        return ""


def copies(block: nnx.Module, count: int) -> list[Any]:
    """Their values give way to a checkpoint's, so one block is initialised for all."""
    return [nnx.clone(block) for _ in range(count)]


def kept(keep: Keep, x: Tokens, mixed: Tokens) -> tuple[Tokens, Tokens]:
    return (x, mixed) if keep is None else (take(x, keep), take(mixed, keep))


def three(seeds: Seed) -> Any:
    return [None] * 3 if seeds is None else seeds


def look_up(table: Weight, ids: Int[Array, "rows width"], dtype: str) -> Tokens:
    return take(table[...], ids.ravel()).astype(dtype).astype(jnp.float32)
