"""The one table that `report --table` writes, for a paper: a row for each system."""

from collections.abc import Iterator
from typing import NamedTuple

from humor_jax.analysis.findings import BASELINE, LOWER_IS_BETTER, Findings
from humor_jax.analysis.sections import caveats

# The heading for each subtask and metric. The metric that selects a model on dev comes first.
_HEADINGS = {
    (1, "rmse"): "RMSE",
    (1, "spearman"): "Spearman",
    (1, "pearson"): "Pearson",
    (1, "log_loss"): "Log loss",
    (1, "f1"): "F1",
    (1, "accuracy"): "Accuracy",
    (2, "accuracy"): "Pair accuracy",
    (2, "reward"): "Reward",
}


class TableCell(NamedTuple):
    text: str = ""
    deviation: str = ""  # The standard deviation over seeds, if there are several.
    is_best: bool = False
    is_really_worse: bool = False  # Significantly worse than the best, after Holm's correction.


class ResultsTable(NamedTuple):
    headings: list[str]
    blocks: list[list[list[TableCell]]]  # The rows of each target.
    notes: list[str]  # What a caption should say.


def results_table(found: Findings) -> ResultsTable:
    """Lay out every system's main metrics. A metric that no system has gets no column."""
    targets = found["targets"]
    cells = [dict(_cells(target)) for target in targets]
    filled = {heading for own in cells for _, heading in own}
    metrics = [heading for heading in _HEADINGS.values() if heading in filled]
    names = ["Target", "System"] if len(targets) > 1 else ["System"]
    blocks = []
    for target, own in zip(targets, cells, strict=True):
        rows: list[list[TableCell]] = []
        for system in dict.fromkeys(
            name for part in target["subtasks"] for name in part["metrics"]
        ):
            row = [TableCell("" if rows else target["name"])] if len(targets) > 1 else []
            row += [TableCell(BASELINE if system == target["baseline"] else system)]
            rows.append(row + [own.get((system, heading), TableCell()) for heading in metrics])
        blocks.append(rows)
    return ResultsTable([*names, *metrics], blocks, [*_legend(found), *caveats(found)])


def _cells(target: Findings) -> Iterator[tuple[tuple[str, str], TableCell]]:
    """Yield each of a target's figures, keyed by its system and its column's heading."""
    for subtask in target["subtasks"]:
        for (number, metric), heading in _HEADINGS.items():
            figures = {n: own[metric] for n, own in subtask["metrics"].items() if own.get(metric)}
            if number != subtask["subtask"] or not figures:
                continue
            values = {name: figure["value"] for name, figure in figures.items()}
            best = (min if metric in LOWER_IS_BETTER else max)(values, key=values.__getitem__)
            beaten = {
                pair["behind"]
                for pair in subtask["comparisons"]
                if metric == subtask["metric"] and pair["ahead"] == best and pair["real"]
            }
            for name, figure in figures.items():
                text = _number(values[name])
                deviation = _number(figure["sd"]) if "sd" in figure else ""
                is_best = len(figures) > 1 and text == _number(values[best])
                yield (name, heading), TableCell(text, deviation, is_best, name in beaten)


def _legend(found: Findings) -> Iterator[str]:
    tested = dict.fromkeys(
        _HEADINGS[subtask["subtask"], subtask["metric"]]
        for target in found["targets"]
        for subtask in target["subtasks"]
    )
    yield "The best figure in each column is bold."
    yield (
        "A dagger marks a figure that is worse than the best by a paired bootstrap test, at a "
        f"p below 0.05 after Holm's correction. The test is made on: {', '.join(tested)}."
    )
    seeds = {model["seeds"] for model in found["models"].values()}
    if seeds != {1}:
        yield "A figure for several seeds is their mean, followed by their standard deviation."
    if 1 in seeds:
        yield "For a system with one seed, the test covers only the choice of rows."


def _number(value: float) -> str:
    return f"{value:.4f}"
