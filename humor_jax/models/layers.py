"""Building blocks shared by the encoders and heads."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from humor_jax.models.ops import add_bias, matmul
from humor_jax.models.transposed import Transposed

# Dropout is applied exactly when a key, or a seed drawn from a key, is given. None turns it off.
Key = PRNGKeyArray | None
Seed = UInt32[Array, "*stack 2"] | None


class Weight(nnx.Param):
    """A matrix that the model reads in the encoder's precision, which may be bfloat16.

    On an accelerator, training keeps a copy in that precision beside the float32 master.
    """


class TokenTable(Weight):
    """The embedding matrix, which has one row for each token id."""


def split_key(key: Key, count: int) -> list[Key]:
    """Split a key into `count` keys. Without a key, each of them is None."""
    return [None] * count if key is None else list(jax.random.split(key, count))


def seed_of(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """Draw the two random 32-bit integers from which `seeded_dropout` makes a mask."""
    return jax.random.bits(key, (2,), jnp.uint32)


def dropout(x: Array, rate: float, key: Key) -> Array:
    """Zero a random share `rate` of `x` and scale up the rest. Without a key, return `x`."""
    return seeded_dropout(x, rate, None if key is None else seed_of(key))


def seeded_dropout(x: Array, rate: float, seed: Seed) -> Array:
    """Apply dropout with a mask that is a hash of the seed and of each element's index.

    The hash is two rounds of MurmurHash3's finaliser, which XLA fuses into the kernel that uses the
    mask. JAX's own generator, Threefry, would make several passes over memory on a CPU.
    """
    if seed is None or rate == 0:
        return x
    bits = jnp.arange(math.prod(x.shape), dtype=jnp.uint32).reshape(x.shape)
    for word in seed[0], seed[1]:
        bits ^= word
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(rate * 2**32), x / (1 - rate), 0)


def gelu(x: Array) -> Array:
    """Exact GELU, written with erf. `jax.nn.gelu` uses erfc, which is twice as slow on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


def masked_softmax(scores: Array, allowed: Bool[Array, "..."]) -> Array:
    """Take a float32 softmax over the allowed entries of the last axis, and zero the others.

    A row in which nothing is allowed comes out as all zeros.
    """
    scores = jnp.where(allowed, scores.astype(jnp.float32), jnp.finfo(jnp.float32).min)
    return jnp.where(allowed, jax.nn.softmax(scores), 0)


class Dense(nnx.Module):
    """A linear layer that multiplies in `dtype` and returns float32, initialised as in PyTorch.

    `parts` is the number of equally wide projections that the kernel holds side by side, such as 3
    for queries, keys and values. LoRA gives each of them an adapter of its own.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rngs: nnx.Rngs,
        dtype: str = "float32",
        bias: bool = True,
        parts: int = 1,
    ) -> None:
        kind = nnx.Param if dtype == "float32" else Weight
        self.kernel = kind(uniform(rngs, (inputs, outputs), inputs))
        self.bias: Any = nnx.Param(uniform(rngs, (outputs,), inputs)) if bias else None
        self.dtype, self.parts = dtype, parts

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = self.product(x.reshape(-1, x.shape[-1]))
        y = y.astype(jnp.float32) if self.bias is None else add_bias(y, self.bias[...])
        return y.reshape(*x.shape[:-1], y.shape[-1])

    def product(self, x: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        """Multiply by the kernel, without adding the bias. The result is in `dtype`."""
        if isinstance(kernel := self.kernel.get_value(), Transposed):
            return kernel.product(x)
        return matmul(x, kernel, self.dtype)


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int) -> Array:
    """Draw initial weights uniformly within 1/sqrt(fan_in) of zero, as PyTorch's `Linear` does."""
    return jax.random.uniform(rngs.params(), shape, jnp.float32, -1, 1) * fan_in**-0.5


def table(rngs: nnx.Rngs, rows: int, size: int) -> Array:
    """Draw an initial embedding matrix, with BERT's standard deviation of 0.02."""
    return 0.02 * jax.random.normal(rngs.params(), (rows, size), jnp.float32)


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs, bias: bool = True) -> Any:
    """Make a LayerNorm that subtracts the mean before squaring, which loses less to rounding."""
    return nnx.LayerNorm(width, epsilon=epsilon, use_bias=bias, use_fast_variance=False, rngs=rngs)
