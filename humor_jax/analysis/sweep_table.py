"""A sweep's outcomes as Markdown and as CSV: the mean and standard deviation over seeds."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from humor_jax.analysis.tables import literal, markdown
from humor_jax.sweeps.selection import Outcome

_METRICS = ("rmse", "spearman", "accuracy", "reward", "f1")
_TEXT = ("row", "settings", "encoder", "precision", "hardware")


def to_markdown(outcomes: Sequence[Outcome]) -> str:
    rows, notes = [], ""
    for outcome in outcomes:
        name, published = outcome.system.name, outcome.system.published
        metric = (
            "accuracy" if "accuracy" in (outcome.dev[0] if outcome.dev else published) else "rmse"
        )
        scores = []
        for metrics in outcome.dev, outcome.test:
            mean, spread = _over_seeds(metrics, metric)
            scores.append(_number(mean) + (f" ± {spread:.4f}" if spread is not None else ""))
        paper = f"{published[metric]:g}" if metric in published else ""
        labels = [name, _encoder(outcome), _settings(outcome), outcome.status]
        rows.append([*map(literal, labels), metric, *scores, paper])
        if count := outcome.test_left_out:
            notes += f"\nTest leaves out {count:,} training rows of {literal(name)}.\n"
    headings = ["Row", "Encoder", "Settings", "Status", "Metric", "Dev", "Test", "Published"]
    return markdown(headings, rows) + notes


def to_frame(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    lines = []
    for outcome in outcomes:
        summaries, published = outcome.summaries, outcome.system.published
        line: dict[str, Any] = {
            "row": outcome.system.name,
            "settings": _settings(outcome),
            "status": outcome.status,
            "seeds": len(summaries),
        }
        for split, metrics in ("dev", outcome.dev), ("test", outcome.test):
            for metric in _METRICS:
                columns = f"{split}_{metric}", f"{split}_{metric}_sd"
                line |= zip(columns, np.array(_over_seeds(metrics, metric), float), strict=True)
        line |= {f"published_{metric}": published.get(metric, np.nan) for metric in _METRICS}
        line["wall_seconds"] = round(sum(summary["wall_seconds"] for summary in summaries))
        line["encoder"] = _encoder(outcome)
        for key in "precision", "hardware":
            line[key] = "; ".join(sorted({summary.get(key, "") for summary in summaries}))
        lines.append(line | {"test_left_out": outcome.test_left_out})
    return pd.DataFrame(lines)


def to_csv(table: pd.DataFrame) -> str:
    text = {key: table[key].map(_as_text) for key in _TEXT}
    published = {f"published_{m}": table[f"published_{m}"].astype(object) for m in _METRICS}
    shown = table.assign(**text, **published)  # Published figures keep their own digits.
    return shown.to_csv(index=False, float_format="%.4f", lineterminator="\n")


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
    return " ".join(f"{key}={value}" for key, value in outcome.candidate.settings.items())


def _as_text(cell: str) -> str:
    """A spreadsheet would take a name like `+EXTRA` for a formula."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # The writer would leave \r unquoted.
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
