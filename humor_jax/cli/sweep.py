"""The `sweep` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import Data, Overrides


def sweep(
    grid: Annotated[Path, typer.Argument(metavar="GRID.yaml")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For the runs and the tables.")],
    data: Data = None,
    overrides: Overrides = None,
    only: Annotated[
        str, typer.Option(metavar="PATTERN", help="Run the rows whose name matches this glob.")
    ] = "*",
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run every Nth cell, from cell I (from 0).")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="Cells at once. With 1, each has all the devices. [default: one for each device]",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells.")] = False,
) -> None:
    """Run a grid of recipes, settings and seeds; select on dev; print the table."""
    from humor_jax.config.recipes import parse_overrides
    from humor_jax.files import is_remote, locate, write_text
    from humor_jax.sweeps.grid import load_grid, select_cells

    rows = load_grid(grid, parse_overrides(overrides or []))
    cells = select_cells(rows, only, shard)
    folder = locate(out)
    shown = folder if is_remote(out) else Path(out)
    if dry_run:
        print("".join(f"{shown / cell.folder}\n" for cell in cells), end="")
        return

    from humor_jax.analysis import sweep_table
    from humor_jax.sweeps.sweep import claim_folder, conclude, train_cells

    claim_folder(folder)
    failures = train_cells(cells, data, folder, workers)
    if shard is None:
        outcomes = conclude(rows, data, folder, failures)
        write_text(folder / "results.csv", sweep_table.to_csv(outcomes))
        write_text(folder / "results.md", table := sweep_table.to_markdown(outcomes))
        print(table, end="")
    else:
        print("When all shards are done, run without --shard for the table.", file=sys.stderr)
    for failed, reason in failures.items():
        print(f"Failed: {shown / failed}: {reason}", file=sys.stderr)
    raise typer.Exit(1 if failures else 0)
