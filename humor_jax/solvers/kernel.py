"""Fitting the kernel head, with its width and ridge chosen on dev."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config, KernelConfig
from humor_jax.data.metrics import selection_error, selection_metric
from humor_jax.errors import HumorJaxError
from humor_jax.solvers.logistic import calibrate, rankings
from humor_jax.solvers.ridge import Points, Solution, solutions
from humor_jax.training.validation import Validated

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    params: Params
    validated: Validated
    trials: list[dict[str, float | None]]
    out_of_fold: NDArray | None  # The head's output for each row that is in a fold.


def fit_kernel(
    config: Config,
    x: NDArray,
    shares: NDArray,
    grades: NDArray,
    sources: NDArray,
    validate: Callable[[Params], Validated],
    folds: NDArray | None = None,
    pairs: NDArray | None = None,
    calibration_folds: NDArray | None = None,
) -> Fitted:
    """Try every width and ridge, and keep the best on dev.

    `x` has a row for each edit, and is standardised in place. `shares` weigh its columns.
    Preferences come as `pairs`. With `calibration_folds`, the outputs are the log-odds of labels.
    """
    centre, scale = _standardise(x, shares)
    means = np.bincount(sources, grades) / np.maximum(np.bincount(sources), 1)
    points = Points(x, (grades - means[sources]).astype(np.float32), sources)
    settings, own = config.kernel, sources.min()
    best: tuple[Params, Validated, Solution, float, float] | None = None
    trials, seed = [], config.train.seed
    for solution in (
        solutions(points, settings, seed)
        if pairs is None
        else rankings(points, pairs, settings, seed)
    ):
        width, ridge, support, coefficients, _ = solution
        if not jnp.isfinite(coefficients).all():
            log.warning("width %g, ridge %g: the solve failed in float32", width, ridge)
            continue
        slope, offset = 1.0, 0.0
        if calibration_folds is not None:
            held_out = solution.out_of_fold(calibration_folds) + means[sources]
            slope, offset = calibrate(held_out, grades)
        # New rows count as being from the main source.
        affinity = np.where(sources[support] == own, settings.same_source, 1).astype(np.float32)
        params = {
            "head.centre": centre,
            "head.scale": scale,
            "head.width": np.array([width], np.float32),
            "head.bias": np.array([slope * means[own] + offset], np.float32),
            "head.support": x if len(support) == len(x) else x[support],
            "head.coefficients": slope * affinity * np.asarray(coefficients),
        }
        metrics, _ = validated = validate(params)
        if metrics:
            name = selection_metric(metrics)
            log.info("width %g, ridge %g: dev %s %.4f", width, ridge, name, metrics[name] or 0)
        trials.append({"width": width, "ridge": ridge, **metrics})
        if best is None or selection_error(metrics) < selection_error(best[1].metrics):
            best = params, validated, solution, slope, offset
    if best is None:
        raise HumorJaxError("Every kernel solve failed. Raise kernel.ridges.")
    params, validated, solution, slope, offset = best
    unseen = (
        None if folds is None else slope * (solution.out_of_fold(folds) + means[sources]) + offset
    )
    return Fitted(params, validated, trials, unseen)


def kernel_cost(
    settings: KernelConfig, rows: int, dev: int, width: int, folds: int
) -> tuple[float, float]:
    """The FLOPs of `fit_kernel`'s products and factorisations, and the bytes of its matrices."""
    exact = rows <= settings.exact_rows
    support = rows if exact else min(rows, settings.landmarks)
    flops = 2.0 * rows * support * width
    if not exact:
        flops = len(settings.widths) * (flops + 3 * rows * support**2)
    trials = len(settings.widths) * len(settings.ridges)
    flops += trials * (support**3 / 3 + 2 * dev * support * width)
    if folds:
        flops += support**3 * 4 / 3 if exact else (3 * rows + folds * support / 3) * support**2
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
