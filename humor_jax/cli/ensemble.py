"""The `ensemble` command."""

import sys
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, ModelsArgument, Precision, print_metrics


def ensemble(
    models: ModelsArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="For the self-contained ensemble.")],
    method: Annotated[Literal["stack", "average"], typer.Option()] = "stack",
    data: Data = None,
    precision: Precision = "float32",
) -> None:
    """Combine models into one, and print its held-out dev metrics."""
    from humor_jax.api import training

    summary = training.ensemble(models, out, method, data, precision)
    for name, weight in summary["weights"].items():
        print(f"{name}: weight {weight:.3f}", file=sys.stderr)
    if summary.get("refit"):
        print("On dev, before its members were refitted:", file=sys.stderr)
    print_metrics(summary["dev"])
