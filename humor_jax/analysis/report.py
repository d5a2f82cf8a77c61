"""A report's findings, laid out once and written as HTML, Markdown, LaTeX or JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from humor_jax.analysis import tables
from humor_jax.analysis.findings import BASELINE

FORMS = {".json": "json", ".md": "md", ".markdown": "md", ".tex": "tex"}  # Any other name: HTML.


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: Sequence[Sequence[str]]
    text: Sequence[int] = (0,)  # The columns that are not numbers.
    note: str = ""


class Section(NamedTuple):
    title: str
    notes: Sequence[str]
    tables: Sequence[Table]
    figures: Mapping[str, str] = {}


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
        "of the headlines."
    ]
    if found["split"] == "dev":
        notes += ["Dev also chose each model's step and its interval, which flatters it a little."]
    if found["data"] == "sample":
        notes += ["The sample is model-written and model-labelled, for trying the tool only."]
    sections = [section for section in _sections(found, figures) if section.tables or section.notes]
    return environment.get_template(f"report.{form}").render(
        note=" ".join(notes), sections=sections
    )


def _sections(found: dict[str, Any], figures: Mapping[str, Mapping[str, str]]) -> Iterator[Section]:
    for subtask in found["subtasks"]:
        title = f"Subtask {subtask['subtask']}: {subtask['rows']:,} rows"
        yield Section(title, [], [table for table in _subtask(subtask) if table.rows])
    if published := found["published_on_test"]:
        rows = [[name, *(_number(v, "g") for v in own.values())] for name, own in published.items()]
        note = "" if found["split"] == "test" else "They do not compare with figures on dev."
        yield Section(
            "Published, on test", [], [Table("", ["System", "rmse", "accuracy"], rows, note=note)]
        )
    raters, matrix = found["agreement"].values()
    if len(raters) > 1:
        rows = [
            [part["by"], part["slice"], f"{part['edits']:,}", *map(_number, part["rmse"].values())]
            for part in found["slices"]
        ]
        for row, above in zip(rows[:0:-1], rows[-2::-1], strict=True):
            row[0] *= row[0] != above[0]
        yield Section(
            "RMSE by slice", [], [Table("", ["By", "Slice", "Edits", *raters[1:]], rows, (0, 1))]
        )
        rows = [
            [name, *(_number(r, ".2f") for r in own)]
            for name, own in zip(raters, matrix, strict=True)
        ]
        note = "Pearson below the diagonal, Spearman above it. A constant has no correlation."
        yield Section("Agreement", [], [Table("", ["", *raters], rows, note=note)])
    for name, model in found["models"].items():
        own = [table for table in _model(model) if table.rows]
        yield Section(name, model["notes"], own, figures.get(name, {}))


def _subtask(subtask: dict[str, Any]) -> Iterator[Table]:
    metrics, is_pairs = subtask["metrics"], subtask["subtask"] == 2
    guess = "the commoner label" if is_pairs else "the mean grade"
    note = f"The baseline always answers {guess} of the training rows." * (BASELINE in metrics)
    names = list(next(iter(metrics.values()), []))
    for title, shown in ("", names[:3]), ("The funniest and least funny edits", names[3:]):
        rows = [[name, *(_interval(own[key]) for key in shown)] for name, own in metrics.items()]
        yield Table(title, ["Model", *shown], rows if shown else [], note="" if title else note)
    primary = "accuracy" if is_pairs else "rmse"
    rows = [
        [
            own["ahead"],
            own["behind"],
            _interval(own[primary], "+"),
            f"{own['p']:.3f}",
            "a real difference" if own["p"] < 0.05 else "within the noise",
        ]
        for own in subtask["comparisons"]
    ]
    yield Table(
        "Does one really beat another?",
        ["Ahead", "Behind", f"Difference in {primary}", "p", "Verdict"],
        rows,
        (0, 1, 4),
        "A paired bootstrap, not corrected for the number of pairs. It leaves out the variation "
        "between seeds.",
    )


def _model(model: dict[str, Any]) -> Iterator[Table]:
    forms = {"edits": ",", "predicted": ".2f", "judges": ".2f", "spread": ".2f", "coverage": ".0%"}
    rows = [
        [_number(own[key], form) for key, form in forms.items()] for own in model["calibration"]
    ]
    headings = ["Edits", "Predicted", "Judges", "SD of the error", "In the 80% interval"]
    yield Table("Calibration, by fifths of the predictions", headings, rows, ())
    for sign, title in (1, "Worst over-predictions"), (-1, "Worst under-predictions"):
        rows = [
            [
                own["original"],
                own["edit"],
                own["id"],
                f"{own['judges']:.2f}",
                f"{own['predicted']:.2f}",
            ]
            for own in model["worst"]
            if sign * (own["predicted"] - own["judges"]) > 0
        ]
        yield Table(title, ["Headline", "Edit", "Id", "Judges", "Model"], rows, (0, 1, 2))


def _number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else format(value, form)


def _interval(own: dict[str, float] | None, sign: str = "") -> str:
    if own is None:
        return "undefined"
    return f"{own['value']:{sign}.4f} ({own['low']:{sign}.3f} to {own['high']:{sign}.3f})"


def _markdown(table: Table) -> str:
    headings, *rows = ([*map(tables.literal, row)] for row in (table.headings, *table.rows))
    return tables.markdown(headings, rows)
