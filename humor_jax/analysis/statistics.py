"""Confidence intervals and paired tests that allow for both the sample of rows and the seeds.

The variance due to the sample of rows comes from a bootstrap over clusters of rows (see
`clusters`). Seeds are too few to resample, so their sample variance is used with Student's t.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from humor_jax.analysis.clusters import Clusters
from humor_jax.data.metrics import Metrics, pearson, spearman
from humor_jax.data.rows import Rows

RESAMPLES = 1000
SIGNIFICANCE = 0.05
_SMALLEST_P = 1e-12


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN if the rows are all one cluster."""

    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    difference: Estimate
    p: float  # Two-sided.


class _Noise(NamedTuple):
    """One source of error in an estimate."""

    variance: float
    degrees_of_freedom: float


class Bootstrap(NamedTuple):
    """One system's metrics on some rows, and on each resample of them."""

    rows: Rows
    clusters: Clusters
    answers: NDArray  # [seeds, rows]
    by_seed: dict[str, NDArray]  # For each metric, [seeds].
    resampled: dict[str, NDArray]  # For each metric, [resamples] of means over the seeds.

    def value(self, metric: str) -> float:
        return float(self.by_seed[metric].mean())

    def interval(self, metric: str) -> Estimate | None:
        return self._estimate(self.value(metric), self.resampled[metric], self._seed_noise(metric))

    def compare(self, other: "Bootstrap", metric: str) -> Comparison | None:
        """Test this system's metric minus the other's, on the same resamples."""
        draws = self.resampled[metric] - other.resampled[metric]
        seeds = self._seed_noise(metric) + other._seed_noise(metric)
        difference = self._estimate(self.value(metric) - other.value(metric), draws, seeds)
        if difference is None:
            return None
        # Only rows on which the two disagree are evidence, and pairs that tie are not scored.
        disagree = np.ptp(np.vstack([self.answers, other.answers]), axis=0) > 0
        disagree &= (self.rows.subtask == 1) | (self.rows.labels != 0)
        count = self.clusters.effective_count(disagree)
        if count < 2:
            return Comparison(difference, 1.0)
        # A finite number of resamples gives a noisy variance, so two of its standard errors are
        # added to it. The last factor is Bessel's correction for the number of clusters.
        variance = np.nanvar(draws) * (1 + 2 * np.sqrt(2 / len(draws))) * count / (count - 1)
        # The variance is taken about 0, which is the mean if the systems are equal. Otherwise a
        # few clusters that happen to favour the same system would look like no noise at all.
        variance += difference.value**2 / count
        return Comparison(difference, _p(difference.value, [_Noise(variance, count - 1), *seeds]))

    def _seed_noise(self, metric: str) -> list[_Noise]:
        values, count = self.by_seed[metric], len(self.answers)
        return [_Noise(values.var(ddof=1) / count, count - 1)] if count > 1 else []

    def _estimate(self, value: float, draws: NDArray, seeds: Sequence[_Noise]) -> Estimate | None:
        if np.isnan(value) or np.isnan(draws).all():
            return None
        if len(self.clusters) == 1:
            return Estimate(value, np.nan, np.nan)
        low, high = np.nanpercentile(draws, [2.5, 97.5]).tolist()
        if margin := _margin(seeds, SIGNIFICANCE):
            low, high = (
                value - np.hypot(value - low, margin),
                value + np.hypot(high - value, margin),
            )
        return Estimate(value, low, high)


def bootstrap(
    rows: Rows,
    answers: NDArray,
    resamples: int = RESAMPLES,
    *,
    judge: Callable[[Rows, NDArray, NDArray], Metrics] = Rows.judge,
) -> Bootstrap:
    """Judge `answers`, which is [rows] or [seeds, rows], on the rows and on resamples of them.

    The resamples depend only on the rows, so two systems' results can be compared in pairs.
    """
    answers, clusters = np.atleast_2d(answers), Clusters.of(rows)
    choices = chain([np.arange(len(rows))], clusters.resamples(resamples))
    judged = [[judge(rows, own[chosen], chosen) for own in answers] for chosen in choices]
    metrics = {  # An undefined metric, None, becomes NaN.
        name: np.array([[seed[name] for seed in seeds] for seeds in judged], float)
        for name in judged[0][0]
    }
    by_seed = {name: values[0] for name, values in metrics.items()}
    resampled = {name: values[1:].mean(axis=1) for name, values in metrics.items()}
    return Bootstrap(rows, clusters, answers, by_seed, resampled)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values after Holm's correction, which controls the family-wise error rate."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()


def correlations(columns: Mapping[str, NDArray]) -> list[list[float | None]]:
    """Correlate every two columns: Pearson below the diagonal, and Spearman above it."""
    series = list(columns.values())
    return [
        [None if i == j else (pearson if i > j else spearman)(a, b) for j, b in enumerate(series)]
        for i, a in enumerate(series)
    ]


def _margin(noises: Sequence[_Noise], p: float) -> float:
    """Return the margin of error that the summed noises exceed with a probability of at most `p`.

    Each noise gets its own t quantile, which is Banerjee's bound. Welch's single t gives too many
    false alarms when two seeds happen to agree.
    """
    return sum(variance * stdtrit(freedom, p / 2) ** 2 for variance, freedom in noises) ** 0.5


def _p(difference: float, noises: Sequence[_Noise]) -> float:
    """Return the two-sided p-value, which is the `p` at which `_margin` equals the difference."""

    def excess(log_p: float) -> float:
        return _margin(noises, np.exp(log_p)) - abs(difference)

    if excess(0) >= 0:
        return 1.0
    if excess(np.log(_SMALLEST_P)) <= 0:
        return _SMALLEST_P
    return float(np.exp(brentq(excess, np.log(_SMALLEST_P), 0)))
