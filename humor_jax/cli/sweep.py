"""The `sweep` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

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
    keep: Annotated[
        Literal["all", "selected"], typer.Option(help="Which cells keep their weights.")
    ] = "all",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells.")] = False,
) -> None:
    """Run a grid of recipes, settings and seeds; select on dev; print the table."""
    from humor_jax.api import sweeps
    from humor_jax.config.recipes import parse_overrides
    from humor_jax.files import is_remote, locate

    changes, shown = parse_overrides(overrides or []), locate(out) if is_remote(out) else Path(out)
    if dry_run:
        print(*(shown / cell for cell in sweeps.cell_folders(grid, changes, only, shard)), sep="\n")
        return
    result = sweeps.sweep(
        grid,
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
