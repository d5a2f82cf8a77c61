"""Intervals and paired tests that allow for the choice of headlines and the luck of seeds.

Headlines are resampled whole, since the edits of one go together. Seeds are too few to draw from,
so the variance that resampling them would give is computed exactly, and read with Student's t.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from humor_jax.data.metrics import Metrics, pearson, spearman
from humor_jax.data.rows import Rows

RESAMPLES = 1000
SIGNIFICANCE = 0.05
_SMALLEST_P = 1e-12


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN if there is only one headline."""

    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    difference: Estimate
    p: float  # Two-sided.


class _Noise(NamedTuple):
    """One source of error in an estimate."""

    variance: float
    degrees_of_freedom: int


class Bootstrap(NamedTuple):
    """One system's metrics on some rows, and on each resample of them."""

    rows: Rows
    headlines: NDArray  # A number for each row.
    answers: NDArray  # [seeds, rows]
    by_seed: dict[str, NDArray]  # [seeds]
    resampled: dict[str, NDArray]  # [resamples], each a mean over the seeds.

    def value(self, metric: str) -> float:
        return float(self.by_seed[metric].mean())

    def interval(self, metric: str) -> Estimate | None:
        return self._estimate(self.value(metric), self.resampled[metric], self._seed_noise(metric))

    def compare(self, other: "Bootstrap", metric: str) -> Comparison | None:
        """This system's metric less the other's, on the same resamples."""
        draws = self.resampled[metric] - other.resampled[metric]
        seeds = self._seed_noise(metric) + other._seed_noise(metric)
        difference = self._estimate(self.value(metric) - other.value(metric), draws, seeds)
        if difference is None:
            return None
        # Only headlines on which the two disagree are evidence, and tied pairs are not scored.
        disagree = np.ptp(np.vstack([self.answers, other.answers]), axis=0) > 0
        disagree &= (self.rows.subtask == 1) | (self.rows.labels != 0)
        count = len(set(self.headlines[disagree]))
        if count < 2:
            return Comparison(difference, 1.0)
        # The resamples only estimate their variance, so it is raised by two of its standard errors.
        variance = np.nanvar(draws) * (1 + 2 * np.sqrt(2 / len(draws))) * count / (count - 1)
        # It is taken about 0, as for equal systems, or a few headlines that happen to agree would
        # look like no noise at all.
        variance += difference.value**2 / count
        return Comparison(difference, _p(difference.value, [_Noise(variance, count - 1), *seeds]))

    def _seed_noise(self, metric: str) -> list[_Noise]:
        values, count = self.by_seed[metric], len(self.answers)
        return [_Noise(values.var(ddof=1) / count, count - 1)] if count > 1 else []

    def _estimate(self, value: float, draws: NDArray, seeds: Sequence[_Noise]) -> Estimate | None:
        if np.isnan(value) or np.isnan(draws).all():
            return None
        if not self.headlines.any():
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
    """`answers` is [rows] or [seeds, rows]. All systems get the same resamples of the same rows."""
    answers, headlines = np.atleast_2d(answers), rows.headlines()
    choices = chain([np.arange(len(rows))], resample(headlines, resamples))
    judged = [[judge(rows, own[chosen], chosen) for own in answers] for chosen in choices]
    metrics = {  # An undefined metric, None, becomes NaN.
        name: np.array([[seed[name] for seed in seeds] for seeds in judged], float)
        for name in judged[0][0]
    }
    by_seed = {name: values[0] for name, values in metrics.items()}
    resampled = {name: values[1:].mean(axis=1) for name, values in metrics.items()}
    return Bootstrap(rows, headlines, answers, by_seed, resampled)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: of equal systems, any are called different as rarely as one pair is."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()


def correlations(columns: Mapping[str, NDArray]) -> list[list[float | None]]:
    """As in Duluth's Table 4: Pearson below the diagonal, Spearman above it."""
    series = list(columns.values())
    return [
        [None if i == j else (pearson if i > j else spearman)(a, b) for j, b in enumerate(series)]
        for i, a in enumerate(series)
    ]


def resample(groups: NDArray, count: int) -> Iterator[NDArray]:
    """The rows of groups drawn with replacement, `count` times."""
    random, size = np.random.RandomState(0), groups.max() + 1
    for _ in range(count):
        times = np.bincount(random.randint(size, size=size), minlength=size)
        yield np.repeat(np.arange(len(groups)), times[groups])


def _margin(noises: Sequence[_Noise], p: float) -> float:
    """The error that a sum of noises exceeds with a probability of at most `p`.

    Each gets its own t (Banerjee's bound). Welch's shared t is too bold when two seeds happen to
    agree.
    """
    return sum(variance * stdtrit(freedom, p / 2) ** 2 for variance, freedom in noises) ** 0.5


def _p(difference: float, noises: Sequence[_Noise]) -> float:
    def excess(log_p: float) -> float:
        return _margin(noises, np.exp(log_p)) - abs(difference)

    if excess(0) >= 0:
        return 1.0
    if excess(np.log(_SMALLEST_P)) <= 0:
        return _SMALLEST_P
    return float(np.exp(brentq(excess, np.log(_SMALLEST_P), 0)))
