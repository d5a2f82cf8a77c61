"""The `recipes` and `train` commands."""

import sys
from typing import Annotated

import typer

from humor_jax.cli.options import (
    AsJson,
    Data,
    Overrides,
    RecipeArgument,
    print_metrics,
)


def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the recipes, or print one as YAML."""
    from humor_jax.config.recipes import descriptions, load_recipe, to_yaml

    if name:
        print(to_yaml(load_recipe(name)), end="")
        return
    for recipe, description in descriptions().items():
        print(f"{recipe:<25}{description}")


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
    as_json: AsJson = False,
) -> None:
    """Train a recipe, or resume its run, and print the dev metrics."""
    from humor_jax.config.recipes import load_recipe, parse_overrides

    config = load_recipe(recipe, parse_overrides(overrides or []))

    from humor_jax.runtime import cluster
    from humor_jax.stages.recipe import default_out, train_recipe

    if distributed or coordinator or processes or process_id is not None:
        cluster.join_cluster(coordinator, processes, process_id)
    out = out or str(default_out(recipe))
    summary = train_recipe(config, data, out)
    if cluster.is_leader():
        if folds := summary.get("folds"):
            shown = [name for name in ("rmse", "accuracy") if name in folds["mean"]]
            figures = (
                f"{n} {folds['mean'][n]:.4f} (spread {folds['spread'][n]:.4f})" for n in shown
            )
            print(f"Over {folds['count']} folds: {', '.join(figures)}.", file=sys.stderr)
        when = ", before it was refitted" if summary.get("refit") else ""
        print(f"The model is in {out}. On dev{when}:", file=sys.stderr)
        print_metrics(summary["dev"], as_json)
