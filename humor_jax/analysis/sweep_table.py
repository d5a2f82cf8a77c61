"""A sweep's outcomes as Markdown and as CSV, with the mean and standard deviation over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from humor_jax.analysis.tables import literal, markdown
from humor_jax.data.metrics import Metrics, selection_metric
from humor_jax.sweeps.contest import Outcome

_METRICS = ("rmse", "spearman", "accuracy", "reward", "f1", "log_loss")
_TEXT_COLUMNS = ("row", "settings", "encoder", "precision", "hardware", "target")
# The Markdown table has these columns only if some row fills them.
_OPTIONAL = ("Target", "Dev F1", "Test F1", "Test accuracy")


def combined(grids: Mapping[str, Sequence[Outcome]]) -> tuple[pd.DataFrame, str]:
    """One frame and one Markdown text for a whole sweep, from the outcomes of each named grid."""
    if len(grids) == 1:
        (outcomes,) = grids.values()
        return to_frame(outcomes), to_markdown(outcomes)
    frames = {name: to_frame(outcomes) for name, outcomes in grids.items()}
    frame = pd.concat(frames, names=["grid"]).reset_index("grid").reset_index(drop=True)
    sections = [f"## {literal(name)}\n\n{to_markdown(own)}" for name, own in grids.items()]
    return frame, "\n".join(sections)


def to_markdown(outcomes: Sequence[Outcome]) -> str:
    """Return a table with a line for each candidate and its selection metric, and any notes."""
    lines = [_line(outcome) for outcome in outcomes]
    headings = [key for key in lines[0] if key not in _OPTIONAL or any(own[key] for own in lines)]
    table = markdown(headings, [[line[key] for key in headings] for line in lines])
    return table + "".join(f"\n{note}\n" for outcome in outcomes for note in _notes(outcome))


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
        line["test_left_out"] = outcome.test_left_out
        lines.append(line | {"target": outcome.target, "metric": _metric(outcome)})
    return pd.DataFrame(lines)


def to_csv(table: pd.DataFrame) -> str:
    text = {key: table[key].map(_as_text) for key in _TEXT_COLUMNS}
    # `float_format` skips columns of objects, so published figures are written as they were given.
    published = {f"published_{m}": table[f"published_{m}"].astype(object) for m in _METRICS}
    shown = table.assign(**text, **published)
    return shown.to_csv(index=False, float_format="%.4f", lineterminator="\n")


def _line(outcome: Outcome) -> dict[str, str]:
    """The cells of a candidate's Markdown line, by heading."""
    metric = _metric(outcome)
    has_labels = metric == "log_loss"
    return {
        "Row": literal(outcome.system.name),
        "Encoder": literal(_encoder(outcome)),
        "Settings": literal(_settings(outcome)),
        "Status": outcome.status,
        "Target": literal(outcome.target),
        "Metric": metric,
        "Dev": _figure(outcome.dev, metric),
        "Test": _figure(outcome.test, metric),
        "Dev F1": _figure(outcome.dev, "f1"),
        "Test F1": _figure(outcome.test, "f1"),
        "Test accuracy": _figure(outcome.test, "accuracy") if has_labels else "",
        "Published": _published(outcome.system.published, metric),
    }


def _notes(outcome: Outcome) -> Iterator[str]:
    name = literal(outcome.system.name)
    if count := outcome.test_left_out:
        yield f"Test leaves out {count:,} training rows of {name}."
    if count := outcome.test_too_long:
        yield f"Test leaves out {count:,} rows that are too long for the encoder of {name}."
    if outcome.status == "selected" and outcome.lacks_weights:
        yield (
            f"The selected settings of {name} lost to others in an earlier sweep, which deleted "
            "their weights. To get them back, delete the cells' folders that hold a file "
            "weights-discarded.txt under these settings, and run the sweep again."
        )


def _metric(outcome: Outcome) -> str:
    """The metric by which candidates are selected on dev.

    For a candidate with no results, it is accuracy if the row has a published one, and else RMSE.
    """
    if outcome.dev:
        return selection_metric(outcome.dev[0])
    return "accuracy" if "accuracy" in outcome.system.published else "rmse"


def _published(figures: Mapping[str, float], metric: str) -> str:
    if metric in figures:
        return f"{figures[metric]:g}"
    # Papers on labels seldom give the log loss, so their other figures are shown by name.
    others = ("f1", "accuracy") if metric == "log_loss" else ()
    return ", ".join(f"{name} {figures[name]:g}" for name in others if name in figures)


def _figure(seeds: Sequence[Metrics], metric: str) -> str:
    mean, spread = _over_seeds(seeds, metric)
    if mean is None:
        return ""
    return f"{mean:.4f}" if spread is None else f"{mean:.4f} ± {spread:.4f}"


def _over_seeds(seeds: Sequence[Metrics], metric: str) -> tuple[float | None, float | None]:
    values = [value for seed in seeds if (value := seed.get(metric)) is not None]
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def _encoder(outcome: Outcome) -> str:
    """The encoder that the runs really used, which an override may have changed."""
    names = {PurePath(s["encoder"]["name"]).name for s in outcome.summaries if "encoder" in s}
    return "; ".join(sorted(names))


def _settings(outcome: Outcome) -> str:
    return " ".join(f"{key}={value}" for key, value in outcome.candidate.settings.items())


def _as_text(cell: str) -> str:
    """Keep a cell as text in a spreadsheet, which would take a name like `+EXTRA` for a formula."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # The writer would leave \r unquoted.
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
