"""The `report` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import (
    Data,
    Force,
    Precision,
    Split,
    guard_output,
    open_model,
    source_for,
)


def report(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Models, or files or zips of id,pred.")
    ],
    out: Annotated[
        Path, typer.Option("-o", "--out", help="An .html, .json, .md or .tex file.")
    ] = Path("report.html"),
    data: Data = None,
    split: Split = "dev",
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write one self-contained page that describes and compares models and predictions."""
    from humor_jax.analysis import plots
    from humor_jax.analysis.findings import Entry, findings
    from humor_jax.analysis.report import FORMS, is_report, render
    from humor_jax.config.schema import DataConfig
    from humor_jax.data.sources import data_kind, open_source
    from humor_jax.data.splits import evaluation_rows, load_splits
    from humor_jax.errors import HumorJaxError
    from humor_jax.files import write_text
    from humor_jax.runs.held_out import require_held_out
    from humor_jax.runs.stored import distinct_names

    guard_output(out, force, is_report)
    paths = dict(zip(distinct_names(models), models, strict=True))
    stored = {name: open_model(path) for name, path in paths.items() if not Path(path).is_file()}
    source = source_for(next(iter(stored.values())), data) if stored else open_source(data)
    tables = evaluation_rows(source, split)
    for model in stored.values():
        require_held_out(model, tables)
    # Files come first, so that a fault in one does not wait for the models.
    entries = {n: Entry.of_file(path, tables) for n, path in paths.items() if n not in stored}
    entries |= {name: Entry.of_model(model, tables, precision) for name, model in stored.items()}
    entries = {name: entries[name] for name in paths}
    splits = []
    for rows in tables:
        with suppress(HumorJaxError):  # Without training rows there is just no baseline.
            splits.append(load_splits(source, DataConfig.model_validate({"subtask": rows.subtask})))
    kind = data_kind(source, splits[0].dev if splits else tables[0])
    found = findings(entries, tables, [own.train for own in splits], split, kind)
    form, gold = FORMS.get(out.suffix.lower(), "html"), tables[0].grades.ravel()
    figures = {n: plots.figures(entry, gold) for n, entry in entries.items() if form == "html"}
    write_text(out, render(found, figures, form))
    print(out)
