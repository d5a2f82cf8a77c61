"""The `ensemble` command."""

import sys
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import (
    Data,
    ModelsArgument,
    Precision,
    open_model,
    print_metrics,
    source_for,
)


def ensemble(
    models: ModelsArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="For the self-contained ensemble.")],
    method: Annotated[Literal["stack", "average"], typer.Option()] = "stack",
    data: Data = None,
    precision: Precision = "float32",
) -> None:
    """Combine models into one, and print its held-out dev metrics."""
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.export.folder import export
    from humor_jax.files import require_vacant
    from humor_jax.runs.stored import distinct_names
    from humor_jax.solvers.stacking import fit_ensemble

    require_vacant(out)
    members = dict(zip(distinct_names(models), map(open_model, models), strict=True))
    dev = evaluation_rows(source_for(next(iter(members.values())), data), "dev")
    stored = fit_ensemble(members, dev, method, precision)
    export(stored, out)
    for name, weight in stored.summary["weights"].items():
        print(f"{name}: weight {weight:.3f}", file=sys.stderr)
    if stored.summary.get("refit"):
        print("On dev, before its members were refitted:", file=sys.stderr)
    print_metrics(stored.summary["dev"])
