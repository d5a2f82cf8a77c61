"""Running a grid: its cells side by side or in turn, selection on dev, and test for the winners."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from etils import epath

from humor_jax.files import is_remote
from humor_jax.runs.folder import RunFolder
from humor_jax.runtime import host
from humor_jax.sweeps.disk import Keep, bytes_needed, require_room
from humor_jax.sweeps.folder import claim_folder, write_selected
from humor_jax.sweeps.grid import Cell, System
from humor_jax.sweeps.jobs import CellJob, JobQueue
from humor_jax.sweeps.placement import worker_environments
from humor_jax.sweeps.pool import run_side_by_side
from humor_jax.sweeps.selection import Selection
from humor_jax.sweeps.worker import Runner, failure_of

if TYPE_CHECKING:
    from humor_jax.data.sources import Data


def run_sweep(
    systems: Sequence[System],
    cells: Sequence[Cell],
    data: "Data | None",
    out: epath.Path,
    workers: int | None,
    keep: Keep,
    is_shard: bool,
) -> Selection:
    """Train those of `cells` that have not finished, `workers` at once or one on each device.

    A shard selects nothing, since it has only some of each system's cells.
    """
    host.prepare()
    to_train = {cell.folder for cell in cells if not RunFolder(out / cell.folder).is_finished}
    to_test = [] if is_shard else [system for system in systems if _awaits_test(system, out)]
    environments = worker_environments(workers) if workers != 1 and (to_train or to_test) else []
    if not is_remote(out):
        at_once = max(1, len(environments))
        kept: Keep = "all" if is_shard else keep  # A shard seldom has all of a candidate's seeds.
        needed = bytes_needed(systems, data, kept, at_once, lambda cell: cell.folder in to_train)
        require_room(Path(out), needed, keep)
    claim_folder(out)

    selection = Selection(systems, cells, data, out, keep, whole=not is_shard)
    queue = JobQueue(selection.first_jobs(), selection.after, out)
    if len(environments) > 1:
        run_side_by_side(queue, data, out, environments)
    # Only now does this process take the devices, for the cells that need several or for them all.
    _run_in_turn(queue, data, out)

    if not is_shard:
        chosen = [outcome for outcome in selection.outcomes if outcome.status == "selected"]
        write_selected(out, {o.system.name: [c.folder for c in o.candidate.cells] for o in chosen})
    return selection


def _run_in_turn(queue: JobQueue, data: "Data | None", out: epath.Path) -> None:
    with Runner(data, out) as runner:
        started: list[tuple[CellJob, Future]] = []
        while queue.waiting or started:
            if started and (started[0][1].done() or not queue.waiting):
                job, future = started.pop(0)
                queue.finish(job, failure_of(future))
            else:
                job = queue.take_next()
                started.append((job, runner.start(job)))


def _awaits_test(system: System, out: epath.Path) -> bool:
    scored = any((out / cell.folder / "test.json").exists() for cell in system.cells)
    return not scored and all(RunFolder(out / cell.folder).is_finished for cell in system.cells)
