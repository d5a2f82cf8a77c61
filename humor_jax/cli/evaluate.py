"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import MODEL_HELP, AsJson, Data, Precision, Reading, print_metrics
from humor_jax.errors import HumorJaxError


def evaluate(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help=MODEL_HELP)] = None,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A file of graded rows.")
    ] = None,
    data: Data = None,
    split: Annotated[
        Literal["dev", "test", "train"],
        typer.Option(help="The split to use. With train, rows that the model has seen are kept."),
    ] = "dev",
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Judge this file of predictions, or zip, instead of a model."
        ),
    ] = None,
    reading: Reading = None,
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Print a model's metrics on a file or a split, leaving out the rows that it trained on."""
    from humor_jax.api.predictions import evaluate_model, evaluate_predictions

    if predictions and file:
        raise HumorJaxError("With --predictions, name the graded file alone, without a model.")
    if predictions:
        metrics = evaluate_predictions(predictions, model, data, split, reading or [])
    elif model:
        metrics = evaluate_model(model, file, data, split, precision, reading or [])
    else:
        raise HumorJaxError("Name a MODEL, or a submission with --predictions.")
    print_metrics(metrics, as_json)
