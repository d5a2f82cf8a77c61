"""Writing a report's findings as HTML, Markdown, LaTeX or JSON."""

import json
from collections.abc import Mapping
from pathlib import Path

import jinja2

from humor_jax.analysis import tables
from humor_jax.analysis.findings import Findings
from humor_jax.analysis.results_table import ResultsTable, TableCell, results_table
from humor_jax.analysis.sections import Figures, PageTable, introduction, sections
from humor_jax.errors import HumorJaxError

_FORMS = {".html": "html", ".htm": "html", ".json": "json", ".md": "md"}
_FORMS |= {".markdown": "md", ".tex": "tex"}


def form_of(path: Path) -> str:
    """Return the format that a file's name asks for: "html", "json", "md" or "tex"."""
    if path.suffix.lower() not in _FORMS:
        raise HumorJaxError(f"{path}: a report's name must end in .html, .json, .md or .tex.")
    return _FORMS[path.suffix.lower()]


def is_report(path: Path) -> bool:
    """Whether `report` wrote this file. Every format has a marker near its start."""
    with path.open("rb") as file:
        start = file.read(512)
    return b'"generator" content="humor-jax"' in start or b'"generator": "humor-jax"' in start


def render(found: Findings, figures: Mapping[str, Figures], form: str) -> str:
    """Return the whole report. `figures` has each system's plots, which only HTML shows."""
    if form == "json":
        return json.dumps({"generator": "humor-jax", **found}, indent=1, allow_nan=False) + "\n"
    template = _template("report", form)
    return template.render(note=introduction(found), sections=sections(found, figures))


def render_table(found: Findings, form: str) -> str:
    """Return only the table of results, with the notes that its caption needs."""
    return _template("table", form).render(results=results_table(found))


def _template(name: str, form: str) -> jinja2.Template:
    """Load a template. The strings passed to it must be plain text, because it escapes them."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=form == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"md": tables.literal, "tex": tables.latex}
    environment.filters |= {"md_table": _markdown, "md_results": _markdown_results}
    return environment.get_template(f"{name}.{form}")


def _markdown(table: PageTable) -> str:
    headings, *rows = ([*map(tables.literal, row)] for row in (table.headings, *table.rows))
    return tables.markdown(headings, rows)


def _markdown_results(results: ResultsTable) -> str:
    def marked(cell: TableCell) -> str:
        text = f"**{cell.text}**" if cell.is_best else tables.literal(cell.text)
        return text + (cell.deviation and f" ± {cell.deviation}") + "†" * cell.is_really_worse

    rows = [[*map(marked, row)] for block in results.blocks for row in block]
    return tables.markdown(results.headings, rows)
