"""Laying a report's findings out as sections and tables of plain text, for any file format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from humor_jax.analysis.findings import Findings

_UNDEFINED = "undefined"
_LABEL_METRICS = ["log_loss", "f1", "accuracy"]  # Models are selected on dev by the first.

Figures = Mapping[str, str]  # Images by their titles.


class PageTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text: Sequence[int] = (0,)  # The columns that hold text, and not numbers.
    note: str = ""

    def without_empty_columns(self) -> Self:
        columns = enumerate(zip(*self.rows, strict=True))
        kept = [i for i, cells in columns if i in self.text or set(cells) - {"", _UNDEFINED}]
        return self._replace(
            headings=[self.headings[i] for i in kept],
            rows=[[row[i] for i in kept] for row in self.rows],
            text=[place for place, i in enumerate(kept) if i in self.text],
        )


class PageSection(NamedTuple):
    title: str
    notes: Sequence[str]
    tables: Sequence[PageTable]
    figures: Mapping[str, str] = {}


def introduction(found: Findings) -> str:
    """The paragraph at the top of a report, which says how its figures are to be read."""
    targets = found["targets"]
    drawn = " and ".join(dict.fromkeys(_noun(own, "headlines", "texts") for own in targets))
    notes = [f"Intervals are 95%, from {found['resamples']} resamples of the {drawn}."]
    if any(model["seeds"] > 1 for model in found["models"].values()):
        notes += ["A figure for several seeds is their mean, and its interval allows for them too."]
    return " ".join([*caveats(found), *notes])


def caveats(found: Findings) -> Iterator[str]:
    """Yield sentences that say which rows the figures cover, and why they may be optimistic."""
    targets = found["targets"]
    yield f"The figures are for the {found['split']} split."
    if len(targets) > 1:
        yield "Each model is judged on its own target, and compared only with those that share it."
    for target in targets:
        if count := target["left_out"]:
            which = f" for {target['name']}" * (len(targets) > 1)
            yield f"A model trained on {count:,} of the rows{which}, so those count for no system."
    if found["split"] == "dev":
        yield "Each model's settings, step and interval were chosen on dev, which flatters it."
    if any(target["data"] == "sample" for target in targets):
        yield "The sample is model-written and model-labelled, and is only for trying the tool."


def sections(found: Findings, figures: Mapping[str, Figures]) -> Iterator[PageSection]:
    """Yield the report's sections, without any table or column that would be empty."""
    for section in _all_sections(found, figures):
        tables = [table.without_empty_columns() for table in section.tables]
        tables = [table for table in tables if len(table.headings) > len(table.text)]
        if tables or section.notes:
            yield section._replace(tables=tables)


def _all_sections(found: Findings, figures: Mapping[str, Figures]) -> Iterator[PageSection]:
    targets = {target["name"]: target for target in found["targets"]}
    suffixes = {name: f" ({name})" * (len(targets) > 1) for name in targets}
    for name, target in targets.items():
        for subtask in target["subtasks"]:
            kind = f"Subtask {subtask['subtask']}"
            if target["whole_texts"]:
                kind = "Texts" if subtask["subtask"] == 1 else "Pairs of texts"
            tables = [*_metrics(subtask, target), _comparisons(subtask, target, found)]
            yield PageSection(f"{kind}{suffixes[name]}: {subtask['rows']:,} rows", [], tables)
    yield PageSection("Published, on test", [], [_published(found)])
    for name, target in targets.items():
        is_label = target["kind"] == "label"
        title = f"{'Log loss' if is_label else 'RMSE'} by slice{suffixes[name]}"
        yield PageSection(title, [], [_slices(target, "log_loss" if is_label else "rmse")])
        yield PageSection(f"Agreement{suffixes[name]}", [], [_agreement(**target["agreement"])])
    for name, model in found["models"].items():
        tables = [*_model(model, targets[model["target"]])]
        title = name + suffixes[model["target"]]
        yield PageSection(title, model["notes"], tables, figures.get(name, {}))


def _metrics(subtask: Findings, target: Findings) -> Iterator[PageTable]:
    metrics, notes = subtask["metrics"], []
    if target["baseline"] in metrics:
        constant = "the share of 1s" if target["kind"] == "label" else "the mean grade"
        notes += [
            f"The baseline gives the same grade to every {_noun(target, 'edit', 'text')}"
            + (f": {constant} in the training rows." if subtask["subtask"] == 1 else ".")
        ]
    if target["other_scale"]:
        notes += ["These models grade on another scale than the data, so no error is measured."]
    names = list(next(iter(metrics.values()), []))
    names = _LABEL_METRICS if "log_loss" in names else names

    def table(title: str, shown: Sequence[str], note: str) -> PageTable:
        rows = [
            [name, *(_interval(own[key], target) for key in shown)] for name, own in metrics.items()
        ]
        return PageTable(title, ["Model", *shown], rows, note=note)

    yield table("", [name for name in names if "@" not in name], " ".join(notes))
    items = _noun(target, "edits", "texts")
    yield table(
        f"The highest and lowest graded {items}",
        [name for name in names if "@" in name],
        f"rmse@10 is the RMSE on the top 10% and the bottom 10% of the {items}, by gold grade.",
    )


