"""The `plan` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from humor_jax.cli.options import AsJson, Data, Force, Overrides, RecipeArgument, guard_output
from humor_jax.errors import HumorJaxError


def plan(
    recipe: RecipeArgument,
    card: Annotated[
        str | None,
        typer.Option("--for", metavar="CARD", help="h100, a100 or l4. [default: this machine]"),
    ] = None,
    devices: Annotated[
        int | None, typer.Option(min=1, max=4096, help="[default: all here; with --for, 1]")
    ] = None,
    data: Data = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    hlo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the compiled step as text.")
    ] = None,
    force: Force = False,
) -> None:
    """Say whether a recipe will fit, how long it will take and what limits it. Nothing is run."""
    import jax

    from humor_jax.benchmark import display, targets
    from humor_jax.benchmark.plan import plan as make_plan
    from humor_jax.config.recipes import load_recipe, parse_overrides
    from humor_jax.config.schema import models_of
    from humor_jax.files import write_text
    from humor_jax.runtime import accelerators, host
    from humor_jax.stages.recipe import source_of

    if hlo:
        guard_output(hlo, force, _is_hlo)
    if card:
        jax.config.update("jax_platforms", "cpu")  # A GPU that is here stays free.
    jax.config.update("jax_enable_compilation_cache", False)  # A plan is for a cold start.
    host.prepare()
    config = load_recipe(recipe, parse_overrides(overrides or []))
    source, settings = source_of(config, data), models_of(config)[0].train
    count = devices or settings.devices
    if card:
        target = targets.described(card, count or 1, settings.parallel)
    else:
        target = targets.at_hand(count, settings.parallel)
        accelerators.warn_of_idle_gpu()
    figures, text = make_plan(config, source, target)
    print(json.dumps(figures) if as_json else display.plan(figures))
    if hlo and not text:
        raise HumorJaxError(f"{recipe} compiles no step, so there is nothing to write to {hlo}.")
    if hlo:
        write_text(hlo, text)


def _is_hlo(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9) == b"HloModule"
