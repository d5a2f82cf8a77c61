"""What a report says, as plain values. Written out as they are, they are its JSON form."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.analysis.published import SYSTEMS
from humor_jax.analysis.slices import slices
from humor_jax.analysis.statistics import (
    RESAMPLES,
    SIGNIFICANCE,
    Estimate,
    bootstrap,
    correlations,
    holm,
)
from humor_jax.data.headlines import named
from humor_jax.data.metrics import rmse
from humor_jax.data.rows import Rows
from humor_jax.inference.intervals import bounds

BASELINE = "(baseline)"
_WORST = 5


class Predictions(NamedTuple):
    """One system's: a model's, a file's, or those of each seed of a sweep's row."""

    answers: dict[int, NDArray]  # By subtask, [seeds, rows].
    grades: NDArray | None  # [seeds, edits of the first table], if they are known.
    notes: Sequence[str]
    interval: dict[str, Any] | None = None  # The first seed's, as its summary has it.


def findings(
    systems: Mapping[str, Predictions],
    tables: Sequence[Rows],
    train: Sequence[Rows],
    data_kind: str,
) -> dict[str, Any]:
    """`train` has the training rows of each subtask that the data has them for."""
    first, gold = tables[0], tables[0].grades.ravel()
    if first.target == "preference":  # There are no grades to set theirs against.
        systems = {name: own._replace(grades=None) for name, own in systems.items()}
    graded = {name: own.grades for name, own in systems.items() if own.grades is not None}
    published = SYSTEMS if data_kind == "humicroedit" else {}
    subtasks = [_subtask(rows, systems, train) for rows in tables]
    comparisons = [pair for subtask in subtasks for pair in subtask["comparisons"]]
    for pair, p in zip(comparisons, holm([pair["p"] for pair in comparisons]), strict=True):
        pair |= {"p_corrected": p, "real": p < SIGNIFICANCE}

    def error(seeds: NDArray, chosen: NDArray) -> float:
        return float(np.mean([rmse(gold[chosen], grades[chosen]) for grades in seeds]))

    first_seeds = {name: seeds[0] for name, seeds in graded.items()}
    return {
        "data": data_kind,
        "whole_texts": first.whole_texts,
        "resamples": RESAMPLES,
        "subtasks": subtasks,
        "published_on_test": {
            name: dict(zip(("rmse", "accuracy"), figures, strict=True))
            for name, figures in published.items()
        },
        "agreement": {
            "raters": ["judges", *graded],
            "matrix": correlations({"": gold, **first_seeds}),
        },
        "slices": [
            {"by": by, "slice": name, "edits": int(chosen.sum())}
            | {"rmse": {system: error(seeds, chosen) for system, seeds in graded.items()}}
            for by, parts in slices(first, train[0] if train else None).items()
            for name, chosen in parts.items()
        ],
        "models": {name: _system(own, first) for name, own in systems.items()},
    }


def _subtask(
    rows: Rows, systems: Mapping[str, Predictions], train: Sequence[Rows]
) -> dict[str, Any]:
    task = rows.subtask
    answers = {name: own.answers[task] for name, own in systems.items() if task in own.answers}
    for seen in (seen for seen in train if seen.subtask == task):
        commoner = 1 + np.bincount(seen.labels, minlength=3)[1:].argmax()
        commoner *= not rows.whole_texts  # The chosen text always comes first, so it has to tie.
        answers[BASELINE] = np.full(len(rows), seen.grades.mean() if task == 1 else commoner)
    resampled = {name: bootstrap(rows, own) for name, own in answers.items()}
    primary = rows.metric
    # Each pair is listed with the better system first.
    ranked = sorted(
        answers, key=lambda name: resampled[name].value(primary), reverse=primary != "rmse"
    )
    return {
        "subtask": task,
        "metric": primary,
        "rows": len(rows),
        "metrics": {
            name: {metric: _plain(own.interval(metric)) for metric in own.by_seed}
            for name, own in resampled.items()
        },
        "comparisons": [
            {"ahead": a, "behind": b, primary: _plain(found.difference), "p": float(found.p)}
            for a, b in combinations(ranked, 2)
            if (found := resampled[a].compare(resampled[b], primary))
        ],
    }


def _system(system: Predictions, rows: Rows) -> dict[str, Any]:
    """Its calibration and worst errors are those of its first seed."""
    found = {"seeds": max(map(len, system.answers.values()), default=1), "notes": [*system.notes]}
    if system.grades is None:
        return found | {"calibration": [], "worst": []}
    gold, grades, interval = rows.grades.ravel(), system.grades[0], system.interval
    low, high = bounds(interval, grades) if interval else (grades, grades)
    covered, order = (low <= gold) & (gold <= high), np.argsort(gold - grades, kind="stable")
    fifths = np.digitize(grades, np.quantile(grades, [0.2, 0.4, 0.6, 0.8]))
    worst = [i for i in order[:_WORST] if grades[i] > gold[i]]
    worst += [i for i in order[::-1][:_WORST] if grades[i] < gold[i]]
    return found | {
        "calibration": [
            {
                "edits": int(chosen.sum()),
                "predicted": float(grades[chosen].mean()),
                "judges": float(gold[chosen].mean()),
                "spread": float((gold - grades)[chosen].std()),
                "coverage": float(covered[chosen].mean()) if interval else None,
            }
            for chosen in (fifths == fifth for fifth in np.unique(fifths))
        ],
        "worst": [
            {"id": rows.ids[i // rows.subtask], **named(rows.edits[i], rows.whole_texts)}
            | {"judges": float(gold[i]), "predicted": float(grades[i])}
            for i in worst
        ],
    }


def _plain(estimate: Estimate | None) -> dict[str, float | None] | None:
    return estimate and {
        k: None if np.isnan(v) else float(v) for k, v in estimate._asdict().items()
    }
