"""Running a sweep: training its cells, selecting on dev, and scoring the winners on test."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from etils import epath

from humor_jax.config.schema import models_of
from humor_jax.files import is_remote
from humor_jax.pretrained.opening import reusing_encoders
from humor_jax.runs.folder import RunFolder
from humor_jax.runtime import host
from humor_jax.sweeps.disk import KeptWeights, bytes_needed, require_room
from humor_jax.sweeps.grid import Cell, Grid, System, by_compiled_settings
from humor_jax.sweeps.jobs import JobQueue
from humor_jax.sweeps.placement import worker_environments
from humor_jax.sweeps.pool import run_side_by_side
from humor_jax.sweeps.runner import run_job
from humor_jax.sweeps.selection import Selection
from humor_jax.sweeps.sharing import claim_folders
from humor_jax.sweeps.sizes import device_bytes
from humor_jax.sweeps.sources import Sources

if TYPE_CHECKING:
    from humor_jax.data.sources import Data


def run_sweep(
    grids: Sequence[Grid],
    cells: Sequence[Cell],
    data: "Data | None",
    out: epath.Path,
    workers: int | None,
    keep: KeptWeights,
    is_shard: bool,
) -> Selection:
    """Train those of `cells` that have not finished, and return what became of every row.

    With one worker, the jobs run in this process. Otherwise they run in worker processes, and this
    process uses no device until those have ended. A shard selects nothing, because it has only
    some of each row's cells.
    """
    host.prepare()
    sources = Sources(data)
    to_train = [cell for cell in cells if not RunFolder(out / cell.folder).is_finished]
    systems = [] if is_shard else [system for grid in grids for system in grid.systems]
    to_test = [cell for own in systems if _awaits_test(own, out) for cell in own.cells]

    with reusing_encoders():
        environments = []
        if workers != 1 and (to_train or to_test):
            environments = worker_environments(workers, lambda: _largest(to_train, sources))
        if not is_remote(out):
            # A shard seldom has all the seeds of a candidate, so it seldom deletes anything.
            kept: KeptWeights = "all" if is_shard else keep
            needed = bytes_needed(grids, to_train, sources, kept, max(1, len(environments)))
            require_room(Path(out), needed, keep)
        claim_folders(grids, out)

        selection = Selection(grids, cells, sources, out, keep, is_shard)
        queue = JobQueue(selection.first_jobs(), selection.after, out, len(to_train))
        if len(environments) > 1:
            run_side_by_side(queue, data, out, environments[: len(to_train) + len(to_test)])
        # After workers, only the cells that need several devices are left.
        while queue.waiting:
            job = queue.take_next()
            queue.finish(job, run_job(job, sources, out))
    return selection


def _awaits_test(system: System, out: epath.Path) -> bool:
    scored = any((out / cell.folder / "test.json").exists() for cell in system.cells)
    return not scored and all(RunFolder(out / cell.folder).is_finished for cell in system.cells)


def _largest(cells: Sequence[Cell], sources: Sources) -> float:
    """The most device memory that a worker will need, which is infinite if that is not known.

    XLA never returns memory to the card, so a worker holds as much as its largest cell took.
    """
    recipes = [g[0].recipe for g in by_compiled_settings(cells) if not g[0].needs_several_devices]
    if len(cells) < 2 or not recipes:  # A second worker would have nothing to train.
        return math.inf
    try:
        return max(device_bytes(m, sources.for_recipe(r)) for r in recipes for m in models_of(r))
    except Exception:  # The cell reports its own error when its turn comes.
        return math.inf
