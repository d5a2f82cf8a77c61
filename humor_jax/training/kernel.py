"""Fitting the kernel head: an exact solve, or Nystrom's approximation for many rows."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config, KernelConfig
from humor_jax.errors import HumorJaxError
from humor_jax.models.heads.kernel import similarity, squared_distances
from humor_jax.models.ops import EXACT
from humor_jax.training.task import Validated, badness

_BLOCK = 4096
_JITTER = 1e-3  # Keeps the landmarks' kernel positive definite in float32.

log = logging.getLogger(__name__)


class Points(NamedTuple):
    x: NDArray  # [rows, features], standardised
    y: NDArray  # Grades, less their source's mean.
    sources: NDArray


class Solution(NamedTuple):
    width: float
    ridge: float
    support: NDArray  # Which rows the coefficients belong to.
    coefficients: Array


def fit_kernel(
    config: Config,
    x: NDArray,
    shares: NDArray,
    grades: NDArray,
    sources: NDArray,
    validate: Callable[[Params], Validated],
) -> tuple[Params, Validated, list[dict[str, float | None]]]:
    """Try every width and ridge; return the best on dev, its metrics, and all the trials.

    `x` has a row for each edit, and is standardised in place. `shares` weigh its columns.
    """
    centre, scale = _standardise(x, shares)
    means = np.bincount(sources, grades) / np.maximum(np.bincount(sources), 1)
    points = Points(x, (grades - means[sources]).astype(np.float32), sources)
    settings, own = config.kernel, sources.min()
    solve = _exact if len(x) <= settings.exact_rows else _nystrom
    best: tuple[Params, Validated] | None = None
    trials = []
    for width, ridge, support, coefficients in solve(points, settings, config.train.seed):
        if not jnp.isfinite(coefficients).all():
            log.warning("width %g, ridge %g: the solve failed in float32", width, ridge)
            continue
        # New rows count as being from the main source.
        affinity = np.where(sources[support] == own, settings.same_source, 1).astype(np.float32)
        params = {
            "head.centre": centre,
            "head.scale": scale,
            "head.width": np.array([width], np.float32),
            "head.bias": np.array([means[own]], np.float32),
            "head.support": x if len(support) == len(x) else x[support],
            "head.coefficients": affinity * np.asarray(coefficients),
        }
        metrics, _ = validated = validate(params)
        log.info("width %g, ridge %g: dev rmse %.4f", width, ridge, metrics["rmse"])
        trials.append({"width": width, "ridge": ridge, **metrics})
        if best is None or badness(metrics) < badness(best[1].metrics):
            best = params, validated
    if best is None:
        raise HumorJaxError("Every kernel solve failed. Raise kernel.ridges.")
    return *best, trials


def kernel_cost(settings: KernelConfig, rows: int, dev: int, width: int) -> tuple[float, float]:
    """The FLOPs of `fit_kernel`'s products and factorisations, and the bytes of its matrices."""
    exact = rows <= settings.exact_rows
    support = rows if exact else min(rows, settings.landmarks)
    flops = 2.0 * rows * support * width
    if not exact:
        flops = len(settings.widths) * (flops + 3 * rows * support**2)
    trials = len(settings.widths) * len(settings.ridges)
    flops += trials * (support**3 / 3 + 2 * dev * support * width)
    return flops, 4 * (3 * support**2 + 2 * rows * width)


def _standardise(x: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
    """Scale so that two rows are at a squared distance of 2 on average, shared out by weight."""
    centre = x.mean(axis=0, dtype=np.float64).astype(np.float32)
    x -= centre
    variance = np.einsum("nd,nd->d", x, x) / len(x)
    varies = variance > 1e-10
    scale = np.sqrt(varies * share / share.sum() / np.maximum(variance, 1e-10)).astype(np.float32)
    x *= scale
    return centre, scale


def _covariance(distances: Array, a: Array, b: Array, width: float, same_source: float) -> Array:
    return similarity(distances, width) * jnp.where(a[:, None] == b, same_source, 1)


@jax.jit
def _solve(matrix: Array, ridge: float, target: Array) -> Array:
    regularised = matrix + ridge * jnp.eye(len(matrix))
    return cho_solve((jax.lax.linalg.cholesky(regularised, symmetrize_input=False), True), target)


@jax.jit
def _solve_exact(
    distances: Array, points: Points, width: float, same: float, ridge: float
) -> Array:
    sources = jnp.asarray(points.sources)
    return _solve(_covariance(distances, sources, sources, width, same), ridge, points.y)


def _exact(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    distances = jax.jit(lambda x: squared_distances(x, x))(points.x)
    labels = points._replace(x=np.zeros(0))
    for width in settings.widths:
        for ridge in settings.ridges:
            coefficients = _solve_exact(distances, labels, width, settings.same_source, ridge)
            yield Solution(width, ridge, np.arange(len(points.x)), coefficients)


def _nystrom(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    """Ridge regression on similarities to random landmarks, a block of rows at a time."""
    rows = len(points.x)
    support = np.sort(np.random.RandomState(seed).permutation(rows)[: settings.landmarks])
    landmarks = jax.device_put(Points(*(array[support] for array in points)))
    for width in settings.widths:
        root = _root(landmarks, width, settings.same_source)
        sums = jnp.zeros(root.shape), jnp.zeros(len(root))
        for first in range(0, rows, _BLOCK):
            block = Points(*(array[first : first + _BLOCK] for array in points))
            sums = _accumulate(sums, block, landmarks, root, width, settings.same_source)
            jax.block_until_ready(sums)  # Or every block would be queued in memory at once.
        for ridge in settings.ridges:
            whitened = _solve(sums[0], ridge, sums[1])
            yield Solution(width, ridge, support, solve_triangular(root.T, whitened))


def _between(a: Points, b: Points, width: float, same: float) -> Array:
    x, y, first, second = map(jnp.asarray, (a.x, b.x, a.sources, b.sources))
    return _covariance(squared_distances(x, y), first, second, width, same)


@jax.jit
def _root(landmarks: Points, width: float, same: float) -> Array:
    kernel = _between(landmarks, landmarks, width, same)
    return jnp.linalg.cholesky(kernel + _JITTER * jnp.eye(len(kernel)))


@jax.jit(donate_argnums=0)
def _accumulate(
    sums: tuple[Array, Array],
    block: Points,
    landmarks: Points,
    root: Array,
    width: float,
    same: float,
) -> tuple[Array, Array]:
    # Whitening before squaring keeps the normal equations well enough conditioned for float32.
    whitened = solve_triangular(root, _between(landmarks, block, width, same), lower=True)
    gram = jnp.einsum("mn,kn->mk", whitened, whitened, precision=EXACT)
    return sums[0] + gram, sums[1] + jnp.dot(whitened, block.y, precision=EXACT)
