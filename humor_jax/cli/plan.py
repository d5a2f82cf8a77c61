"""The `plan` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import AsJson, Data, Force, Overrides, guard_output
from humor_jax.errors import HumorJaxError


def plan(
    recipes: Annotated[
        list[str],
        typer.Argument(
            metavar="RECIPE|GRID...", help="A packaged or YAML recipe, or any number of grids."
        ),
    ],
    card: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="CARD", help="Plan for an h100, a100 or l4. [default: this machine]"
        ),
    ] = None,
    devices: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=4096,
            help="How many devices to plan for. [default: all that are here, or 1 with --for]",
        ),
    ] = None,
    data: Data = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    hlo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the compiled step as text.")
    ] = None,
    force: Force = False,
) -> None:
    """Estimate whether a recipe or a sweep fits, and how long it takes, without training it."""
    from humor_jax.api import planning
    from humor_jax.files import write_text

    if hlo:
        guard_output(hlo, force, _is_hlo)
    made = planning.plan(recipes, overrides or [], data, card, devices)
    print(json.dumps(made.figures) if as_json else made.text)
    if hlo and not made.hlo:
        raise HumorJaxError(f"{recipes[0]} has no single step to write to {hlo}.")
    if hlo:
        write_text(hlo, made.hlo)


def _is_hlo(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9) == b"HloModule"
