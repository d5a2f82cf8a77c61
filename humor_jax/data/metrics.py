"""The task's metrics."""

import numpy as np
from numpy.typing import NDArray

# A metric that the rows leave undefined, such as a constant's correlation, is None.
Metrics = dict[str, float | None]


def rmse(gold: NDArray, predicted: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(gold - predicted.astype(np.float64)))))


def pearson(a: NDArray, b: NDArray) -> float | None:
    if np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    return float(np.corrcoef(a, b)[0, 1])


def spearman(a: NDArray, b: NDArray) -> float | None:
    import pandas as pd  # Reading rows has imported it, whereas SciPy's ranks take a second.

    return pearson(pd.Series(a).rank().to_numpy(), pd.Series(b).rank().to_numpy())


def antipodal_rmse(gold: NDArray, predicted: NDArray, percent: int) -> float | None:
    """RMSE over the funniest `percent` of rows by gold grade, and as many of the least funny."""
    count = round(len(gold) * percent / 100)
    if count == 0:
        return None
    order = np.argsort(-gold, kind="stable")
    ends = np.concatenate([order[:count], order[-count:]])
    return rmse(gold[ends], predicted[ends])


def grade_metrics(gold: NDArray, predicted: NDArray) -> Metrics:
    """Subtask 1."""
    return {
        "rmse": rmse(gold, predicted),
        "spearman": spearman(gold, predicted),
        "pearson": pearson(gold, predicted),
        **{f"rmse@{share}": antipodal_rmse(gold, predicted, share) for share in (10, 20, 30, 40)},
    }


def funnier(grades: NDArray) -> NDArray:
    """For each pair of grades, 1 or 2; 1 on a tie."""
    return np.where(grades[:, 1] > grades[:, 0], 2, 1)


def pair_metrics(gold: NDArray, labels: NDArray, choices: NDArray) -> Metrics:
    """Subtask 2. Pairs that the judges found equally funny (label 0) are left out."""
    decided = labels != 0
    if not decided.any():
        return {"accuracy": None, "reward": None}
    right = (labels == choices)[decided]
    gap = np.abs(gold[:, 0] - gold[:, 1])[decided]
    return {"accuracy": float(right.mean()), "reward": float(np.where(right, gap, -gap).mean())}


def selection_error(metrics: Metrics) -> float:
    """What selection minimises: for pairs, the accuracy's opposite; otherwise the error."""
    if (accuracy := metrics.get("accuracy")) is not None:
        return -accuracy
    value = metrics["rmse" if "rmse" in metrics else "masked_loss"]
    assert value is not None
    return value
