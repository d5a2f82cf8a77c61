"""Building blocks shared by the encoders and heads."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

# Without this, a float32 product runs as TF32 on a GPU and as bfloat16 on a TPU.
EXACT = jax.lax.Precision.HIGHEST

# Dropout is on exactly where a key is given.
Key = PRNGKeyArray | None


def split_key(key: Key, count: int) -> list[Key]:
    return [None] * count if key is None else list(jax.random.split(key, count))


def dropout(x: Array, rate: float, key: Key) -> Array:
    if key is None or rate == 0:
        return x
    kept = _noise(key, x.shape) >= jnp.uint32(rate * 2**32)
    return jnp.where(kept, x / (1 - rate), 0)


def _noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Uniform 32-bit integers: each element's index through MurmurHash3's finaliser, twice.

    This fuses into whatever uses it. Threefry makes several passes over memory on a CPU.
    """
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.bits(key, (2,), jnp.uint32):
        bits ^= word
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits


def gelu(x: Array) -> Array:
    """Exact GELU. `jax.nn.gelu` writes it with erfc, which takes a CPU over twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 2**-0.5))).astype(x.dtype)


def masked_softmax(scores: Array, allowed: Bool[Array, "..."]) -> Array:
    """Softmax in float32 over the last axis; all zeros where nothing is allowed."""
    scores = jnp.where(allowed, scores.astype(jnp.float32), jnp.finfo(jnp.float32).min)
    return jnp.where(allowed, jax.nn.softmax(scores), 0)


def _product(a: Array, b: Array, a_axis: int = -1, b_axis: int = -2) -> Array:
    stack = tuple(range(a.ndim - 2))
    return jax.lax.dot_general(
        a,
        b,
        (((a_axis % a.ndim,), (b_axis % b.ndim,)), (stack, stack)),
        precision=EXACT if a.dtype == jnp.float32 else None,
        preferred_element_type=jnp.float32,
    )


def _product_over_rows(a: Array, b: Array) -> Array:
    return _product(a, b, a_axis=-2)


def _product_over_rows_on_cpu(a: Array, b: Array) -> Array:
    """XLA's bfloat16 kernel for CPUs takes no transposed left side, and falls back to float32.

    Flattened behind a barrier, the transpose is written out and not folded into the product.
    """
    if a.dtype == jnp.float32 or a.ndim > 2:
        return _product_over_rows(a, b)
    return _product(jax.lax.optimization_barrier(a.T.ravel()).reshape(a.T.shape), b)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    a: Float[Array, "*stack m k"], b: Float[Array, "*stack k n"], dtype: str
) -> Float[Array, "*stack m n"]:
    """Multiply float32 arrays as `dtype`, accumulating in float32, forwards and backwards.

    Autodiff would multiply by a float32 cotangent, which makes both backward products float32.
    """
    return _matmul_forward(a, b, dtype)[0]


def _matmul_forward(a: Array, b: Array, dtype: str) -> tuple[Array, tuple[Array, Array]]:
    a, b = a.astype(dtype), b.astype(dtype)
    return _product(a, b), (a, b)


def _matmul_backward(dtype: str, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    a, b = saved
    grad = grad.astype(dtype)
    return _product(grad, b, b_axis=-1), jax.lax.platform_dependent(
        a, grad, cpu=_product_over_rows_on_cpu, default=_product_over_rows
    )


matmul.defvjp(_matmul_forward, _matmul_backward)


class Dense(nnx.Module):
    """A linear layer with float32 parameters and results, initialised as PyTorch's is."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, dtype: str = "float32") -> None:
        self.kernel = nnx.Param(uniform(rngs, (inputs, outputs), inputs))
        self.bias = nnx.Param(uniform(rngs, (outputs,), inputs))
        self.dtype = dtype

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = matmul(x.reshape(-1, x.shape[-1]), self.kernel[...], self.dtype) + self.bias[...]
        return y.reshape(*x.shape[:-1], y.shape[-1])


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int) -> Array:
    return jax.random.uniform(rngs.params(), shape, minval=-1, maxval=1) * fan_in**-0.5


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs) -> Any:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=rngs)
