"""`plan`: estimate the time, memory and disk that a recipe or a sweep needs, without running it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from humor_jax.benchmark import display, targets
from humor_jax.benchmark.grid_plan import plan_grids
from humor_jax.benchmark.plan import plan_recipe
from humor_jax.config.recipes import load_recipe, parse_overrides
from humor_jax.config.schema import models_of
from humor_jax.errors import HumorJaxError
from humor_jax.runtime import accelerators, host
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.grid import is_grid, load_grids
from humor_jax.sweeps.sharing import lay_out


class Plan(NamedTuple):
    figures: dict[str, Any]
    text: str  # The figures as a table and sentences.
    hlo: str = ""  # The compiled step of a recipe that has one.


def plan(
    names: Sequence[str],
    assignments: Sequence[str],
    data: str | None,
    card: str | None,
    devices: int | None,
) -> Plan:
    """Plan one recipe, or the sweep of one or more grids.

    This changes JAX's settings for the whole process, so only the command calls it.
    """
    recipes = [name for name in names if not is_grid(Path(name))]
    if recipes and len(names) > 1:
        raise HumorJaxError(
            f"plan takes one recipe or any number of grids, and {recipes[0]} is not a grid's file."
        )
    if card:
        jax.config.update("jax_platforms", "cpu")  # This leaves any GPU at hand free.
    jax.config.update("jax_enable_compilation_cache", False)  # A plan assumes empty caches.
    host.prepare()
    overrides = parse_overrides(assignments)
    if not recipes:
        grids = lay_out(load_grids(list(names), overrides))
        workers = devices or (1 if card else jax.device_count())
        figures = plan_grids(grids, data, _hardware(card, 1, "shard_map"), workers)
        return Plan(figures, display.grid_plan(figures))
    config = load_recipe(recipes[0], overrides)
    source, settings = source_of(config, data), models_of(config)[0].train
    hardware = _hardware(card, devices or settings.devices, settings.parallel)
    figures, hlo = plan_recipe(config, source, hardware)
    return Plan(figures, display.plan(figures), hlo)


def _hardware(card: str | None, count: int | None, method: str) -> targets.Hardware:
    if card:
        return targets.described(card, count or 1, method)
    accelerators.warn_of_idle_gpu()
    return targets.at_hand(count, method)
