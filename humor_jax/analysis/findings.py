"""Computing what a report says. The result is made of plain values, and is its JSON form."""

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
    Bootstrap,
    Estimate,
    bootstrap,
    correlations,
    holm,
)
from humor_jax.data.metrics import label_metrics, rmse
from humor_jax.data.rows import Rows
from humor_jax.inference.intervals import bounds
from humor_jax.preprocessing import named

BASELINE = "(baseline)"
LOWER_IS_BETTER = ("rmse", "log_loss")
_WORST = 5  # This many over-predictions are listed, and as many under-predictions.

Findings = dict[str, Any]


class Predictions(NamedTuple):
    """The predictions of one system: a model, a file, or all the seeds of one row of a sweep."""

    answers: dict[int, NDArray]  # For each subtask, [seeds, rows].
    grades: NDArray | None  # [seeds, edits of the first table]. A file of choices has none.
    notes: Sequence[str]
    interval: dict[str, Any] | None = None  # The first seed's 80% interval, from its summary.


class TargetGroup(NamedTuple):
    """Systems that are judged on the same rows and gold grades, and so can be compared."""

    name: str  # What they predict, in words.
    systems: Mapping[str, Predictions]
    tables: Sequence[Rows]  # One for each subtask.
    train: Sequence[Rows]  # The training rows, for each subtask that the data has them for.
    data_kind: str
    left_out: int  # How many rows were left out because one of the systems trained on them.


def findings(groups: Sequence[TargetGroup], split: str) -> Findings:
    """Judge each group's systems, and compare them with each other.

    `targets` has the findings for each group. Most reports have one, so the first group's are
    repeated at the top level, where `subtasks` also gathers the systems of all the groups.
    """
    targets = [
        _target(group, BASELINE if len(groups) == 1 else f"(baseline for {group.name})")
        for group in groups
    ]
    subtasks = [subtask for target in targets for subtask in target["subtasks"]]
    comparisons = [pair for subtask in subtasks for pair in subtask["comparisons"]]
    for pair, p in zip(comparisons, holm([pair["p"] for pair in comparisons]), strict=True):
        pair |= {"p_corrected": p, "real": p < SIGNIFICANCE}
    is_the_task = any(group.data_kind == "humicroedit" for group in groups)
    return {
        "format": 1,
        "split": split,
        "resamples": RESAMPLES,
        **{key: targets[0][key] for key in ("data", "whole_texts", "left_out")},
        "subtasks": _gathered(subtasks),
        **{key: targets[0][key] for key in ("agreement", "slices")},
        "published_on_test": {
            name: dict(zip(("rmse", "accuracy"), figures, strict=True))
            for name, figures in (SYSTEMS if is_the_task else {}).items()
        },
        "targets": targets,
        "models": {
            name: _system(own, group) for group in groups for name, own in group.systems.items()
        },
    }


def has_scale(rows: Rows) -> bool:
    """Whether predictions are on the gold grades' scale, so that their errors can be measured."""
    return rows.target != "preference" and not rows.other_scale


def _target(group: TargetGroup, baseline: str) -> Findings:
    first = group.tables[0]
    graded = {
        name: own.grades
        for name, own in group.systems.items()
        if own.grades is not None and first.target != "preference"
    }
    return {
        "name": group.name,
        "kind": first.target,
        "data": group.data_kind,
        "whole_texts": first.whole_texts,
        "other_scale": first.other_scale,
        "left_out": group.left_out,
        "baseline": baseline,
        "subtasks": [_subtask(rows, group, baseline) for rows in group.tables],
        "agreement": {
            "raters": ["gold" if first.whole_texts else "judges", *graded],
            "matrix": correlations(
                {"": first.grades.ravel(), **{name: seeds[0] for name, seeds in graded.items()}}
            ),
        },
        "slices": _slices(group, graded) if has_scale(first) else [],
    }


def _subtask(rows: Rows, group: TargetGroup, baseline: str) -> Findings:
    task, metric = rows.subtask, rows.metric
    answers = {n: own.answers[task] for n, own in group.systems.items() if task in own.answers}
    for train in group.train:
        if train.subtask == task and metric != "spearman":  # A constant has no correlation.
            answers[baseline] = rows.answers(np.full(len(rows.edits), train.grades.mean()))
    resampled = {name: bootstrap(rows, own) for name, own in answers.items()}
    ranked = sorted(
        (name for name, own in resampled.items() if not np.isnan(own.value(metric))),
        key=lambda name: resampled[name].value(metric),
        reverse=metric not in LOWER_IS_BETTER,
    )
    return {
        "subtask": task,
        "metric": metric,
        "rows": len(rows),
        "metrics": {
            name: {key: _figure(own, key) for key in own.by_seed} for name, own in resampled.items()
        },
        "comparisons": [
            {"ahead": a, "behind": b, metric: _plain(found.difference), "p": float(found.p)}
            for a, b in combinations(ranked, 2)
            if (found := resampled[a].compare(resampled[b], metric))
        ],
    }


def _gathered(subtasks: Sequence[Findings]) -> list[Findings]:
    """Join the groups' findings for each subtask. `metric` and `rows` stay the first group's."""
    gathered: dict[int, Findings] = {}
    for own in subtasks:
        joined = gathered.setdefault(own["subtask"], own | {"metrics": {}, "comparisons": []})
        joined["metrics"] |= own["metrics"]
        joined["comparisons"] += own["comparisons"]
    return list(gathered.values())


def _slices(group: TargetGroup, graded: Mapping[str, NDArray]) -> list[Findings]:
    """Measure each system on each slice, by the metric that selects such a model on dev."""
    rows = group.tables[0]
    gold, metric = rows.grades.ravel(), "log_loss" if rows.target == "label" else "rmse"

    def error(gold: NDArray, grades: NDArray) -> Any:
        return rmse(gold, grades) if metric == "rmse" else label_metrics(gold, grades)[metric]

    def errors(chosen: NDArray) -> dict[str, float]:
        return {
            name: float(np.mean([error(gold[chosen], grades[chosen]) for grades in seeds]))
            for name, seeds in graded.items()
        }

    return [
        {"by": by, "slice": name, "edits": int(chosen.sum()), metric: errors(chosen)}
        for by, parts in slices(rows, group.train[0] if group.train else None).items()
        for name, chosen in parts.items()
    ]


def _system(system: Predictions, group: TargetGroup) -> Findings:
    """Describe one system. Its calibration and its worst errors are those of its first seed."""
    rows, seeds = group.tables[0], max(map(len, system.answers.values()), default=1)
    found = {"target": group.name, "seeds": seeds, "notes": [*system.notes]}
    if system.grades is None or not has_scale(rows):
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


def _figure(system: Bootstrap, metric: str) -> dict[str, float | None] | None:
    """A metric with its interval and, if there are several seeds, its standard deviation."""
    figure, by_seed = _plain(system.interval(metric)), system.by_seed[metric]
    if figure and len(by_seed) > 1:
        figure["sd"] = float(by_seed.std(ddof=1))
    return figure


def _plain(estimate: Estimate | None) -> dict[str, float | None] | None:
    """An estimate as JSON can hold it, with None for NaN."""
    return estimate and {
        k: None if np.isnan(v) else float(v) for k, v in estimate._asdict().items()
    }