def _comparisons(subtask: Findings, target: Findings, found: Findings) -> PageTable:
    metric, rows = subtask["metric"], []
    one_seed = {name for name, model in found["models"].items() if model["seeds"] == 1}
    for pair in subtask["comparisons"]:
        names, verdict = [pair["ahead"], pair["behind"]], "within the noise"
        if pair["real"]:
            verdict = (
                "significant, but with one seed" if one_seed & {*names} else "a real difference"
            )
        p_values = [f"{pair[key]:.3f}" for key in ("p", "p_corrected")]
        rows.append([*names, _interval(pair[metric], target, "+"), *p_values, verdict])
    count = sum(len(own["comparisons"]) for own in found["subtasks"])
    note = (
        f"This is a paired test over {_noun(target, 'headlines', 'texts')} and seeds. The verdict "
        "follows the corrected p, which allows for the number of comparisons in this report: "
        f"{count:,} (Holm's method)."
    )
    if one_seed & subtask["metrics"].keys():
        note += (
            " For a system with one seed, the test covers only the choice of rows: training it "
            "again could change the verdict. A sweep with several seeds covers that too."
        )
    headings = ["Ahead", "Behind", f"Difference in {metric}", "p", "Corrected p", "Verdict"]
    return PageTable("Does one really beat another?", headings, rows, (0, 1, 5), note)


def _published(found: Findings) -> PageTable:
    rows = [
        [name, *(_number(figure, "g") for figure in own.values())]
        for name, own in found["published_on_test"].items()
    ]
    note = "" if found["split"] == "test" else "These cannot be compared with figures on dev."
    return PageTable("", ["System", "rmse", "accuracy"], rows, note=note)


def _slices(target: Findings, metric: str) -> PageTable:
    systems, rows, previous = target["agreement"]["raters"][1:], [], None
    for part in target["slices"] if systems else []:
        by, previous = "" if part["by"] == previous else part["by"], part["by"]
        rows.append([by, part["slice"], f"{part['edits']:,}", *map(_number, part[metric].values())])
    return PageTable("", ["By", "Slice", "Rows", *systems], rows, (0, 1))


def _agreement(raters: Sequence[str], matrix: Sequence[Sequence[float | None]]) -> PageTable:
    # A constant has no correlation, so both its row and its column are left out.
    kept = [i for i, row in enumerate(matrix) if any(r is not None for r in row)]
    rows = [[raters[i], *(_number(matrix[i][j], ".2f") for j in kept)] for i in kept]
    note = "Pearson's correlation is below the diagonal, and Spearman's is above it."
    return PageTable("", ["", *(raters[i] for i in kept)], rows, note=note)


def _model(model: Findings, target: Findings) -> Iterator[PageTable]:
    is_label = target["kind"] == "label"
    gold = "Label" if is_label else _noun(target, "Judges", "Gold")
    columns = {
        "edits": ("Rows", ","),
        "predicted": ("Predicted", ".2f"),
        "judges": ("Share of 1s" if is_label else gold, ".2f"),
        **({} if is_label else {"spread": ("SD of the error", ".2f")}),
        "coverage": ("In the 80% interval", ".0%"),
    }
    rows = [
        [_number(fifth[key], form) for key, (_, form) in columns.items()]
        for fifth in model["calibration"]
    ]
    headings = [heading for heading, _ in columns.values()]
    yield PageTable("Calibration, by fifths of the predictions", headings, rows, ())

    names = {"original": "Headline", "edit": "Edit", "prompt": "Prompt", "text": "Text", "id": "Id"}
    for sign, title in (1, "Worst over-predictions"), (-1, "Worst under-predictions"):
        worst = [own for own in model["worst"] if sign * (own["predicted"] - own["judges"]) > 0]
        keys = [key for key in names if any(key in own for own in worst)]
        rows = [
            [*(own.get(key, "") for key in keys), f"{own['judges']:.2f}", f"{own['predicted']:.2f}"]
            for own in worst
        ]
        headings = [*(names[key] for key in keys), gold, "Model"]
        yield PageTable(title, headings, rows, range(len(keys)))


def _noun(target: Findings, for_edits: str, for_texts: str) -> str:
    return for_texts if target["whole_texts"] else for_edits


def _number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else format(value, form)


def _interval(own: Mapping[str, Any] | None, target: Findings, sign: str = "") -> str:
    if own is None:
        return _UNDEFINED
    value = f"{own['value']:{sign}.4f}"
    if own["low"] is None:
        reason = _noun(target, "one headline gives", "rows that all share a text give")
        return f"{value} ({reason} no interval)"
    return f"{value} ({own['low']:{sign}.3f} to {own['high']:{sign}.3f})"
