"""The `fetch` command."""

from typing import Annotated

import typer

from humor_jax.cli.options import Data, Overrides


def fetch(
    recipes: Annotated[
        list[str],
        typer.Argument(metavar="RECIPE...", help="Packaged recipes, YAML recipes or grids."),
    ],
    data: Data = None,
    overrides: Overrides = None,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Also download the two models that suggest uses.")
    ] = False,
) -> None:
    """Download the data and encoders of recipes or grids, so that training needs no network."""
    from humor_jax.api.fetch import fetch
    from humor_jax.config.recipes import parse_overrides

    for name in fetch(recipes, data, parse_overrides(overrides or []), suggest):
        print(name)
