"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import (
    Data,
    Force,
    ModelsArgument,
    Precision,
    Split,
    guard_output,
    open_model,
    source_for,
)


def report(
    models: ModelsArgument,
    out: Annotated[Path, typer.Option("-o", "--out", help="The HTML file.")] = Path("report.html"),
    data: Data = None,
    split: Split = "dev",
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write one self-contained HTML page that describes and compares models."""
    from humor_jax.analysis.report import is_report, render
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.files import write_text
    from humor_jax.runs.stored import distinct_names

    guard_output(out, force, is_report)
    stored = dict(zip(distinct_names(models), map(open_model, models), strict=True))
    tables = evaluation_rows(source_for(next(iter(stored.values())), data), split)
    write_text(out, render(stored, tables, split, precision))
    print(out)
