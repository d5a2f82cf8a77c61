"""The report's figures, as SVG images that a page can embed."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from humor_jax.analysis.findings import has_scale
from humor_jax.config.schema import Config
from humor_jax.data.metrics import selection_metric
from humor_jax.data.rows import Rows
from humor_jax.models.losses import Logistic, SquaredError
from humor_jax.runs.stored import Stored, StoredModel

_METRIC_NAMES = {"rmse": "RMSE", "log_loss": "Log loss", "accuracy": "Accuracy"}


def figures(rows: Rows, grades: NDArray | None, stored: Stored | None) -> dict[str, str]:
    """Draw the plots that one system has the data for, and return them by title.

    `grades` has the system's grades for `rows`, as [seeds, edits]. Only the first seed is drawn.
    """
    drawn = [calibration(rows, grades[0])] if grades is not None and has_scale(rows) else []
    if isinstance(stored, StoredModel):
        if curve := learning_curve(stored.history, stored.summary.get("best_step"), stored.config):
            drawn.append(curve)
        mix = None if stored.is_onnx else stored.model.head.bind(stored.params).layer_weights()
        if mix is not None:
            drawn.append(layer_mix(np.asarray(mix)))
    return {axes.get_title(): _embed(axes) for axes in drawn}


def learning_curve(
    history: Sequence[dict[str, Any]], kept: int | None, config: Config
) -> Axes | None:
    """Plot the dev metric that chose the `kept` step, and for labels F1 too.

    A run that took no steps, or that had no dev rows, has no curve.
    """
    losses = [line for line in history if "loss" in line]
    dev = [line for line in history if any(key.startswith("dev_") for key in line)]
    if not (losses and dev and kept is not None):
        return None
    metric = selection_metric({key.removeprefix("dev_"): value for key, value in dev[0].items()})
    axes = _axes("Learning curve", "Step", _METRIC_NAMES[metric])

    def draw(on: Axes, lines: Sequence[dict[str, Any]], values: Any, **style: Any) -> Any:
        return on.plot([line["step"] for line in lines], np.array(values, float), **style)

    # The training loss is drawn only where it can be put in the units of the dev metric.
    train, drawn = np.array([line["loss"] for line in losses], float), []
    if (metric, config.loss_type) == ("rmse", SquaredError):
        train = np.sqrt(train) * config.loss.model_dump()["spread"]  # The loss is standardised.
    if (metric, config.loss_type) in (("rmse", SquaredError), ("log_loss", Logistic)):
        drawn += draw(axes, losses, train, color="0.7", linewidth=1, label="train")
    drawn += draw(axes, dev, [line[f"dev_{metric}"] for line in dev], marker=".", label="dev")
    if "dev_f1" in dev[0]:
        (right := axes.twinx()).set_ylabel("F1")
        right.spines["top"].set_visible(False)
        f1 = [line["dev_f1"] for line in dev]
        drawn += draw(right, dev, f1, color="C2", marker=".", label="dev F1")
    drawn += [axes.axvline(kept, color="C3", linestyle="--", lw=1, label=f"kept: step {kept}")]
    axes.legend(handles=drawn, frameon=False)
    return axes


def calibration(rows: Rows, predicted: NDArray) -> Axes:
    """Plot the mean gold grade for each decile of the predictions.

    For ratings, a bar also spans the middle 80% of the gold grades in each decile.
    """
    if rows.target == "label":
        axes = _axes("Labels against the model", "Predicted probability", "Share of 1s")
    elif rows.whole_texts:
        axes = _axes("Gold grades against the model", "Predicted grade", "Gold grade")
    else:
        axes = _axes("Judges against the model", "Predicted grade", "Judges' mean grade")
    gold = rows.grades.ravel()
    tenth = np.digitize(predicted, np.quantile(predicted, np.arange(1, 10) / 10))
    parts = [tenth == number for number in np.unique(tenth)]
    x, y = ([values[part].mean() for part in parts] for values in (predicted, gold))
    if rows.target == "rating":
        low, high = np.transpose([np.quantile(gold[part], [0.1, 0.9]) for part in parts])
        label = f"80% of {'texts' if rows.whole_texts else 'edits'}"
        axes.vlines(x, low, high, color="C0", alpha=0.35, linewidth=4, label=label)
    axes.plot(x, y, "o", label="mean")
    axes.axline((x[0], x[0]), slope=1, color="0.5", linewidth=1)
    axes.legend(frameon=False, loc="upper left")
    return axes


def layer_mix(weights: NDArray) -> Axes:
    """Plot how much the head weighs each of the encoder's layers. The line marks equal weights."""
    axes = _axes("Learned layer mix", "Layer (0 is the embeddings)", "Weight")
    axes.bar(np.arange(len(weights)), weights)
    axes.axhline(1 / len(weights), color="0.5", linewidth=1)
    axes.locator_params(axis="x", integer=True)
    return axes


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
