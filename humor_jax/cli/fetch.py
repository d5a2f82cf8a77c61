"""The `fetch` command."""

from typing import Annotated

import typer

from humor_jax.cli.options import Data, Overrides, RecipeArgument


def fetch(
    recipe: RecipeArgument,
    data: Data = None,
    overrides: Overrides = None,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Also the two models that suggest uses.")
    ] = False,
) -> None:
    """Download what a recipe needs, so that training it needs no network."""
    from humor_jax.api.fetch import fetch
    from humor_jax.config.recipes import parse_overrides

    for name in fetch(recipe, data, parse_overrides(overrides or []), suggest):
        print(name)
