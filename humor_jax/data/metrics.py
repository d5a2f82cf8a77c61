"""The metrics for ratings, labels and pairs, including the task's official ones."""

import numpy as np
from numpy.typing import NDArray

# A metric that the rows leave undefined, such as a constant's correlation, is None.
Metrics = dict[str, float | None]

_LEAST_PROBABILITY = 1e-6  # Predictions are written to six decimals.


def rmse(gold: NDArray, predicted: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(gold - predicted.astype(np.float64)))))


def pearson(a: NDArray, b: NDArray) -> float | None:
    if np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    return float(np.corrcoef(a, b)[0, 1])


def spearman(a: NDArray, b: NDArray) -> float | None:
    import pandas as pd  # It is already loaded, whereas importing scipy.stats takes a second.

    return pearson(pd.Series(a).rank().to_numpy(), pd.Series(b).rank().to_numpy())


def antipodal_rmse(gold: NDArray, predicted: NDArray, percent: int) -> float | None:
    """RMSE over the funniest `percent` of rows by gold grade, and as many of the least funny."""
    count = round(len(gold) * percent / 100)
    if count == 0:
        return None
    order = np.argsort(-gold, kind="stable")
    ends = np.concatenate([order[:count], order[-count:]])
    return rmse(gold[ends], predicted[ends])


def correlations(gold: NDArray, predicted: NDArray) -> Metrics:
    return {"spearman": spearman(gold, predicted), "pearson": pearson(gold, predicted)}


def grade_metrics(gold: NDArray, predicted: NDArray) -> Metrics:
    """The metrics of subtask 1."""
    return {
        "rmse": rmse(gold, predicted),
        **correlations(gold, predicted),
        **{f"rmse@{share}": antipodal_rmse(gold, predicted, share) for share in (10, 20, 30, 40)},
    }


def label_metrics(gold: NDArray, probabilities: NDArray) -> Metrics:
    """A probability above 0.5 is the answer 1. F1 is that of the label 1."""
    truth, answers = gold > 0.5, probabilities > 0.5
    either = truth.sum() + answers.sum()
    of_truth = np.where(truth, probabilities, 1 - probabilities.astype(np.float64))
    return {
        "accuracy": float(np.mean(truth == answers)),
        "f1": float(2 * np.sum(truth & answers) / either) if either else None,
        "log_loss": float(-np.log(of_truth.clip(_LEAST_PROBABILITY, 1)).mean()),
    }


def funnier(grades: NDArray, tie: int = 1) -> NDArray:
    """For each pair of grades, which is the higher: 1, 2, or `tie` if they are equal."""
    return np.select([grades[:, 1] > grades[:, 0], grades[:, 1] == grades[:, 0]], [2, tie], 1)


def preference_metrics(labels: NDArray, choices: NDArray) -> Metrics:
    """The accuracy on pairs that have no grades. The choice 0, for a tie, is half right."""
    right = np.where(choices == 0, 0.5, labels == choices)[labels != 0]
    return {"accuracy": float(right.mean()) if len(right) else None}


def pair_metrics(gold: NDArray, labels: NDArray, choices: NDArray, tie: float = 0.5) -> Metrics:
    """The metrics of subtask 2. Pairs that the judges found equally funny (label 0) are left out.

    `tie` is the credit for the choice 0. The task's official scorer gives it none.
    """
    decided = labels != 0
    if not decided.any():
        return {"accuracy": None, "reward": None}
    right = np.where(choices == 0, tie, labels == choices)[decided]
    gap = np.abs(gold[:, 0] - gold[:, 1])[decided]
    return {"accuracy": float(right.mean()), "reward": float(((2 * right - 1) * gap).mean())}


def selection_error(metrics: Metrics) -> float:
    """The number that is minimised when a step or a setting is selected on dev."""
    name = selection_metric(metrics)
    return (metrics[name] or 0.0) * (-1 if name == "accuracy" else 1)


def selection_metric(metrics: Metrics) -> str:
    """The metric to select on: log loss for labels, accuracy for pairs, and otherwise RMSE."""
    names = "log_loss", "accuracy", "rmse", "masked_loss"
    return next((name for name in names if metrics.get(name) is not None), "accuracy")
