"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import (
    MODEL_HELP,
    AsJson,
    Data,
    Precision,
    Split,
    open_model,
    print_metrics,
    source_for,
)
from humor_jax.errors import HumorJaxError


def evaluate(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help=MODEL_HELP)] = None,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Graded rows.")] = None,
    data: Data = None,
    split: Split = "dev",
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Score this submission, CSV or zip, in MODEL's place."),
    ] = None,
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Print a model's metrics on a file, or on both subtasks of a split."""
    from humor_jax.data.rows import read_rows
    from humor_jax.data.sources import open_source
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.data.submissions import read_answers

    if predictions and file:
        raise HumorJaxError("With --predictions, name the graded file alone, without a model.")
    file = model if predictions else file
    if file and data:
        raise HumorJaxError("Name either a file or --data, not both.")
    tables = [read_rows(file, graded=True)] if file else []
    if predictions:
        answered = read_answers(predictions, tables or evaluation_rows(open_source(data), split))
        metrics = {k: v for rows, answers in answered for k, v in rows.judge(answers).items()}
    elif model:
        from humor_jax.inference.scorers import open_scorer
        from humor_jax.runs.feature_cache import DiskStore
        from humor_jax.runs.held_out import require_held_out

        if data:
            tables = evaluation_rows(open_source(data), split)
        stored = open_model(model)
        tables = tables or evaluation_rows(source_for(stored, None), split)
        require_held_out(stored, tables)
        print(f"Evaluating on {' and '.join(rows.name for rows in tables)}", file=sys.stderr)
        metrics = open_scorer(stored, precision).evaluate(tables, None if file else DiskStore())
    else:
        raise HumorJaxError("Name a MODEL, or a submission with --predictions.")
    print_metrics(metrics, as_json)
