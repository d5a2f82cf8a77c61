"""What every encoder offers a head."""

from dataclasses import dataclass

from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch
from humor_jax.models.layers import Key
from humor_jax.models.pooling import Hidden, pick


@dataclass(frozen=True)
class Architecture:
    """The sizes that come with pretrained weights. Word vectors have only a `size`."""

    size: int
    layers: int = 0
    heads: int = 0
    inner: int = 0
    vocabulary: int = 0
    positions: int = 0
    first_position: int = 0
    types: int = 0
    epsilon: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1


@dataclass(frozen=True)
class Execution:
    """How an encoder is computed. None of it changes what is computed, beyond rounding."""

    dtype: str = "float32"
    remat: bool = False
    scan_layers: bool = False


class Encoder(nnx.Module):
    size: int  # Of a token's vector.
    depth: int = 1  # How many hidden states `__call__` returns.

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        """Every hidden state, from the lowest up."""
        raise NotImplementedError

    def picked(self, batch: Batch, key: Key = None) -> Float[Array, "picks size"]:
        """The top hidden state, at the picked tokens only."""
        return pick(self(batch, key)[-1], batch)
