"""How much arithmetic a batch needs, and how fast this machine can do it at best."""

import resource
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.models.architecture import Architecture
from humor_jax.models.ops import matmul

_SECONDS_PER_SHAPE = 0.7


def forward_flops(shape: Architecture, lengths: NDArray, span_tokens: int | None = None) -> float:
    """The matrix products on real tokens. A backward pass takes twice as many again.

    Given `span_tokens`, the top layer is counted after its attention for those tokens alone: work
    that is skipped is not credited.
    """
    tokens = float(lengths.sum())
    before, after = (2 * count for count in shape.layer_weights)
    attention = before * tokens + 4 * shape.size * float(np.square(lengths).sum())
    top = tokens if span_tokens is None else span_tokens
    return shape.layers * attention + after * ((shape.layers - 1) * tokens + top)


def ceiling(precision: str) -> float:
    """One device's FLOP/s on the matrix product that suits it best, of a few tried."""
    sizes = [(1024, 768, 3072), (2048, 2048, 2048)]
    if jax.default_backend() != "cpu":
        sizes += [(16384, 768, 3072), (8192, 8192, 8192)]
    return max(_rate(*size, precision) for size in sizes)


def _rate(rows: int, inputs: int, outputs: int, precision: str) -> float:
    # Random values, since a chip multiplies zeros on less power and so at a higher clock.
    a, b = (
        jax.random.normal(jax.random.key(0), shape, jnp.dtype(precision))
        for shape in ((rows, inputs), (inputs, outputs))
    )
    # Summed in float32, so that a CPU is not charged for rounding the result.
    product = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type="float32"))
    if jax.default_backend() != "cpu":
        product = jax.jit(lambda a, b: matmul(a, b, precision))
    return 2 * rows * inputs * outputs / _fastest(lambda: product(a, b))


def bandwidth() -> float:
    """One device's bytes a second, read and written, on arrays that overflow its caches."""
    arrays = [jnp.ones(2**24 if jax.default_backend() == "cpu" else 2**27, jnp.float32)]
    add = jax.jit(lambda x: x + 1, donate_argnums=0)

    def once() -> jax.Array:
        arrays[0] = add(arrays[0])
        return arrays[0]

    return 2 * arrays[0].nbytes / _fastest(once)


def peak_memory() -> int:
    """The most bytes that the first device, or on a CPU this process, has held."""
    if statistics := jax.devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _fastest(compute: Callable[[], jax.Array]) -> float:
    compute().block_until_ready()
    calls = 1 if jax.default_backend() == "cpu" else 20
    times: list[float] = []
    while sum(times) * calls < _SECONDS_PER_SHAPE:
        started = time.perf_counter()
        for _ in range(calls):
            result = compute()
        result.block_until_ready()
        times.append((time.perf_counter() - started) / calls)
    return min(times)
