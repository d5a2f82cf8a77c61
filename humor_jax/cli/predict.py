"""The `predict` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import Force, ModelArgument, Precision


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
            help="A .csv, .tsv, .jsonl, .json, .parquet, .xlsx, the competition's .zip, or -.",
        ),
    ] = None,
    interval: Annotated[
        bool, typer.Option("--interval", help="Add low and high: 80% of judges' means lie between.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Copy the input's columns beside pred.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Grade the rest, and list those left out.")
    ] = False,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write id,pred for a file of either subtask."""
    from humor_jax.api.predictions import predict_files

    out = None if str(out) == "-" else out
    content = predict_files(
        model,
        files,
        out,
        interval=interval,
        keep=keep,
        skip_bad_rows=skip_bad_rows,
        precision=precision,
        force=force,
    )
    if not out:
        sys.stdout.buffer.write(content)
