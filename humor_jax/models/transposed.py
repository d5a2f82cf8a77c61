"""A transposed form of a linear layer's kernel, which scores a few tokens faster on a CPU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from humor_jax.batching.batch import Tensor
from humor_jax.models.ops import EXACT, transposed_in_memory


class Transposed(NamedTuple):
    """A float32 `Dense` kernel that is held as [outputs, inputs]. It takes the kernel's place.

    XLA copies the right operand of a product into blocks on every call, and for a few dozen tokens
    that copy takes as long as the multiplication. It reads the left operand in place, so this form
    computes `(matrix @ x.T).T`, which has the large matrix on the left.
    """

    matrix: Float[Tensor, "outputs inputs"]

    def product(self, x: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        # Without the barriers, XLA would fold both transposes into the product and swap its
        # operands back.
        columns = transposed_in_memory(x)
        return jax.lax.optimization_barrier(jnp.matmul(self.matrix, columns, precision=EXACT)).T
