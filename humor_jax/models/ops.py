"""Matrix products, lookups and sums by index, each written in the form that suits the platform."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

# At the default precision, a float32 product runs as TF32 on a GPU and as bfloat16 on a TPU.
EXACT = jax.lax.Precision.HIGHEST
# A weight is narrow if it has at most this many rows or columns, as LoRA's matrices do.
_NARROW = 64


def matmul(
    a: Float[Array, "*stack m k"], b: Float[Array, "*stack k n"], dtype: str
) -> Float[Array, "*stack m n"]:
    """Multiply matrices, with operands and result in `dtype`, and sums in float32.

    The gradient of `b` has the precision that `b` was given in. On a CPU, the gradient of a float32
    weight therefore goes to the optimiser as it was summed, without being rounded in between.
    """
    return _matmul(a.astype(dtype), b)


@jax.custom_vjp
def _matmul(a: Array, b: Array) -> Array:
    return _matmul_forward(a, b)[0]


def _matmul_forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    rounded, like_b = b.astype(a.dtype), jnp.zeros(0, b.dtype)
    return _product(a, rounded, -1, -2, a.dtype), (a, rounded, like_b)


def _matmul_backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, Array]:
    a, b, like_b = saved
    return _product(grad, b, -1, -1, a.dtype), _weight_gradient(a, grad, like_b.dtype)


_matmul.defvjp(_matmul_forward, _matmul_backward)


def _weight_gradient(a: Array, grad: Array, result: DTypeLike) -> Array:
    """Compute `a.T @ grad`, which is the gradient of the right operand of a product."""
    if a.ndim > 2 or min(a.shape[1], grad.shape[1]) > _NARROW:
        return _product(a, grad, -2, -2, result)
    return jax.lax.platform_dependent(
        cpu=lambda: _narrow_weight_gradient(a, grad).astype(result),
        default=lambda: _product(a, grad, -2, -2, result),
    )


def _narrow_weight_gradient(a: Array, grad: Array) -> Array:
    """Compute `a.T @ grad` on a CPU by transposing only the narrower of the two in memory.

    XLA's product with a transposed operand is slow for LoRA's shapes, and cost 4% of a layer.
    """
    if grad.shape[1] < a.shape[1]:
        return jax.lax.optimization_barrier(_narrow_weight_gradient(grad, a)).T
    return _product(transposed_in_memory(a), grad, -1, -2, jnp.float32)


def _product(a: Array, b: Array, a_axis: int, b_axis: int, result: DTypeLike) -> Array:
    """Contract one axis of `a` with one of `b`. Any axes before the last two are batch axes."""
    if a.dtype == jnp.float32:
        return _dot(a, b, a_axis, b_axis, precision=EXACT).astype(result)
    return jax.lax.platform_dependent(
        cpu=lambda: _product_on_cpu(a, b, a_axis, b_axis).astype(result),
        default=lambda: _dot(a, b, a_axis, b_axis).astype(result),
    )


def _product_on_cpu(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    """Multiply in the form that XLA's bfloat16 kernel for CPUs needs.

    That kernel returns float32, and does not accept a transposed left operand.
    """
    if a_axis == -2 and a.ndim == 2:
        a, a_axis = transposed_in_memory(a), -1
    return _dot(a, b, a_axis, b_axis, preferred_element_type=jnp.float32)


def transposed_in_memory(x: Array) -> Array:
    """Make XLA write the transpose to memory, and not fold it into the product that reads it."""
    return jax.lax.optimization_barrier(x.T.ravel()).reshape(x.T.shape)


def _dot(a: Array, b: Array, a_axis: int, b_axis: int, **options: object) -> Array:
    stack = tuple(range(a.ndim - 2))
    axes = ((a_axis % a.ndim,), (b_axis % b.ndim,)), (stack, stack)
    return jax.lax.dot_general(a, b, axes, **options)  # type: ignore[arg-type]


def in_memory(x: Array, dtype: str) -> Array:
    """Make XLA write `x` and its gradient to memory in `dtype`, where it might keep float32."""
    return x if dtype == "float32" else jax.lax.optimization_barrier(x.astype(dtype))


@jax.custom_vjp
def add_bias(x: Float[Array, "n size"], bias: Float[Array, "size"]) -> Float[Array, "n size"]:
    """Add a bias in float32.

    In the backward pass, the gradient of `x` is written out once in the precision of `x`, and the
    bias's gradient is summed from that copy.
    """
    return x + bias


def _add_bias_backward(like: Array, grad: Array) -> tuple[Array, Array]:
    grad = in_memory(grad, like.dtype.name)
    return grad, grad.sum(axis=0, dtype=jnp.float32)


add_bias.defvjp(lambda x, bias: (x + bias, x[:0]), _add_bias_backward)


def segment_sum(
    values: Float[Array, "n size"], ids: Int[Array, "n"], count: int
) -> Float[Array, "count size"]:
    """Sum the rows of `values` by their id. Rows with an id of `count` or more are left out.

    A CPU uses a scatter-add. That is very slow on a GPU when ids collide, and serial on a TPU, so
    they multiply by a one-hot matrix instead.
    """
    return jax.lax.platform_dependent(
        values,
        ids,
        cpu=lambda values, ids: _scatter_sum(values, ids, count),
        default=lambda values, ids: _one_hot_sum(values, ids, count),
    )


def _scatter_sum(values: Array, ids: Array, count: int) -> Array:
    return jax.ops.segment_sum(values.astype(jnp.float32), ids, count).astype(values.dtype)


def _one_hot_sum(values: Array, ids: Array, count: int) -> Array:
    def product(chosen: Bool[Array, "m n"]) -> Array:
        return matmul(chosen, values, values.dtype.name)

    chosen = jnp.arange(count)[:, None] == ids
    if not isinstance(count, int) or count <= ids.shape[0]:
        return product(chosen)
    # With more ids than rows, as for a whole vocabulary, that product would be large. So each row
    # sums all the rows that share its id, and each id then reads the sum at its first row.
    first = jnp.where(chosen, jnp.arange(len(ids)), len(ids)).min(axis=1)
    return product(ids[:, None] == ids).at[first].get(mode="fill", fill_value=0)


@jax.custom_vjp
def take(table: Float[Array, "count ..."], ids: Int[Array, "n"]) -> Float[Array, "n ..."]:
    """Return `table[ids]`. Its gradient is computed by `segment_sum`."""
    return table[ids]


def _take_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, None]:
    table, ids = saved
    return segment_sum(grad.reshape(len(ids), -1), ids, len(table)).reshape(table.shape), None


take.defvjp(lambda table, ids: (table[ids], (table, ids)), _take_backward)
