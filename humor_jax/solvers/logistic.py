"""The kernel head's two logistic fits: a ranking for preferences, and probabilities for labels."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from humor_jax.config.schema import KernelConfig
from humor_jax.solvers.ridge import Points, Solution, bases, blocks

# Score gaps are multiplied by this. Near 0 the ranking loss then matches a squared error against a
# gap of 1, so the ridges that suit ratings suit preferences too.
_SHARPNESS = 2
FORECAST_STAGES = 5  # Platt scaling is fitted on this many tenths of the training rows.


def rankings(
    points: Points, pairs: NDArray, settings: KernelConfig, seed: int
) -> Iterator[Solution]:
    """Fit a ranking with each width and each ridge in turn.

    Each row of `pairs` holds the index of a funnier point, and then that of a less funny one.
    """
    for support, basis in bases(points, settings, seed):
        features = np.hstack([basis.whitened(block) for block in blocks(points)]).T
        for ridge in settings.ridges:
            coefficients = solve_triangular(basis.root.T, _rank(features, pairs, ridge))
            unseen = partial(_ranking_folds, features, pairs, ridge)
            yield Solution(basis.width, ridge, support, coefficients, unseen, np.zeros(0))


def _rank(features: NDArray, pairs: NDArray, ridge: float) -> NDArray:
    """Return the weights that minimise RankNet's loss plus the ridge penalty."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        scores = (features @ weights.astype(np.float32)).astype(float)
        margins = _SHARPNESS * (scores[pairs] @ [1, -1])
        pulls = np.outer(_SHARPNESS * expit(-margins), [-1, 1])
        slopes = np.bincount(pairs.ravel(), pulls.ravel(), len(scores)).astype(np.float32)
        total = np.logaddexp(0, -margins).sum() + ridge / 2 * weights @ weights
        return total, slopes @ features + ridge * weights

    start = np.zeros(features.shape[1])
    return minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-7).x.astype(np.float32)


def _ranking_folds(features: NDArray, pairs: NDArray, ridge: float, folds: NDArray) -> NDArray:
    """Score each fold with a ranking fitted to the pairs that have no point in that fold."""
    scores = np.zeros(len(features))
    for fold in np.unique(folds[folds > 0]):
        own = folds == fold
        scores[own] = features[own] @ _rank(features, pairs[~own[pairs].any(axis=1)], ridge)
    return scores


def calibration_stages(groups: NDArray) -> NDArray:
    """Assign each row to a stage (see `Points`), keeping each group of rows in one stage.

    `groups` holds a hash of each row's headline, text or prompt, so sorting by it shuffles the
    groups. The first half of them is stage 0, and each further tenth is a stage of its own. About
    half of the rows thus get a held-out prediction, from fits to 50% to 90% of the groups.
    """
    distinct, ranks = np.unique(groups, return_inverse=True)
    tenths_from_the_end = 10 * (len(distinct) - 1 - ranks) // len(distinct)
    return np.maximum(FORECAST_STAGES - tenths_from_the_end, 0)


def calibrate(scores: NDArray, labels: NDArray) -> tuple[float, float]:
    """Platt scaling: fit the slope and offset that turn held-out scores into log-odds."""
    from scipy.optimize import minimize
    from scipy.special import expit

    ones, zeros = labels.sum(), len(labels) - labels.sum()
    # Platt's targets stop short of 0 and 1, so the slope is finite even for separable labels.
    targets = np.where(labels, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    inputs = np.column_stack([scores, np.ones(len(scores))])

    def loss(line: NDArray) -> tuple[float, NDArray]:
        logits = inputs @ line
        total = (np.logaddexp(0, logits) - targets * logits).sum()
        return total, (expit(logits) - targets) @ inputs

    slope, offset = minimize(loss, [1, 0], jac=True, bounds=[(0, None), (None, None)]).x.tolist()
    return slope, offset
