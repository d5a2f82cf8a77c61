"""Estimating the time and disk space of a sweep, from one plan for each group of its cells."""

from collections.abc import Sequence
from typing import Any, get_args

from humor_jax.benchmark.plan import jobs_of, plan_recipe
from humor_jax.benchmark.targets import Hardware
from humor_jax.config.schema import Config, models_of
from humor_jax.data.rows import Rows
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.disk import Keep, bytes_needed
from humor_jax.sweeps.grid import System, by_program, select_cells
from humor_jax.training.calendar import Calendar
from humor_jax.training.setup import order_of


def plan_grid(
    systems: Sequence[System], data: str | None, target: Hardware, workers: int
) -> dict[str, Any]:
    """Each group of cells compiles once. Its cells cost in proportion to the first one's steps."""
    groups: list[dict[str, Any]] = []
    for cells in by_program(select_cells(systems)):
        recipe = cells[0].recipe
        source = source_of(recipe, data)
        first, _ = plan_recipe(recipe, source, target)
        rows = [job.stages[-1].splits.train for job in jobs_of(recipe, source, target).values()]
        steps = [sum(map(_steps, models_of(cell.recipe), rows)) for cell in cells]
        # The feature cache lets every later cell skip the encoding.
        once = sum(
            s["estimated_seconds"] for s in first["stages"] if s["name"].endswith("encoding")
        )
        each = first["estimated_seconds"] - first["compile_seconds"] - once
        groups.append(
            {key: first[key] for key in ("memory_bytes", "fits", "compile_seconds")}
            | {"name": cells[0].folder.as_posix(), "cells": len(cells)}
            | {"estimated_seconds": once + each * sum(steps) / steps[0]}
        )
    cells_in_all = sum(group["cells"] for group in groups)
    workers = min(workers, cells_in_all)
    compiling = sum(group["compile_seconds"] for group in groups)  # Every worker waits for it.
    running = sum(group["estimated_seconds"] for group in groups) / workers
    return {
        "format": 1,
        "devices": target.name,
        "workers": workers,
        "cells": cells_in_all,
        "fits": all(group["fits"] for group in groups),
        "compile_seconds": compiling,
        "estimated_seconds": compiling + running,
        "disk_bytes": {keep: bytes_needed(systems, data, keep, workers) for keep in get_args(Keep)},
        "groups": groups,
    }


def _steps(config: Config, train: Rows) -> int:
    return Calendar.of(config.train, order_of(config, train).steps_per_epoch, 1).total
