"""An 80% interval for the judges' mean grade, by split conformal prediction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import HEADLINE_SCALE
from humor_jax.data.rows import Rows
from humor_jax.inference.scorer import clip

COVERAGE = 0.8
Interval = dict[str, Any]  # The fitted numbers, in the form that summary.json stores.


def interval_on(dev: Rows, predicted: NDArray) -> Interval | None:
    """Fit an interval to a model's grades of the dev rows. Return None unless they are ratings.

    The result records the scale of the ratings, unless that is the task's own 0 to 3.
    """
    interval = fit_interval(predicted, dev.grades.ravel()) if dev.target == "rating" else None
    if interval and dev.scale != HEADLINE_SCALE:
        interval["scale"] = list(dev.scale)
    return interval


def fit_interval(predicted: NDArray, gold: NDArray) -> Interval | None:
    """Fit an interval to held-out grades. Return None if they are too few, or not all finite.

    Higher grades have larger errors, so the size of an error is first fitted as a straight line in
    the grade. Each error is divided by that spread, and `below` and `above` are the quantiles that
    enclose 80% of the results.
    """
    tail = int((len(gold) + 1) * round(1 - COVERAGE, 6) / 2)
    if not tail or not np.isfinite(predicted).all():
        return None
    predicted = predicted.astype(float)
    errors, offsets = gold - predicted, predicted - predicted.mean()
    size = max(float(np.abs(errors).mean()), 1e-6)
    slope = float(offsets @ np.abs(errors) / (offsets @ offsets + 1e-6))
    interval = {"rows": len(gold), "centre": float(predicted.mean()), "size": size, "slope": slope}
    scaled = np.sort(errors / _spread(interval, predicted))
    return interval | {"below": float(scaled[tail - 1]), "above": float(scaled[-tail])}


def bounds(interval: Interval, grades: NDArray) -> tuple[NDArray, NDArray]:
    """Return the low and the high end of the interval around each grade."""
    spread, scale = _spread(interval, grades), interval.get("scale", HEADLINE_SCALE)
    low, high = (clip(grades + interval[side] * spread, scale) for side in ("below", "above"))
    return low, high


def _spread(interval: Interval, grades: NDArray) -> NDArray:
    """The expected size of each grade's error.

    It is kept within a factor of two of the mean, because the line cannot be trusted far beyond the
    grades that it was fitted on.
    """
    size = interval["size"]
    return np.clip(size + interval["slope"] * (grades - interval["centre"]), size / 2, size * 2)
