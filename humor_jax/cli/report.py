"""The `report` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, Force, Precision, Reading


def report(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]PATH...", help="Models, sweeps, or files or zips of predictions."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--out", help="An .html, .json, .md or .tex file; - prints Markdown."),
    ] = Path("report.html"),
    table: Annotated[
        bool,
        typer.Option("--table", help="Write only the table of results, as for LaTeX's \\input."),
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Keep only a sweep's rows that match. Repeatable."),
    ] = None,
    data: Data = None,
    split: Annotated[Literal["dev", "test"], typer.Option(help="Which split of the data.")] = "dev",
    reading: Reading = None,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Describe and compare models and predictions, in one page or one table."""
    from humor_jax.api import reports
    from humor_jax.config.recipes import parse_overrides

    reports.report(
        models,
        out=out,
        data=data,
        split=split,
        only=only,
        table=table,
        overrides=parse_overrides(reading or []),
        precision=precision,
        force=force,
    )
    if str(out) != "-":
        print(out)
