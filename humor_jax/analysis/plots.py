"""The report's figures, as images that a page can embed."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray


def learning_curve(history: Sequence[dict[str, Any]], kept: int) -> str:
    axes = _axes("Learning curve", "Step", "RMSE")
    losses = [line for line in history if "loss" in line]
    dev = [line for line in history if "dev_rmse" in line]
    edits_per_row = 2 if "dev_accuracy" in dev[0] else 1  # A pair's loss adds two squared errors.
    train = np.sqrt([line["loss"] / edits_per_row for line in losses])
    axes.plot([line["step"] for line in losses], train, color="0.7", linewidth=1, label="train")
    axes.plot([line["step"] for line in dev], [line["dev_rmse"] for line in dev], ".-", label="dev")
    axes.axvline(kept, color="C3", linestyle="--", linewidth=1, label=f"kept: step {kept}")
    axes.legend(frameon=False)
    return _embed(axes)


def predicted_against_gold(gold: NDArray, predicted: NDArray) -> str:
    axes = _axes("Predicted against gold", "Judges' mean grade (jittered)", "Predicted grade")
    jitter = np.random.RandomState(0).uniform(-0.06, 0.06, len(gold))
    axes.scatter(gold + jitter, predicted, s=6, alpha=min(1, 20 / len(gold) ** 0.55), linewidths=0)
    axes.plot([0, 3], [0, 3], color="0.5", linewidth=1)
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
    figure.savefig(content, format="png", dpi=160)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
