"""One HTML page about one or several models."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from humor_jax.analysis import plots
from humor_jax.analysis.statistics import RESAMPLES, bootstrap, correlations
from humor_jax.data.rows import Rows
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.provenance import data_used, encoder_used
from humor_jax.runs.stored import Stored, StoredModel

_WORST = 5


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="humor-jax">' in file.read(512)


def render(models: Mapping[str, Stored], tables: Sequence[Rows], split: str, precision: str) -> str:
    grades = {
        name: open_scorer(stored, precision).grade_rows(tables, DiskStore())
        for name, stored in models.items()
    }
    first, singles = tables[0], {name: parts[0] for name, parts in grades.items()}
    gold = first.grades.ravel()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        split=split,
        resamples=RESAMPLES,
        is_sample=any("sample" in stored.data_kinds for stored in models.values()),
        subtasks=[
            _subtask(rows, {name: parts[i] for name, parts in grades.items()})
            for i, rows in enumerate(tables)
        ],
        raters=["judges", *models],
        correlations=correlations({"": gold, **singles}),
        models={name: _model(models[name], first, singles[name]) for name in models},
    )


def _subtask(rows: Rows, grades: Mapping[str, NDArray]) -> dict[str, Any]:
    resampled = {name: bootstrap(rows, rows.answers(part)) for name, part in grades.items()}
    metrics = list(next(iter(resampled.values())).values)
    primary = metrics[0]
    # Each pair is listed with the better model first.
    ranked = sorted(grades, key=lambda n: resampled[n].values[primary], reverse=rows.subtask == 2)
    return {
        "number": rows.subtask,
        "rows": len(rows),
        "metrics": metrics,
        "intervals": {n: [b.interval(m) for m in metrics] for n, b in resampled.items()},
        "comparisons": [
            (a, b, comparison)
            for a, b in combinations(ranked, 2)
            if (comparison := resampled[a].compare(resampled[b], primary))
        ],
    }


def _model(stored: Stored, rows: Rows, grades: NDArray) -> dict[str, Any]:
    gold = rows.grades.ravel()
    figures = {"Predicted against gold": plots.predicted_against_gold(gold, grades)}
    if isinstance(stored, StoredModel):
        notes = [stored.config.description, *_origins(stored)]
        if {"loss", "dev_rmse"} <= {key for line in stored.history for key in line}:
            kept = stored.summary["best_step"]
            figures["Learning curve"] = plots.learning_curve(stored.history, kept)
        if (mix := stored.model.head.bind(stored.params).layer_weights()) is not None:
            figures["Learned layer mix"] = plots.layer_mix(np.asarray(mix))
    else:
        weights = (f"{name} ({weight:.2f})" for name, weight in stored.weights.items())
        notes = [f"An ensemble of {', '.join(weights)}.", *_origins(stored)]
    order = np.argsort(grades - gold, kind="stable")
    ends = {
        "Worst over-predictions": [i for i in order[::-1][:_WORST] if grades[i] > gold[i]],
        "Worst under-predictions": [i for i in order[:_WORST] if grades[i] < gold[i]],
    }
    errors = {
        title: [(rows.ids[i // rows.subtask], rows.edits[i], gold[i], grades[i]) for i in places]
        for title, places in ends.items()
    }
    return {"notes": notes, "figures": figures, "errors": errors}


def _origins(stored: Stored) -> list[str]:
    if isinstance(stored, StoredModel):
        return [f"Encoder: {encoder_used(stored)}. Data: {data_used(stored)}"]
    return [f"{name}: {line}" for name, part in stored.members.items() for line in _origins(part)]
