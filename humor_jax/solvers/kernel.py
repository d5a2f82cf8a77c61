"""Fitting the kernel head, with the kernel's width and the ridge penalty chosen on the dev rows."""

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
from humor_jax.solvers.logistic import FORECAST_STAGES, calibrate, rankings
from humor_jax.solvers.ridge import Points, Solution, solutions
from humor_jax.training.validation import Validated

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    """A solved head, with its figures on dev."""

    params: Params
    validated: Validated
    trials: list[dict[str, float | None]]  # Each width and ridge tried, with its dev metrics.
    out_of_fold: NDArray | None  # With folds, each row's output from a fit without its fold.


def fit_kernel(
    config: Config,
    x: NDArray,
    shares: NDArray,
    targets: NDArray,
    sources: NDArray,
    validate: Callable[[Params], Validated],
    folds: NDArray | None = None,
    pairs: NDArray | None = None,
    stages: NDArray | None = None,
) -> Fitted:
    """Try every width and ridge, and keep the best on dev.

    `x` has a row for each edit, and is standardised in place. `shares` gives each of its columns a
    weight in the distance between two rows. `sources` is 1 for a row from FunLines, and 0 for any
    other. `folds` gives each row's fold, if out-of-fold outputs are wanted.

    What is fitted depends on the last two arguments:

    - With neither, the head's outputs are fitted to `targets` by least squares.
    - With `pairs`, the outputs are scores that rank the first row of each pair above the second.
    - With `stages` (see `Points`), `targets` are 0/1 labels and the outputs are their log-odds.
    """
    centre, scale = _standardise(x, shares)
    means = np.bincount(sources, targets) / np.maximum(np.bincount(sources), 1)
    y = (targets - means[sources]).astype(np.float32)
    points = Points(x, y, sources, np.zeros(len(x), int) if stages is None else stages)
    settings, own = config.kernel, sources.min()
    best: tuple[Params, Validated, Solution, float, float] | None = None
    trials, seed = [], config.train.seed
    for solution in (
        solutions(points, settings, seed)
        if pairs is None
        else rankings(points, pairs, settings, seed)
    ):
        width, ridge, support, coefficients, _, forecasts = solution
        if not jnp.isfinite(coefficients).all():
            log.warning("width %g, ridge %g: the solve failed in float32", width, ridge)
            continue
        slope, offset = 1.0, 0.0
        if stages is not None:
            later = stages > 0
            slope, offset = calibrate(forecasts + means[sources[later]], targets[later])
        # Rows that are scored later are treated as coming from the main source, not FunLines.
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
        raise HumorJaxError("Every kernel solve failed. Set kernel.ridges to larger values.")
    params, validated, solution, slope, offset = best
    unseen = (
        None if folds is None else slope * (solution.out_of_fold(folds) + means[sources]) + offset
    )
    return Fitted(params, validated, trials, unseen)


def kernel_cost(
    settings: KernelConfig, rows: int, dev: int, width: int, folds: int, calibrates: bool
) -> tuple[float, float]:
    """Estimate the FLOPs and the peak bytes of `fit_kernel`, for rows of `width` features."""
    exact = rows <= settings.exact_rows
    support = rows if exact else min(rows, settings.landmarks)
    flops = 2.0 * rows * support * width
    if not exact:
        flops = len(settings.widths) * (flops + 3 * rows * support**2)
    trials = len(settings.widths) * len(settings.ridges)
    flops += trials * (support**3 / 3 + 2 * dev * support * width)
    if calibrates and not exact:
        flops += len(settings.widths) * rows * support * width
        flops += trials * FORECAST_STAGES * support**3 / 3
    if folds:
        flops += support**3 * 4 / 3 if exact else (3 * rows + folds * support / 3) * support**2
    return flops, 4 * (3 * support**2 + 2 * rows * width)


def _standardise(x: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
    """Centre and scale `x` in place, and return the centre and the scale.

    Two rows are then at a squared distance of 2 on average, to which each column contributes in
    proportion to its share.
    """
    centre = x.mean(axis=0, dtype=np.float64).astype(np.float32)
    x -= centre
    variance = np.einsum("nd,nd->d", x, x) / len(x)
    varies = variance > 1e-10
    scale = np.sqrt(varies * share / share.sum() / np.maximum(variance, 1e-10)).astype(np.float32)
    x *= scale
    return centre, scale
