"""Kernel ridge regression: an exact solve, or Nystrom's approximation for many rows."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array
from numpy.typing import NDArray

from humor_jax.config.schema import KernelConfig
from humor_jax.models.heads.kernel import similarity, squared_distances
from humor_jax.models.ops import EXACT
from humor_jax.runtime.devices import Devices

_BLOCK = 4096
_JITTER = 1e-3  # Keeps the landmarks' kernel positive definite in float32.


class Points(NamedTuple):
    x: NDArray  # [rows, features], standardised
    y: NDArray  # Grades, less their source's mean.
    sources: NDArray

    def take(self, rows: NDArray | slice) -> "Points":
        return Points(*(array[rows] for array in self))


class Solution(NamedTuple):
    width: float
    ridge: float
    support: NDArray  # Which rows the coefficients belong to.
    coefficients: Array
    # Given a fold's number for each row, what the other folds predict of its `y`. 0 is in no fold.
    out_of_fold: Callable[[NDArray], NDArray]


def solutions(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    """One for each width and ridge."""
    exact = len(points.x) <= settings.exact_rows
    return _exact(points, settings) if exact else _nystrom(points, settings, seed)


def _program(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with no autotuning: each of these programs runs only a few times."""
    compiled = cache(lambda: Devices(tuple(jax.local_devices())).jit(function, **options))
    return lambda *arguments: compiled()(*arguments)


def _covariance(distances: Array, a: Array, b: Array, width: float, same_source: float) -> Array:
    return similarity(distances, width) * jnp.where(a[:, None] == b, same_source, 1)


def _factor(matrix: Array, ridge: float) -> Array:
    return jax.lax.linalg.cholesky(matrix + ridge * jnp.eye(len(matrix)), symmetrize_input=False)


def _solve(matrix: Array, ridge: float, target: Array) -> Array:
    return cho_solve((_factor(matrix, ridge), True), target)


@_program
def _distances(x: Array) -> Array:
    return squared_distances(x, x)


def _exact(points: Points, settings: KernelConfig) -> Iterator[Solution]:
    distances = _distances(points.x)
    for width in settings.widths:
        for ridge in settings.ridges:
            system = _System(distances, points.sources, width, settings.same_source, ridge)
            coefficients = _solve_exact(system, points.y)
            unseen = partial(_exact_folds, system, points.y, coefficients)
            yield Solution(width, ridge, np.arange(len(points.x)), coefficients, unseen)


class _System(NamedTuple):
    distances: Array
    sources: Any
    width: float
    same_source: float
    ridge: float

    def factor(self) -> Array:
        distances, sources, width, same, ridge = self
        return _factor(_covariance(distances, sources, sources, width, same), ridge)


@_program
def _solve_exact(system: _System, y: Array) -> Array:
    return cho_solve((system.factor(), True), y)


def _exact_folds(system: _System, y: NDArray, coefficients: Array, folds: NDArray) -> NDArray:
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds > 0])]
    longest = max(map(len, members))
    table = np.stack([np.pad(m, (0, longest - len(m)), constant_values=-1) for m in members])
    errors, predicted = np.asarray(_fold_errors(system, coefficients, table)), y.copy()
    predicted[table[table >= 0]] -= errors[table >= 0]
    return predicted


@_program
def _fold_errors(system: _System, coefficients: Array, table: Array) -> Array:
    """With A the system's inverse, a fold's errors are `A[fold, fold]⁻¹ coefficients[fold]`."""
    root = system.factor()

    def errors(fold: Array) -> Array:
        chosen = (jnp.arange(len(root))[:, None] == fold).astype(root.dtype)
        half = solve_triangular(root, chosen, lower=True)
        block = jnp.einsum("nm,nk->mk", half, half, precision=EXACT) + jnp.diag(fold < 0)
        return _solve(block, 0.0, coefficients[fold])

    return jax.lax.map(errors, table)


def _nystrom(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    """Ridge regression on similarities to random landmarks, a block of rows at a time."""
    for support, basis in bases(points, settings, seed):
        sums, width = _sums(basis, points), basis.width
        for ridge in settings.ridges:
            unseen = partial(_nystrom_folds, basis, points, sums, ridge)
            yield Solution(width, ridge, support, _coefficients(basis, sums, ridge), unseen)


def bases(points: Points, settings: KernelConfig, seed: int) -> Iterator[tuple[NDArray, "_Basis"]]:
    """For each width, the rows that are landmarks and the basis that they make."""
    support = np.sort(np.random.RandomState(seed).permutation(len(points.x))[: settings.landmarks])
    landmarks = jax.device_put(points.take(support))
    for width in settings.widths:
        root = _root(landmarks, width, settings.same_source)
        yield support, _Basis(landmarks, root, width, settings.same_source)


class _Basis(NamedTuple):
    landmarks: Points
    root: Array  # Of the landmarks' own kernel.
    width: float
    same_source: float

    def similarities(self, block: Points) -> Array:
        return _between(self.landmarks, block, self.width, self.same_source)

    def whitened(self, block: Points) -> Array:
        return solve_triangular(self.root, self.similarities(block), lower=True)


def blocks(points: Points) -> Iterator[Points]:
    return (points.take(slice(i, i + _BLOCK)) for i in range(0, len(points.y), _BLOCK))


def _sums(basis: _Basis, points: Points) -> tuple[Array, Array]:
    """The two sides of the normal equations."""
    sums = jnp.zeros(basis.root.shape), jnp.zeros(len(basis.root))
    for block in blocks(points):
        # Without the wait, every block would be queued in memory at once.
        sums = jax.block_until_ready(_accumulate(sums, block, basis))
    return sums


@_program
def _coefficients(basis: _Basis, sums: tuple[Array, Array], ridge: float) -> Array:
    return solve_triangular(basis.root.T, _solve(sums[0], ridge, sums[1]))


def _nystrom_folds(
    basis: _Basis, points: Points, sums: tuple[Array, Array], ridge: float, folds: NDArray
) -> NDArray:
    """Each fold is taken back out of the sums. The landmarks stay, since they carry no grades."""
    predicted = points.y.copy()
    for fold in np.unique(folds[folds > 0]):
        own = points.take(folds == fold)
        others = jax.tree.map(jnp.subtract, sums, _sums(basis, own))
        weights = _coefficients(basis, others, ridge)
        parts = [jnp.dot(weights, basis.similarities(b), precision=EXACT) for b in blocks(own)]
        predicted[folds == fold] = np.concatenate([np.zeros(0), *parts])
    return predicted


def _between(a: Points, b: Points, width: float, same: float) -> Array:
    x, y, first, second = map(jnp.asarray, (a.x, b.x, a.sources, b.sources))
    return _covariance(squared_distances(x, y), first, second, width, same)


@_program
def _root(landmarks: Points, width: float, same: float) -> Array:
    kernel = _between(landmarks, landmarks, width, same)
    return jnp.linalg.cholesky(kernel + _JITTER * jnp.eye(len(kernel)))


@partial(_program, donate_argnums=0)
def _accumulate(sums: tuple[Array, Array], block: Points, basis: _Basis) -> tuple[Array, Array]:
    # Whitening before squaring keeps the normal equations well enough conditioned for float32.
    whitened = basis.whitened(block)
    gram = jnp.einsum("mn,kn->mk", whitened, whitened, precision=EXACT)
    return sums[0] + gram, sums[1] + jnp.dot(whitened, block.y, precision=EXACT)
