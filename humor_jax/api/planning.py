"""Estimating a recipe or a grid before it runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from humor_jax.benchmark import display, targets
from humor_jax.benchmark.grid_plan import plan_grid
from humor_jax.benchmark.plan import plan_recipe
from humor_jax.config.recipes import load_recipe, parse_overrides
from humor_jax.config.schema import models_of
from humor_jax.runtime import accelerators, host
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.grid import is_grid, load_grid


class Plan(NamedTuple):
    figures: dict[str, Any]
    text: str  # The figures, for people.
    hlo: str = ""  # Of the step, if there is one.


def plan(
    recipe: str, assignments: Sequence[str], data: str | None, card: str | None, devices: int | None
) -> Plan:
    """It changes JAX's settings for the whole process, so it is for the command alone."""
    if card:
        jax.config.update("jax_platforms", "cpu")  # A GPU that is here stays free.
    jax.config.update("jax_enable_compilation_cache", False)  # A plan is for a cold start.
    host.prepare()
    overrides = parse_overrides(assignments)
    if is_grid(Path(recipe)):
        systems = load_grid(Path(recipe), overrides)
        workers = devices or (1 if card else jax.device_count())
        figures = plan_grid(systems, data, _target(card, 1, "shard_map"), workers)
        return Plan(figures, display.grid_plan(figures))
    config = load_recipe(recipe, overrides)
    source, settings = source_of(config, data), models_of(config)[0].train
    target = _target(card, devices or settings.devices, settings.parallel)
    figures, hlo = plan_recipe(config, source, target)
    return Plan(figures, display.plan(figures), hlo)


def _target(card: str | None, count: int | None, method: str) -> targets.Hardware:
    if card:
        return targets.described(card, count or 1, method)
    accelerators.warn_of_idle_gpu()
    return targets.at_hand(count, method)
