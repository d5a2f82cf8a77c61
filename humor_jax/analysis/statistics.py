"""Bootstrap intervals and paired tests. Headlines are resampled, since their edits go together."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.metrics import Metrics, pearson, spearman
from humor_jax.data.rows import Rows

RESAMPLES = 1000


class Interval(NamedTuple):
    """An estimate with its 95% percentile interval."""

    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    difference: Interval
    p: float  # Two-sided.


class Bootstrap(NamedTuple):
    """Each metric on the rows themselves, and on each resample of them."""

    values: dict[str, float]
    resampled: dict[str, NDArray]

    def interval(self, metric: str) -> Interval | None:
        return _interval(self.values[metric], self.resampled[metric])

    def compare(self, other: "Bootstrap", metric: str) -> Comparison | None:
        """This model's metric less the other's, on the same resamples."""
        differences = self.resampled[metric] - other.resampled[metric]
        interval = _interval(self.values[metric] - other.values[metric], differences)
        if interval is None:
            return None
        differences = differences[np.isfinite(differences)]
        rarer = min((differences <= 0).sum(), (differences >= 0).sum())
        return Comparison(interval, min(1.0, 2 * (rarer + 1) / (len(differences) + 1)))


def bootstrap(
    rows: Rows,
    answers: NDArray,
    resamples: int = RESAMPLES,
    *,
    judge: Callable[[Rows, NDArray, NDArray], Metrics] = Rows.judge,
) -> Bootstrap:
    """The resamples depend on the rows alone, so that two models' are paired."""

    def judged(chosen: NDArray) -> dict[str, float]:
        metrics = judge(rows, answers[chosen], chosen)
        return {name: np.nan if value is None else value for name, value in metrics.items()}

    values = judged(np.arange(len(rows)))
    draws = [judged(chosen) for chosen in _resample(rows.headlines(), resamples)]
    return Bootstrap(values, {name: np.array([draw[name] for draw in draws]) for name in values})


def correlations(columns: Mapping[str, NDArray]) -> list[list[float | None]]:
    """As in Duluth's Table 4: Pearson below the diagonal, Spearman above it."""
    series = list(columns.values())
    return [
        [None if i == j else (pearson if i > j else spearman)(a, b) for j, b in enumerate(series)]
        for i, a in enumerate(series)
    ]


def _resample(groups: NDArray, count: int) -> Iterator[NDArray]:
    random, size = np.random.RandomState(0), groups.max() + 1
    for _ in range(count):
        times = np.bincount(random.randint(size, size=size), minlength=size)
        yield np.repeat(np.arange(len(groups)), times[groups])


def _interval(value: float, resampled: NDArray) -> Interval | None:
    if np.isnan(value) or np.isnan(resampled).all():
        return None
    return Interval(value, *np.nanpercentile(resampled, [2.5, 97.5]).tolist())
