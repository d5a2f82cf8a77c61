"""Commands that use a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import (
    MODEL_HELP,
    AsJson,
    Data,
    Force,
    ModelArgument,
    Precision,
    Split,
    guard_output,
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

        if data:
            tables = evaluation_rows(open_source(data), split)
        stored = open_model(model)
        tables = tables or evaluation_rows(source_for(stored, None), split)
        print(f"Evaluating on {' and '.join(rows.name for rows in tables)}", file=sys.stderr)
        metrics = open_scorer(stored, precision).evaluate(tables, None if file else DiskStore())
    else:
        raise HumorJaxError("Name a MODEL, or a submission with --predictions.")
    print_metrics(metrics, as_json)


def predict(
    model: ModelArgument,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="For a zip, one file of each subtask.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--out",
            help="A .csv, .tsv, .jsonl, .json, .parquet, .xlsx, or the competition's .zip.",
        ),
    ] = None,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write id,pred for a file of either subtask."""
    from humor_jax.data import submissions
    from humor_jax.data.rows import read_rows
    from humor_jax.files import write_bytes

    name = out.name if out else ""
    tables = [read_rows(file, graded=False) for file in files]
    submissions.check_output(name, tables)
    if out:
        guard_output(out, force, submissions.is_submission)

    from humor_jax.inference.scorers import open_scorer

    grades = open_scorer(open_model(model), precision).grade_rows(tables, None)
    answered = [(rows, rows.answers(part)) for rows, part in zip(tables, grades, strict=True)]
    content = submissions.to_bytes(name, answered)
    if out:
        write_bytes(out.resolve(), content)
    else:
        _print_whole(content)


def score(
    model: ModelArgument,
    headline: Annotated[str, typer.Argument(help='Such as "Senate passes <budget/> bill".')],
    edits: Annotated[list[str], typer.Argument(metavar="EDIT...")],
    precision: Precision = "float32",
) -> None:
    """Print a grade from 0 to 3 for each edit of one headline."""
    from humor_jax.data.headlines import parse_edits

    parsed = parse_edits([headline] * len(edits), edits)

    from humor_jax.inference.scorers import open_scorer

    grades = open_scorer(open_model(model), precision).grades(parsed)
    lines = (f"{g:.6f}\t{edit.replacement}\n" for edit, g in zip(parsed, grades, strict=True))
    _print_whole("".join(lines).encode())


def _print_whole(content: bytes) -> None:
    """A write to a disk that fills up is cut short in silence. Only the next one raises."""
    stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    rest = memoryview(content)
    while rest:
        rest = rest[stream.write(rest) :]
