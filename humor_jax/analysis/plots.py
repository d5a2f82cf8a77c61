"""The report's figures, as SVG images that a page can embed."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from humor_jax.models.losses import SquaredError
from humor_jax.runs.stored import Stored, StoredModel


def figures(gold: NDArray, grades: NDArray | None, stored: Stored | None) -> dict[str, str]:
    found = {} if grades is None else {"Judges against the model": calibration(gold, grades)}
    if isinstance(stored, StoredModel):
        if {"loss", "dev_rmse"} <= {key for line in stored.history for key in line}:
            is_squared = stored.config.loss_type is SquaredError
            kept = stored.summary["best_step"]
            found["Learning curve"] = learning_curve(stored.history, kept, is_squared)
        mix = None if stored.is_onnx else stored.model.head.bind(stored.params).layer_weights()
        if mix is not None:
            found["Learned layer mix"] = layer_mix(np.asarray(mix))
    return found


def learning_curve(history: Sequence[dict[str, Any]], kept: int, is_squared: bool) -> str:
    """The training loss is drawn only if it `is_squared` error, and so on the same scale."""
    axes = _axes("Learning curve", "Step", "RMSE")
    losses = [line for line in history if "loss" in line]
    dev = [line for line in history if "dev_rmse" in line]
    if is_squared:
        edits_per_row = 2 if "dev_accuracy" in dev[0] else 1  # A pair's two errors are added.
        train = np.sqrt([line["loss"] / edits_per_row for line in losses])
        axes.plot([line["step"] for line in losses], train, color="0.7", linewidth=1, label="train")
    axes.plot([line["step"] for line in dev], [line["dev_rmse"] for line in dev], ".-", label="dev")
    axes.axvline(kept, color="C3", linestyle="--", linewidth=1, label=f"kept: step {kept}")
    axes.legend(frameon=False)
    return _embed(axes)


def calibration(gold: NDArray, predicted: NDArray) -> str:
    """For each tenth of the predictions, the judges' mean and their middle 80%."""
    axes = _axes("Judges against the model", "Predicted grade", "Judges' mean grade")
    tenth = np.digitize(predicted, np.quantile(predicted, np.arange(1, 10) / 10))
    parts = [tenth == number for number in np.unique(tenth)]
    x, y = ([values[part].mean() for part in parts] for values in (predicted, gold))
    low, high = np.transpose([np.quantile(gold[part], [0.1, 0.9]) for part in parts])
    axes.vlines(x, low, high, color="C0", alpha=0.35, linewidth=4, label="80% of edits")
    axes.plot(x, y, "o", label="mean")
    axes.axline((x[0], x[0]), slope=1, color="0.5", linewidth=1)
    axes.legend(frameon=False, loc="upper left")
    return _embed(axes)


def layer_mix(weights: NDArray) -> str:
    axes = _axes("Learned layer mix", "Layer (0 is the embeddings)", "Weight")
    axes.bar(np.arange(len(weights)), weights)
    axes.axhline(1 / len(weights), color="0.5", linewidth=1)
    axes.locator_params(axis="x", integer=True)
    return _embed(axes)


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure(figsize=(4, 3.2), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _embed(axes: Axes) -> str:
    content, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
