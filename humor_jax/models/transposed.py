"""A second way to hold a layer's matrix, for multiplying few tokens on a CPU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from humor_jax.batching.batch import Tensor
from humor_jax.models.ops import EXACT


class Transposed(NamedTuple):
    """It stands in for a float32 `Dense` kernel among a model's parameters.

    XLA copies the right side of a product into blocks on every call, which for a few dozen tokens
    takes as long as multiplying. It reads the left side where it lies, so the matrix goes there.
    """

    matrix: Float[Tensor, "outputs inputs"]

    def product(self, x: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        # Behind barriers, the transposes are written out and not folded back into the product.
        columns = jax.lax.optimization_barrier(x.T.ravel()).reshape(x.T.shape)
        return jax.lax.optimization_barrier(jnp.matmul(self.matrix, columns, precision=EXACT)).T
