"""Building blocks shared by the encoders and heads."""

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
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def gelu(x: Array) -> Array:
    """Exact GELU. `jax.nn.gelu` writes it with erfc, which takes a CPU over twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 2**-0.5))).astype(x.dtype)


def masked_softmax(scores: Array, allowed: Bool[Array, "..."]) -> Array:
    """Softmax in float32 over the last axis; all zeros where nothing is allowed."""
    scores = jnp.where(allowed, scores.astype(jnp.float32), jnp.finfo(jnp.float32).min)
    return jnp.where(allowed, jax.nn.softmax(scores), 0)


def _product(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    return jax.lax.dot_general(
        a,
        b,
        (((a_axis,), (b_axis,)), ((), ())),
        precision=EXACT if a.dtype == jnp.float32 else None,
        preferred_element_type=jnp.float32,
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs outputs"], dtype: str
) -> Float[Array, "tokens outputs"]:
    """Multiply float32 arrays as `dtype`, accumulating in float32, forwards and backwards.

    Autodiff would multiply by a float32 cotangent, which makes both backward products float32.
    """
    return _matmul_forward(x, kernel, dtype)[0]


def _matmul_forward(x: Array, kernel: Array, dtype: str) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    return _product(x, kernel, 1, 0), (x, kernel)


def _matmul_backward(dtype: str, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    grad = grad.astype(dtype)
    return _product(grad, kernel, 1, 1), _product(x, grad, 0, 0)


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
