"""The `report` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, Force, Precision, Reading


def report(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]PATH...", help="Models, sweeps, or files or zips of id,pred."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--out", help="An .html, .json, .md or .tex file; - prints Markdown."),
    ] = Path("report.html"),
    data: Data = None,
    split: Annotated[Literal["dev", "test"], typer.Option(help="Which split of the data.")] = "dev",
    reading: Reading = None,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write one self-contained page that describes and compares models and predictions."""
    from humor_jax.api import reports
    from humor_jax.config.recipes import parse_overrides

    reports.report(
        models,
        out=out,
        data=data,
        split=split,
        overrides=parse_overrides(reading or []),
        precision=precision,
        force=force,
    )
    if str(out) != "-":
        print(out)
