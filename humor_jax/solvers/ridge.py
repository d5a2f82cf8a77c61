"""Kernel ridge regression: an exact solve, or Nystrom's approximation for many rows."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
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
from humor_jax.solvers.programs import factorising_program, program

_BLOCK = 4096  # Nystrom's method reads this many rows at a time.
_JITTER = 1e-3  # Keeps the landmarks' kernel positive definite in float32.


class Points(NamedTuple):
    """The training rows.

    Calibrating a classifier needs predictions for rows that the fit has not seen. To get them, the
    rows are divided into numbered stages, and each stage after 0 is predicted from the stages
    before it. Unlike cross-validation, this reuses the work of the fit itself.
    """

    x: NDArray  # [rows, features], standardised
    y: NDArray  # Each row's grade minus the mean grade of its source.
    sources: NDArray  # 1 for a row from FunLines, and 0 for any other.
    stages: NDArray  # Each row's stage, in ascending order. They are 0 except for a classifier.

    def take(self, rows: NDArray | slice) -> "Points":
        return Points(*(array[rows] for array in self))


class Solution(NamedTuple):
    """The fit for one width and one ridge."""

    width: float
    ridge: float
    support: NDArray  # The indices of the rows that the coefficients belong to.
    coefficients: Array
    # Takes each row's fold, and predicts its `y` from the other folds. Fold 0 is never held out.
    out_of_fold: Callable[[NDArray], NDArray]
    forecasts: NDArray  # For each row after stage 0, its `y` as the earlier stages predict it.


def solutions(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    """Fit the points with each width and each ridge in turn."""
    exact = len(points.x) <= settings.exact_rows
    return _exact(points, settings) if exact else _nystrom(points, settings, seed)


def _covariance(distances: Array, a: Array, b: Array, width: float, same_source: float) -> Array:
    return similarity(distances, width) * jnp.where(a[:, None] == b, same_source, 1)


def _factor(matrix: Array, ridge: float) -> Array:
    return jax.lax.linalg.cholesky(matrix + ridge * jnp.eye(len(matrix)), symmetrize_input=False)


def _solve(matrix: Array, ridge: float, target: Array) -> Array:
    return cho_solve((_factor(matrix, ridge), True), target)


@program
def _distances(x: Array) -> Array:
    return squared_distances(x, x)


def _exact(points: Points, settings: KernelConfig) -> Iterator[Solution]:
    distances, stages = _distances(points.x), points.stages
    is_earlier, later = stages[:, None] <= np.arange(stages.max()), np.flatnonzero(stages)
    for width in settings.widths:
        for ridge in settings.ridges:
            system = _System(distances, points.sources, width, settings.same_source, ridge)
            coefficients, by_stage = _solve_exact(system, points.y, is_earlier)
            unseen = partial(_exact_folds, system, points.y, coefficients)
            forecasts = np.asarray(by_stage)[later, stages[later] - 1]
            yield Solution(width, ridge, np.arange(len(stages)), coefficients, unseen, forecasts)


class _System(NamedTuple):
    """What determines the matrix of the exact solve, which is the kernel plus the ridge."""

    distances: Array
    sources: Any
    width: float
    same_source: float
    ridge: float

    def factor(self) -> Array:
        distances, sources, width, same, ridge = self
        return _factor(_covariance(distances, sources, sources, width, same), ridge)


@factorising_program
def _solve_exact(system: _System, y: Array, is_earlier: Array) -> tuple[Array, Array]:
    """Return the coefficients, and for each stage the predictions of a fit to the earlier stages.

    Each column of `is_earlier` marks the k rows that come before one stage. With L the Cholesky
    factor and z = L⁻¹y, a fit to those rows predicts `L[k:, :k] z[:k]` for the rest, so it needs no
    solve of its own.
    """
    root = system.factor()
    z = solve_triangular(root, y, lower=True)
    coefficients = solve_triangular(root, z, lower=True, trans="T")
    return coefficients, jnp.dot(root, z[:, None] * is_earlier, precision=EXACT)


def _exact_folds(system: _System, y: NDArray, coefficients: Array, folds: NDArray) -> NDArray:
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds > 0])]
    longest = max(map(len, members))
    table = np.stack([np.pad(m, (0, longest - len(m)), constant_values=-1) for m in members])
    errors, predicted = np.asarray(_fold_errors(system, coefficients, table)), y.copy()
    predicted[table[table >= 0]] -= errors[table >= 0]
    return predicted


@factorising_program
def _fold_errors(system: _System, coefficients: Array, table: Array) -> Array:
    """For each fold, return the errors that a fit without that fold makes on its rows.

    Each row of `table` lists a fold's rows, padded with -1. With A the inverse of the system's
    matrix, the errors are `A[fold, fold]⁻¹ coefficients[fold]`.
    """
    root = system.factor()

    def errors(fold: Array) -> Array:
        chosen = (jnp.arange(len(root))[:, None] == fold).astype(root.dtype)
        half = solve_triangular(root, chosen, lower=True)
        block = jnp.einsum("nm,nk->mk", half, half, precision=EXACT) + jnp.diag(fold < 0)
        return _solve(block, 0.0, coefficients[fold])

    return jax.lax.map(errors, table)


def _nystrom(points: Points, settings: KernelConfig, seed: int) -> Iterator[Solution]:
    """Ridge regression on each row's similarities to some random rows, the landmarks."""
    ends = np.cumsum(np.bincount(points.stages))
    first, *later = (points.take(slice(start, end)) for start, end in pairwise([0, *ends]))
    for support, basis in bases(points, settings, seed):
        sums, forecasts = _sums(basis, first), np.zeros((len(settings.ridges), 0), np.float32)
        for stage in (stage for stage in later if len(stage.y)):
            fits = np.stack([_coefficients(basis.root, sums, ridge) for ridge in settings.ridges])
            forecasts = np.hstack([forecasts, _predictions(basis, fits, stage)])
            sums = _sums(basis, stage, sums)
        for ridge, own in zip(settings.ridges, forecasts, strict=True):
            coefficients = _coefficients(basis.root, sums, ridge)
            unseen = partial(_nystrom_folds, basis, points, sums, ridge)
            yield Solution(basis.width, ridge, support, coefficients, unseen, own)


