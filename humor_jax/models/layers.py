"""Building blocks shared by the encoders and heads."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from humor_jax.models.ops import add_bias, matmul
from humor_jax.models.transposed import Transposed

# Dropout is on exactly where a key, or a seed drawn from one, is given.
Key = PRNGKeyArray | None
Seed = UInt32[Array, "*stack 2"] | None


class Weight(nnx.Param):
    """A matrix that is read in the encoder's precision. Training keeps a copy of it so."""


class TokenTable(Weight):
    """A row for each token id."""


def split_key(key: Key, count: int) -> list[Key]:
    return [None] * count if key is None else list(jax.random.split(key, count))


def seed_of(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    return jax.random.bits(key, (2,), jnp.uint32)


def dropout(x: Array, rate: float, key: Key) -> Array:
    """Zero a share `rate` of `x` and scale up the rest, if there is a key."""
    return seeded_dropout(x, rate, None if key is None else seed_of(key))


def seeded_dropout(x: Array, rate: float, seed: Seed) -> Array:
    """The mask is each element's index through MurmurHash3's finaliser, twice.

    That fuses into whatever uses it. Threefry makes several passes over memory on a CPU.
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
    """Exact GELU. `jax.nn.gelu` writes it with erfc, which takes a CPU over twice as long."""
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


def masked_softmax(scores: Array, allowed: Bool[Array, "..."]) -> Array:
    """Softmax in float32 over the last axis; all zeros where nothing is allowed."""
    scores = jnp.where(allowed, scores.astype(jnp.float32), jnp.finfo(jnp.float32).min)
    return jnp.where(allowed, jax.nn.softmax(scores), 0)


class Dense(nnx.Module):
    """A linear layer that multiplies in `dtype` and gives float32, initialised as PyTorch's is."""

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
        if isinstance(kernel := self.kernel.get_value(), Transposed):
            return kernel.product(x)
        return matmul(x, kernel, self.dtype)


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int) -> Array:
    return jax.random.uniform(rngs.params(), shape, jnp.float32, -1, 1) * fan_in**-0.5


def table(rngs: nnx.Rngs, rows: int, size: int) -> Array:
    return 0.02 * jax.random.normal(rngs.params(), (rows, size), jnp.float32)


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs, bias: bool = True) -> Any:
    return nnx.LayerNorm(width, epsilon=epsilon, use_bias=bias, use_fast_variance=False, rngs=rngs)
