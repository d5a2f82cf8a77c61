"""A report's findings, laid out once and written as HTML, Markdown, LaTeX or JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from humor_jax.analysis import tables
from humor_jax.analysis.findings import BASELINE
from humor_jax.errors import HumorJaxError

_FORMS = {".html": "html", ".htm": "html", ".json": "json", ".md": "md"}
_FORMS |= {".markdown": "md", ".tex": "tex"}


class PageTable(NamedTuple):
    title: str
    headings: list[str]
    rows: Sequence[Sequence[str]]
    text: Sequence[int] = (0,)  # The columns that are not numbers.
    note: str = ""


class PageSection(NamedTuple):
    title: str
    notes: Sequence[str]
    tables: Sequence[PageTable]
    figures: Mapping[str, str] = {}


def form_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMS:
        raise HumorJaxError(f"{path}: a report's name must end in .html, .json, .md or .tex.")
    return _FORMS[path.suffix.lower()]


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    return b'"generator" content="humor-jax"' in start or b'"generator": "humor-jax"' in start


def render(found: dict[str, Any], figures: Mapping[str, Mapping[str, str]], form: str) -> str:
    """Every string of the layout is plain text, and each template escapes them all."""
    if form == "json":
        return json.dumps({"generator": "humor-jax", **found}, indent=1, allow_nan=False) + "\n"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=form == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"md": tables.literal, "tex": tables.latex, "md_table": _markdown}
    notes = [
        f"On the {found['split']} split. Intervals are 95%, from {found['resamples']} resamples "
        f"of the {'texts' if found['whole_texts'] else 'headlines'}."
    ]
    if any(model["seeds"] > 1 for model in found["models"].values()):
        notes += ["A figure for several seeds is their mean, and its interval allows for them too."]
    if left_out := found["left_out"]:
        notes += [f"A model trained on {left_out:,} of the rows, so they are left out for all."]
    if found["split"] == "dev":
        notes += ["Dev also chose each model's settings, step and interval, which flatters it."]
    if found["data"] == "sample":
        notes += ["The sample is model-written and model-labelled, for trying the tool only."]
    sections = [section for section in _sections(found, figures) if section.tables or section.notes]
    return environment.get_template(f"report.{form}").render(
        note=" ".join(notes), sections=sections
    )


def _sections(
    found: dict[str, Any], figures: Mapping[str, Mapping[str, str]]
) -> Iterator[PageSection]:
    for subtask in found["subtasks"]:
        kind = f"Subtask {subtask['subtask']}"
        if found["whole_texts"]:
            kind = "Texts" if subtask["subtask"] == 1 else "Pairs of texts"
        title = f"{kind}: {subtask['rows']:,} rows"
        own = [*_metrics(subtask, found["whole_texts"]), _comparisons(subtask, found)]
        yield PageSection(title, [], [table for table in own if table.rows])
    if published := found["published_on_test"]:
        rows = [[name, *(_number(v, "g") for v in own.values())] for name, own in published.items()]
        note = "" if found["split"] == "test" else "They do not compare with figures on dev."
        yield PageSection(
            "Published, on test",
            [],
            [PageTable("", ["System", "rmse", "accuracy"], rows, note=note)],
        )
    raters, matrix = found["agreement"].values()
    if len(raters) > 1:
        rows = [
            [part["by"], part["slice"], f"{part['edits']:,}", *map(_number, part["rmse"].values())]
            for part in found["slices"]
        ]
        for row, above in zip(rows[:0:-1], rows[-2::-1], strict=True):
            row[0] = "" if row[0] == above[0] else row[0]
        yield PageSection(
            "RMSE by slice",
            [],
            [PageTable("", ["By", "Slice", "Rows", *raters[1:]], rows, (0, 1))],
        )
        rows = [
            [name, *(_number(r, ".2f") for r in own)]
            for name, own in zip(raters, matrix, strict=True)
        ]
        note = "Pearson below the diagonal, Spearman above it. A constant has no correlation."
        yield PageSection("Agreement", [], [PageTable("", ["", *raters], rows, note=note)])
    for name, model in found["models"].items():
        own = [table for table in _model(model) if table.rows]
        yield PageSection(name, model["notes"], own, figures.get(name, {}))


def _metrics(subtask: dict[str, Any], whole_texts: bool) -> Iterator[PageTable]:
    metrics, is_pairs = subtask["metrics"], subtask["subtask"] == 2
    guess = "the commoner label" if is_pairs else "the mean grade"
    guess = "a tie" if is_pairs and whole_texts else f"{guess} of the training rows"
    note = f"The baseline always answers {guess}." * (BASELINE in metrics)
    names = list(next(iter(metrics.values()), []))
    for title, shown in ("", names[:3]), ("The funniest and least funny edits", names[3:]):
        rows = [[name, *(_interval(own[key]) for key in shown)] for name, own in metrics.items()]
        yield PageTable(title, ["Model", *shown], rows if shown else [], note="" if title else note)


def _comparisons(subtask: dict[str, Any], found: dict[str, Any]) -> PageTable:
    primary = subtask["metric"]
    one_seed = {name for name, model in found["models"].items() if model["seeds"] == 1}
    rows = []
    for pair in subtask["comparisons"]:
        names, verdict = [pair["ahead"], pair["behind"]], "within the noise"
        if pair["real"]:
            verdict = "beyond the choice of rows" if one_seed & {*names} else "a real difference"
        p_values = [f"{pair[key]:.3f}" for key in ("p", "p_corrected")]
        rows.append([*names, _interval(pair[primary], "+"), *p_values, verdict])
    count = sum(len(own["comparisons"]) for own in found["subtasks"])
    note = "A paired test over headlines and seeds. The verdict follows the corrected p, which "
    note += f"allows for the number of comparisons in this report: {count:,} (Holm's method)."
    if one_seed & subtask["metrics"].keys():
        note += " For a system with one seed, the test covers only the choice of rows: training it"
        note += " again could change the verdict. A sweep with several seeds covers that too."
    headings = ["Ahead", "Behind", f"Difference in {primary}", "p", "Corrected p", "Verdict"]
    return PageTable("Does one really beat another?", headings, rows, (0, 1, 5), note)


def _model(model: dict[str, Any]) -> Iterator[PageTable]:
    forms = {"edits": ",", "predicted": ".2f", "judges": ".2f", "spread": ".2f", "coverage": ".0%"}
    rows = [
        [_number(own[key], form) for key, form in forms.items()] for own in model["calibration"]
    ]
    headings = ["Rows", "Predicted", "Judges", "SD of the error", "In the 80% interval"]
    yield PageTable("Calibration, by fifths of the predictions", headings, rows, ())
    is_text = any("text" in own for own in model["worst"])
    keys = ["text", "id"] if is_text else ["original", "edit", "id"]
    headings = [*(["Text"] if is_text else ["Headline", "Edit"]), "Id", "Judges", "Model"]
    for sign, title in (1, "Worst over-predictions"), (-1, "Worst under-predictions"):
        rows = [
            [
                *(own[key] for key in keys),
                f"{own['judges']:.2f}",
                f"{own['predicted']:.2f}",
            ]
            for own in model["worst"]
            if sign * (own["predicted"] - own["judges"]) > 0
        ]
        yield PageTable(title, headings, rows, range(len(keys)))


def _number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else format(value, form)


def _interval(own: dict[str, float] | None, sign: str = "") -> str:
    if own is None:
        return "undefined"
    if own["low"] is None:
        return f"{own['value']:{sign}.4f} (one headline gives no interval)"
    return f"{own['value']:{sign}.4f} ({own['low']:{sign}.3f} to {own['high']:{sign}.3f})"


def _markdown(table: PageTable) -> str:
    headings, *rows = ([*map(tables.literal, row)] for row in (table.headings, *table.rows))
    return tables.markdown(headings, rows)
