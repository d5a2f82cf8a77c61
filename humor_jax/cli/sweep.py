"""The `sweep` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, Overrides


def sweep(
    grids: Annotated[
        list[Path],
        typer.Argument(metavar="GRID.yaml...", help="Several grids share their workers and cells."),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the runs and tables.")],
    data: Data = None,
    overrides: Overrides = None,
    only: Annotated[
        str, typer.Option(metavar="PATTERN", help="Train the rows that match: ROW or GRID/ROW.")
    ] = "*",
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Train every Nth cell, starting at I (from 0)."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="How many cells train at once. With 1, each cell has all the devices. "
            "[default: one for each device, or two on a GPU that has room]",
        ),
    ] = None,
    keep: Annotated[
        Literal["all", "selected"], typer.Option(help="Which cells keep their weights.")
    ] = "all",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, and train nothing.")
    ] = False,
) -> None:
    """Train grids of recipes, settings and seeds, select on dev, and print a table for each."""
    from humor_jax.api import sweeps
    from humor_jax.config.recipes import parse_overrides
    from humor_jax.files import is_remote, locate

    changes, shown = parse_overrides(overrides or []), locate(out) if is_remote(out) else Path(out)
    if dry_run:
        for cell in sweeps.cell_folders(grids, out, changes, only, shard):
            print(shown / cell)
        return
    result = sweeps.sweep(
        grids,
        out=out,
        data=data,
        overrides=changes,
        only=only,
        shard=shard,
        workers=workers,
        keep=keep,
    )
    if shard is None:
        print(result.markdown, end="")
    else:
        print("When all shards are done, run without --shard for the table.", file=sys.stderr)
    for failed, reason in result.failures.items():
        print(f"Failed: {shown / failed}: {reason}", file=sys.stderr)
    raise typer.Exit(1 if result.failures else 0)
