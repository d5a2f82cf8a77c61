"""Commands that make models."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import (
    Data,
    ModelsArgument,
    Overrides,
    Precision,
    RecipeArgument,
    open_model,
    print_metrics,
    source_for,
)


def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the recipes, or print one as YAML."""
    from humor_jax.recipes import load_recipe, names, to_yaml

    if name:
        print(to_yaml(load_recipe(name)), end="")
        return
    for recipe in names():
        print(f"{recipe:<25}{load_recipe(recipe).description}")


def train(
    recipe: RecipeArgument,
    data: Data = None,
    out: Annotated[str | None, typer.Option(metavar="RUN", help="[default: runs/RECIPE]")] = None,
    overrides: Overrides = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the SLURM job or TPU pod that this is in.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join the processes that meet here.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="With --coordinator.")] = None,
    process_id: Annotated[int | None, typer.Option(min=0, help="With --coordinator.")] = None,
) -> None:
    """Train a recipe, or resume its run, and print the dev metrics."""
    from humor_jax.recipes import load_recipe, parse_overrides

    config = load_recipe(recipe, parse_overrides(overrides or []))

    from humor_jax import parallel, runtime
    from humor_jax.training.recipe import default_out, train_recipe

    if distributed or coordinator or processes or process_id is not None:
        runtime.join_cluster(coordinator, processes, process_id)
    out = out or str(default_out(recipe))
    summary = train_recipe(config, data, out)
    if parallel.is_leader():
        print(f"The model is in {out}. On dev:", file=sys.stderr)
        print_metrics(summary["dev"])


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
    from humor_jax.recipes import parse_overrides
    from humor_jax.training.grid import load_grid, select_cells

    rows = load_grid(grid, parse_overrides(overrides or []))
    cells = select_cells(rows, only, shard)
    if dry_run:
        print("".join(f"{out / cell.folder}\n" for cell in cells), end="")
        return

    from humor_jax.analysis import sweep_table
    from humor_jax.files import write_text
    from humor_jax.training.sweep import claim_folder, conclude, train_cells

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


def ensemble(
    models: ModelsArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the self-contained ensemble.")],
    method: Annotated[Literal["stack", "average"], typer.Option()] = "stack",
    data: Data = None,
    precision: Precision = "float32",
) -> None:
    """Combine models into one, and print its cross-validated dev metrics."""
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.files import require_vacant
    from humor_jax.storage.exports import export
    from humor_jax.storage.stored import distinct_names
    from humor_jax.training.ensembles import fit_ensemble

    require_vacant(out)
    members = dict(zip(distinct_names(models), map(open_model, models), strict=True))
    dev = evaluation_rows(source_for(next(iter(members.values())), data), "dev")
    stored = fit_ensemble(members, dev, method, precision)
    export(stored, out)
    for name, weight in stored.summary["weights"].items():
        print(f"{name}: weight {weight:.3f}", file=sys.stderr)
    print_metrics(stored.summary["dev"])


def fetch(recipe: RecipeArgument, data: Data = None, overrides: Overrides = None) -> None:
    """Download what a recipe needs, so that training it needs no network."""
    from humor_jax import runtime
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.recipes import load_recipe, parse_overrides
    from humor_jax.storage.encoders import open_pretrained
    from humor_jax.training.recipe import models_of, source_of

    runtime.prepare()
    config = load_recipe(recipe, parse_overrides(overrides or []))
    source = source_of(config, data)
    evaluation_rows(source, "dev")
    print(source.name)
    for model in models_of(config):
        print(open_pretrained(model.encoder).name)
        if model.train.init_from:
            open_model(model.train.init_from)
