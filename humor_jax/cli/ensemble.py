"""The `ensemble` command."""

import sys
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, ModelsArgument, Precision, print_metrics


def ensemble(
    models: ModelsArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder for the ensemble.")],
    method: Annotated[
        Literal["stack", "average"],
        typer.Option(help="stack fits a weight for each model, and average weighs them equally."),
    ] = "stack",
    data: Data = None,
    precision: Precision = "float32",
) -> None:
    """Combine models of the same target into one, and print its metrics on dev."""
    from humor_jax.api import training

    summary = training.ensemble(models, out, method, data, precision)
    for name, weight in summary["weights"].items():
        print(f"{name}: weight {weight:.3f}", file=sys.stderr)
    if summary.get("refit"):
        print("These dev figures are from before the members were refitted:", file=sys.stderr)
    print_metrics(summary["dev"])
