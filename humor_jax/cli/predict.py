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
            metavar="FILE",
            help="The rows, or - for standard input. For a zip, a file for each subtask.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--out",
            help="Write a .csv, .tsv, .jsonl, .json, .parquet, .xlsx or the competition's .zip.",
        ),
    ] = None,
    interval: Annotated[
        bool,
        typer.Option("--interval", help="Add low and high, an 80% interval for the judges' mean."),
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Copy the input's columns beside pred.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Grade the good rows, and list the bad ones.")
    ] = False,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write the columns id and pred for a file of edits, texts or pairs."""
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
