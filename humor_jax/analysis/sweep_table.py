"""A sweep's outcomes as Markdown and as CSV: the mean and standard deviation over seeds."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from humor_jax.analysis.tables import literal, markdown
from humor_jax.sweeps.sweep import Outcome

_METRICS = ("rmse", "spearman", "accuracy", "reward")


def to_markdown(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for outcome in outcomes:
        dev, published = [summary["dev"] for summary in outcome.summaries], outcome.row.published
        metric = "accuracy" if "accuracy" in (dev[0] if dev else published) else "rmse"
        scores = []
        for metrics in dev, outcome.test:
            mean, spread = _over_seeds(metrics, metric)
            scores.append(_number(mean) + (f" ± {spread:.4f}" if spread is not None else ""))
        paper = f"{published[metric]:g}" if metric in published else ""
        labels = [outcome.row.name, _encoder(outcome), _settings(outcome), outcome.status]
        rows.append([*map(literal, labels), metric, *scores, paper])
    headings = ["Row", "Encoder", "Settings", "Status", "Metric", "Dev", "Test", "Published"]
    return markdown(headings, rows)


def to_csv(outcomes: Sequence[Outcome]) -> str:
    lines = []
    for outcome in outcomes:
        summaries = outcome.summaries
        line: dict[str, Any] = {
            "row": outcome.row.name,
            "settings": _settings(outcome),
            "status": outcome.status,
            "seeds": len(summaries),
        }
        for split, metrics in ("dev", [s["dev"] for s in summaries]), ("test", outcome.test):
            for metric in _METRICS:
                mean, spread = _over_seeds(metrics, metric)
                line |= {
                    f"{split}_{metric}": _number(mean),
                    f"{split}_{metric}_sd": _number(spread),
                }
        line |= {f"published_{metric}": outcome.row.published.get(metric) for metric in _METRICS}
        line["wall_seconds"] = round(sum(summary["wall_seconds"] for summary in summaries))
        line["encoder"] = _encoder(outcome)
        for key in "precision", "hardware":
            line[key] = "; ".join(sorted({summary.get(key, "") for summary in summaries}))
        for key in "row", "settings", "encoder", "precision", "hardware":
            line[key] = _as_text(line[key])
        lines.append(line)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _over_seeds(
    metrics: Sequence[Mapping[str, float | None]], name: str
) -> tuple[float | None, float | None]:
    values = [value for seed in metrics if (value := seed.get(name)) is not None]
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _encoder(outcome: Outcome) -> str:
    """What was really used, which an override may have changed."""
    names = {PurePath(s["encoder"]["name"]).name for s in outcome.summaries if "encoder" in s}
    return "; ".join(sorted(names))


def _settings(outcome: Outcome) -> str:
    return " ".join(f"{key}={value}" for key, value in outcome.settings.items())


def _as_text(cell: str) -> str:
    """A spreadsheet would take a name like `+EXTRA` for a formula."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # The writer would leave \r unquoted.
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