def bases(points: Points, settings: KernelConfig, seed: int) -> Iterator[tuple[NDArray, "_Basis"]]:
    """For each width, yield the indices of the landmark rows and the basis that they make."""
    support = np.sort(np.random.RandomState(seed).permutation(len(points.x))[: settings.landmarks])
    landmarks = jax.device_put(points.take(support))
    for width in settings.widths:
        root = _root(landmarks, width, settings.same_source)
        yield support, _Basis(landmarks, root, width, settings.same_source)


class _Basis(NamedTuple):
    """Maps rows to features whose dot products approximate the kernel."""

    landmarks: Points
    root: Array  # The Cholesky factor of the kernel between the landmarks.
    width: float
    same_source: float

    def similarities(self, block: Points) -> Array:
        return _between(self.landmarks, block, self.width, self.same_source)

    def whitened(self, block: Points) -> Array:
        """Return the block's features, as [landmarks, rows]."""
        return solve_triangular(self.root, self.similarities(block), lower=True)


_Sums = tuple[Array, Array]  # The matrix and the right-hand side of the normal equations.


def blocks(points: Points) -> Iterator[Points]:
    return (points.take(slice(i, i + _BLOCK)) for i in range(0, len(points.y), _BLOCK))


def _sums(basis: _Basis, points: Points, earlier: _Sums | None = None) -> _Sums:
    """Sum the normal equations over the points, on top of any `earlier` sums, which are donated."""
    sums = earlier or (jnp.zeros(basis.root.shape), jnp.zeros(len(basis.root)))
    for block in blocks(points):
        # Without the wait, every block would be queued in memory at once.
        sums = jax.block_until_ready(_accumulate(sums, block, basis))
    return sums


@factorising_program
def _coefficients(root: Array, sums: _Sums, ridge: float) -> Array:
    return solve_triangular(root.T, _solve(sums[0], ridge, sums[1]))


def _predictions(basis: _Basis, coefficients: Array | NDArray, points: Points) -> NDArray:
    """Predict the points' `y`. Coefficients of [..., landmarks] give [..., rows]."""
    parts = [np.asarray(_predict_block(basis, coefficients, block)) for block in blocks(points)]
    return np.concatenate(parts, axis=-1)


@program
def _predict_block(basis: _Basis, coefficients: Array, block: Points) -> Array:
    return jnp.dot(coefficients, basis.similarities(block), precision=EXACT)


def _nystrom_folds(
    basis: _Basis, points: Points, sums: _Sums, ridge: float, folds: NDArray
) -> NDArray:
    """Predict each fold from a fit to the others, by subtracting it from the normal equations.

    A fold's rows may still be landmarks. That leaks nothing, since landmarks carry no grades.
    """
    predicted = points.y.copy()
    for fold in np.unique(folds[folds > 0]):
        own = points.take(folds == fold)
        others = jax.tree.map(jnp.subtract, sums, _sums(basis, own))
        coefficients = _coefficients(basis.root, others, ridge)
        predicted[folds == fold] = _predictions(basis, coefficients, own)
    return predicted


def _between(a: Points, b: Points, width: float, same: float) -> Array:
    x, y, first, second = map(jnp.asarray, (a.x, b.x, a.sources, b.sources))
    return _covariance(squared_distances(x, y), first, second, width, same)


@factorising_program
def _root(landmarks: Points, width: float, same: float) -> Array:
    kernel = _between(landmarks, landmarks, width, same)
    return jnp.linalg.cholesky(kernel + _JITTER * jnp.eye(len(kernel)))


@partial(program, donate_argnums=0)
def _accumulate(sums: _Sums, block: Points, basis: _Basis) -> _Sums:
    # Whitening before squaring keeps the normal equations well enough conditioned for float32.
    whitened = basis.whitened(block)
    gram = jnp.einsum("mn,kn->mk", whitened, whitened, precision=EXACT)
    return sums[0] + gram, sums[1] + jnp.dot(whitened, block.y, precision=EXACT)
