"""Estimating the time and disk space of a sweep, with one compilation for each set of programs."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from humor_jax.benchmark.plan import plan_recipe
from humor_jax.benchmark.targets import Hardware
from humor_jax.config.schema import Config, models_of
from humor_jax.pretrained.opening import reusing_encoders
from humor_jax.stages.job import splits_of
from humor_jax.stages.programs import program_keys
from humor_jax.sweeps.disk import KeptWeights, bytes_needed
from humor_jax.sweeps.grid import Cell, Grid, by_compiled_settings, select_cells
from humor_jax.sweeps.sources import Sources
from humor_jax.training.calendar import Calendar
from humor_jax.training.setup import order_of

log = logging.getLogger(__name__)


@dataclass
class _Group:
    """Cells that run the same programs, so that planning the first one tells the cost of all."""

    programs: frozenset[str]
    cells: list[Cell] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)  # Each cell's steps, to scale the cost by.


def plan_grids(
    grids: Sequence[Grid], data: str | None, hardware: Hardware, workers: int
) -> dict[str, Any]:
    """The figures for a sweep with one worker on each of `workers` devices like `hardware`.

    Each program is compiled once and each set of frozen features is encoded once, as in a sweep.
    """
    sources, cells = Sources(data), select_cells(grids)
    workers = min(workers, len(cells))
    compiled, encoded, lines = set[str](), set[str | None](), []
    with reusing_encoders():
        groups = _groups(cells, sources, hardware)
        for number, group in enumerate(groups, 1):
            log.info("Group %d of %d: %s", number, len(groups), group.cells[0].folder)
            lines.append(_plan_group(group, sources, hardware, compiled, encoded))
            compiled |= group.programs
            encoded |= {cell.frozen_features for cell in group.cells}
        disk = {k: bytes_needed(grids, cells, sources, k, workers) for k in get_args(KeptWeights)}

    compiling = [line["compile_seconds"] for line in lines]
    running = sum(line["estimated_seconds"] for line in lines)
    return {
        "format": 1,
        "devices": hardware.name,
        "workers": workers,
        "cells": len(cells),
        "shared_cells": sum(len(grid.cells) for grid in grids) - len(cells),
        "step_programs": len(compiled),
        "fits": all(line["fits"] for line in lines),
        "compile_seconds": sum(compiling),
        "device_seconds": sum(compiling) + running,
        # Workers compile different groups in parallel, but one group's compiling is not split.
        "estimated_seconds": max(sum(compiling) / workers, *compiling) + running / workers,
        "disk_bytes": disk,
        "groups": lines,
    }


def _groups(cells: Sequence[Cell], sources: Sources, hardware: Hardware) -> list[_Group]:
    groups: dict[Hashable, _Group] = {}
    for alike in by_compiled_settings(cells):
        recipe, source = alike[0].recipe, sources.for_recipe(alike[0].recipe)
        keys = [program_keys(model, source, hardware.devices) for model in models_of(recipe)]
        programs = frozenset[str]().union(*keys)
        # The cost of a run with a single stage is proportional to its steps, so such runs are
        # grouped by their programs. Other runs are grouped only if their compiled settings match.
        identity: Hashable = alike[0].compiled_settings
        steps = 1
        if isinstance(recipe, Config) and programs and _has_one_stage(recipe):
            per_epoch = order_of(recipe, splits_of(recipe, source).train).steps_per_epoch
            identity, steps = programs, Calendar.of(recipe.train, per_epoch, 1).total
        group = groups.setdefault(identity, _Group(programs))
        group.cells += alike
        group.steps += [steps] * len(alike)
    return list(groups.values())


def _has_one_stage(config: Config) -> bool:
    data = config.data
    return not (data.folds or data.refit or config.adapt.epochs or config.distill.teacher)


def _plan_group(
    group: _Group,
    sources: Sources,
    hardware: Hardware,
    compiled: set[str],
    encoded: set[str | None],
) -> dict[str, Any]:
    """Return a group's line of the plan.

    `compiled` and `encoded` are the programs and the frozen features of the earlier groups. They
    will be cached, so their cost is not counted again.
    """
    recipe = group.cells[0].recipe
    first, _ = plan_recipe(recipe, sources.for_recipe(recipe), hardware)
    stages = first["stages"]
    encoding = sum(own["estimated_seconds"] for own in stages if own["name"].endswith("encoding"))
    encodings = len({cell.frozen_features for cell in group.cells} - encoded)
    one_cell = first["estimated_seconds"] - first["compile_seconds"] - encoding
    new_share = len(group.programs - compiled) / len(group.programs) if group.programs else 1
    return {
        "name": group.cells[0].folder.as_posix(),
        "cells": len(group.cells),
        "memory_bytes": first["memory_bytes"],
        "fits": first["fits"],
        "compile_seconds": new_share * first["compile_seconds"],
        "estimated_seconds": encodings * encoding + one_cell * sum(group.steps) / group.steps[0],
    }
