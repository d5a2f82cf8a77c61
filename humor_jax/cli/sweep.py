"""The `sweep` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import (
    Data,
    Overrides,
)


def sweep(
    grid: Annotated[Path, typer.Argument(metavar="GRID.yaml")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and the tables.")],
    data: Data = None,
    overrides: Overrides = None,
    only: Annotated[
        str, typer.Option(metavar="PATTERN", help="Run the rows whose name matches this glob.")
    ] = "*",
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run every Nth cell, from cell I (from 0).")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells.")] = False,
) -> None:
    """Run a grid of recipes, settings and seeds; select on dev; print the table."""
    from humor_jax.config.recipes import parse_overrides
    from humor_jax.sweeps.grid import load_grid, select_cells

    rows = load_grid(grid, parse_overrides(overrides or []))
    cells = select_cells(rows, only, shard)
    if dry_run:
        print("".join(f"{out / cell.folder}\n" for cell in cells), end="")
        return

    from humor_jax.analysis import sweep_table
    from humor_jax.files import write_text
    from humor_jax.sweeps.sweep import claim_folder, conclude, train_cells

    claim_folder(out)
    failures = train_cells(cells, data, out)
    if shard is None:
        outcomes = conclude(rows, data, out, failures)
        write_text(out / "results.csv", sweep_table.to_csv(outcomes))
        write_text(out / "results.md", table := sweep_table.to_markdown(outcomes))
        print(table, end="")
    else:
        print("When all shards are done, run without --shard for the table.", file=sys.stderr)
    for folder, reason in failures.items():
        print(f"Failed: {out / folder}: {reason}", file=sys.stderr)
    raise typer.Exit(1 if failures else 0)
