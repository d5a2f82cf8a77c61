"""The `predict` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from humor_jax.cli.options import (
    Force,
    ModelArgument,
    Precision,
    guard_output,
    open_model,
    print_whole,
)
from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    from humor_jax.data.checks import Skipped
    from humor_jax.data.rows import Rows
    from humor_jax.inference.scorers import Scorer


def predict(
    model: ModelArgument,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE", help="- is standard input. A zip takes one of each subtask."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--out",
            help="A .csv, .tsv, .jsonl, .json, .parquet, .xlsx, or the competition's .zip.",
        ),
    ] = None,
    interval: Annotated[
        bool, typer.Option("--interval", help="Add low and high: 80% of judges' means lie between.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Grade the rest, and list those left out.")
    ] = False,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write id,pred for a file of either subtask."""
    from humor_jax.data import submissions
    from humor_jax.data.formats import read_standard_input, read_table
    from humor_jax.data.rows import COLUMNS, parse_rows
    from humor_jax.files import write_bytes

    name = out.name if out else ""
    if interval and name.lower().endswith(".zip"):
        raise HumorJaxError("The competition's zip has no place for --interval.")
    skipped: Skipped | None = {} if skip_bad_rows else None
    read = (
        read_standard_input(COLUMNS) if str(f) == "-" else read_table(f, COLUMNS) for f in files
    )
    tables = [parse_rows(table, False, skipped) for table in read]
    submissions.check_output(name, tables)
    if out:
        guard_output(out, force, submissions.is_submission)

    from humor_jax.inference.details import Details
    from humor_jax.inference.scorers import open_scorer

    stored = open_model(model)
    scorer = open_scorer(stored, precision)
    if skipped is not None:
        tables = [_readable(rows, scorer, skipped) for rows in tables]
        for (file, row), why in sorted(skipped.items()):
            print(f"Skipped {file}, row {row}: {why.rstrip('.')}.", file=sys.stderr)
        if empty := [rows.name for rows in tables if not len(rows)]:
            raise HumorJaxError(f"{empty[0]} has no row that can be graded.")
    columns = Details(stored, scorer).predict(tables, interval)
    content = submissions.to_bytes(name, list(zip(tables, columns, strict=True)))
    if out:
        write_bytes(out.resolve(), content)
    else:
        print_whole(content)


def _readable(rows: "Rows", scorer: "Scorer", skipped: "Skipped") -> "Rows":
    """Without the rows that only this model finds fault with."""
    rows.features(scorer.features, skipped)
    faults = scorer.unreadable(rows.edits) if len(rows) else {}
    for place, edit in enumerate(rows.edits):
        if edit in faults:
            skipped[rows.frame.index[place // rows.subtask]] = faults[edit]
    return rows.without(skipped)
