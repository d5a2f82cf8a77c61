"""Counting a batch's FLOPs, and measuring this machine's peak rates and memory use."""

import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from numpy.typing import NDArray

from humor_jax.models.architecture import Architecture
from humor_jax.models.ops import matmul

_SECONDS_PER_SHAPE = 0.7


def forward_flops(
    architecture: Architecture, lengths: NDArray, span_tokens: int | None = None
) -> float:
    """The FLOPs of a forward pass's matrix products on real tokens. A backward pass has twice that.

    If `span_tokens` is given, the part of the top layer after its attention is counted for only
    that many tokens, because the model skips the others there.
    """
    tokens, layers = float(lengths.sum()), architecture.layers
    before, after = (2 * count for count in architecture.layer_weights)
    attention = before * tokens + 4 * architecture.size * float(np.square(lengths).sum())
    top = tokens if span_tokens is None else span_tokens
    return layers * attention + after * ((layers - 1) * tokens + top)


def ceiling(precision: str) -> float:
    """Measure one device's peak FLOP/s, as its best rate on a few large matrix products."""
    sizes = [(1024, 768, 3072), (2048, 2048, 2048)]
    if jax.default_backend() != "cpu":
        sizes += [(16384, 768, 3072), (8192, 8192, 8192)]
    return max(_rate(*size, precision) for size in sizes)


def _rate(rows: int, inputs: int, outputs: int, precision: str) -> float:
    # The values are random because a chip needs less power for zeros, and then clocks higher.
    a, b = (
        jax.random.normal(jax.random.key(0), shape, jnp.dtype(precision))
        for shape in ((rows, inputs), (inputs, outputs))
    )
    # The result stays in float32, so that a CPU's time does not include rounding it.
    product = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type="float32"))
    if jax.default_backend() != "cpu":
        product = jax.jit(lambda a, b: matmul(a, b, precision))
    return 2 * rows * inputs * outputs / _fastest(lambda: product(a, b))


def bandwidth() -> float:
    """Measure one device's memory bandwidth in bytes a second, counting reads and writes.

    The array is meant to be larger than the device's caches.
    """
    arrays = [jnp.ones(2**24 if jax.default_backend() == "cpu" else 2**27, jnp.float32)]
    add = jax.jit(lambda x: x + 1, donate_argnums=0)

    def once() -> jax.Array:
        arrays[0] = add(arrays[0])
        return arrays[0]

    return 2 * arrays[0].nbytes / _fastest(once)


def peak_memory() -> int:
    """The first device's peak memory use in bytes. On a CPU it is this process's peak RSS."""
    if statistics := jax.devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource  # Windows has no such module.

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
