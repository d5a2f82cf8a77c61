"""The `recipes` and `train` commands."""

import sys
from typing import Annotated

import typer

from humor_jax.cli.options import AsJson, Data, Overrides, RecipeArgument, print_metrics


def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the recipes, or print one as YAML."""
    from humor_jax.api.training import describe_recipes

    print(describe_recipes(name), end="")


def train(
    recipe: RecipeArgument,
    data: Data = None,
    out: Annotated[str | None, typer.Option(metavar="RUN", help="[default: runs/RECIPE]")] = None,
    overrides: Overrides = None,
    distributed: Annotated[
        bool,
        typer.Option("--distributed", help="Train with the other tasks of a SLURM job or TPU pod."),
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Train with the processes that meet at this address."
        ),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="The number of processes that meet at --coordinator.")
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(min=0, help="The index of this process, counting from 0.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe, or resume its run, and print the dev metrics."""
    from humor_jax.api.training import train_as_command

    cluster = coordinator, processes, process_id
    joins = distributed or any(part is not None for part in cluster)
    result = train_as_command(recipe, overrides or [], data, out, cluster if joins else None)
    if result is None:
        return
    out, summary = result
    if folds := summary.get("folds"):
        figures = [
            f"{name} {folds['mean'][name]:.4f}"
            + (f" (spread {folds['spread'][name]:.4f})" if name in folds["spread"] else "")
            for name in ("rmse", "accuracy", "f1")
            if name in folds["mean"]
        ]
        print(f"Over {folds['count']} folds: {', '.join(figures)}.", file=sys.stderr)
    when = ", before it was refitted" if summary.get("refit") else ""
    if summary.get("distill", {}).get("validated_on") == "teacher":
        when = ", which is its teacher's grades of held-back rows"
    print(f"The model is in {out}. On dev{when}:", file=sys.stderr)
    print_metrics(summary["dev"], as_json)
