"""How much arithmetic a batch needs, and how fast this machine can do it at best."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.models.encoders.base import Architecture
from humor_jax.models.layers import matmul

_SECONDS_PER_SHAPE = 0.7


def forward_flops(shape: Architecture, lengths: NDArray, picks: int | None = None) -> float:
    """The matrix products on real tokens. A backward pass takes twice as many again.

    Given `picks`, the top layer is counted after its attention for those tokens alone: work
    that is skipped is not credited.
    """
    tokens = float(lengths.sum())
    attention = 2 * (3 * shape.size**2 * tokens + 2 * shape.size * float(np.square(lengths).sum()))
    after = 2 * (shape.size**2 + 2 * shape.size * shape.inner)
    top = tokens if picks is None else picks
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
    product = jax.jit(lambda a, b: matmul(a, b, precision))
    product(a, b).block_until_ready()
    calls = 1 if jax.default_backend() == "cpu" else 20
    times: list[float] = []
    while sum(times) < _SECONDS_PER_SHAPE:
        started = time.perf_counter()
        for _ in range(calls):
            result = product(a, b)
        result.block_until_ready()
        times.append((time.perf_counter() - started) / calls)
    return 2 * rows * inputs * outputs / min(times)
