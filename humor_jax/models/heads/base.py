"""What every head does: read features from each view, then grade an edit from its views'."""

from dataclasses import dataclass

from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config.schema import HeadConfig
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.layers import Key

# Each reading gives a few vectors: one per layer, one per band, or LMML's S, E and C.
Read = Float[Array, "readings vectors size"]
Features = Float[Array, "edits views vectors size"]
Grades = Float[Array, "edits"]


@dataclass(frozen=True)
class Inputs:
    """What a head is built to read."""

    views: int
    size: int
    depth: int
    finetuned_transformer: bool


class Head(nnx.Module):
    def __init__(self, config: HeadConfig, inputs: Inputs, rngs: nnx.Rngs) -> None:
        raise NotImplementedError

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> Read:
        raise NotImplementedError

    def select(self, pooled: Float[Tensor, "readings 2 layers size"]) -> Read:
        """What `read` would give, from cached vectors. Only for heads that can use the cache."""
        raise NotImplementedError

    def __call__(self, features: Features, key: Key = None) -> Grades:
        raise NotImplementedError
