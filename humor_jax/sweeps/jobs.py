"""A sweep's work as a queue of jobs, and the order in which workers take them."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

from etils import epath

from humor_jax.config.schema import Recipe
from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import RunFolder
from humor_jax.sweeps.grid import Cell

log = logging.getLogger(__name__)


class CellJob(NamedTuple):
    """One thing to do with a cell.

    "check" confirms that a finished cell was trained with this recipe and data. "survey" lists the
    step programs that the cell would compile. "train" trains or resumes it. "dev" and "test" score
    it on that split.
    """

    action: Literal["check", "survey", "train", "dev", "test"]
    cell: Cell
    judged_as: Recipe | None = None  # For scoring: the recipe whose source and subtask are used.
    row: int = 0  # For scoring: the index of the `Contest` that receives the scores.

    @property
    def needs_several_devices(self) -> bool:
        return self.action == "train" and self.cell.needs_several_devices


class JobResult(NamedTuple):
    value: Any = None  # A survey's program keys, or the scores on dev or test.
    error: HumorJaxError | None = None


class JobQueue:
    """The jobs that wait for a worker.

    `after` is called with each job's result, and returns further jobs, which go to the front.
    `cells` is how many cells will be trained in all, for the log.
    """

    def __init__(
        self,
        jobs: Sequence[CellJob],
        after: Callable[[CellJob, JobResult], list[CellJob]],
        out: epath.Path,
        cells: int,
    ) -> None:
        self.waiting, self._after, self._out = list(jobs), after, out
        self._cells, self._started = cells, 0
        self._surveyed: dict[str, frozenset[str]] = {}  # Programs, by `Cell.compiled_settings`.
        self._cached: set[str] = set()  # The programs and frozen features that are on disk.

    def take_next(self) -> CellJob:
        return self._take(0)

    def take_for_worker(self, last: CellJob | None, running: Collection[CellJob]) -> CellJob | None:
        """The next job for a worker with one device, or None if it must wait for the others.

        Workers share the caches of compiled programs and of frozen features. A job therefore waits
        while a `running` job is compiling a program or encoding features that it needs too.

        Among the jobs that can start, these are preferred, in order:

        1. Checks and scoring, before training.
        2. Cells with the same compiled settings as the worker's `last` job.
        3. Cells whose compiled settings no other worker is running.
        4. Cells that start from the same weights as the `last` job.

        If the chosen cell's programs are not known yet, a "survey" job is returned to list them,
        and the cell stays in the queue.
        """
        being_made = {entry for job in running for entry in self._still_making(job)}
        surveying = {job.cell.compiled_settings for job in running if job.action == "survey"}
        elsewhere = {job.cell.compiled_settings for job in running}
        ranks = [
            (
                job.action == "train",
                last is None or job.cell.compiled_settings != last.cell.compiled_settings,
                job.cell.compiled_settings in elsewhere,
                last is None or job.cell.starts_from != last.cell.starts_from,
                place,
            )
            for place, job in enumerate(self.waiting)
            if not job.needs_several_devices
            and job.cell.compiled_settings not in surveying
            and being_made.isdisjoint(self._needs(job))
        ]
        if not ranks:
            return None
        job = self.waiting[place := min(ranks)[-1]]
        if job.action == "train" and job.cell.compiled_settings not in self._surveyed:
            return CellJob("survey", job.cell)
        return self._take(place)

    def finish(self, job: CellJob, result: JobResult) -> None:
        if job.action == "survey":  # If it failed, training the cell will report why.
            self._surveyed[job.cell.compiled_settings] = result.value or frozenset()
            return
        if not result.error:
            self._cached |= self._needs(job)
        self.waiting[:0] = self._after(job, result)

    def _take(self, place: int) -> CellJob:
        job = self.waiting.pop(place)
        if job.action == "train":
            self._started += 1
            log.info("Cell %d of %d: %s", self._started, self._cells, job.cell.folder)
        return job

    def _needs(self, job: CellJob) -> frozenset[str]:
        """Keys for the programs and features that the job will compute unless they are cached."""
        cell = job.cell
        if job.action in ("check", "survey"):
            return frozenset()
        if job.action != "train":
            return frozenset([f"{job.action} {cell.compiled_settings}"])
        programs = self._surveyed.get(cell.compiled_settings, frozenset())
        return programs | {cell.frozen_features} if cell.frozen_features else programs

    def _still_making(self, job: CellJob) -> frozenset[str]:
        """Keys for the programs and features that a running job has not put in the caches yet."""
        missing = self._needs(job) - self._cached
        if missing and job.action == "train" and _has_taken_steps(self._out / job.cell.folder):
            self._cached |= missing
        return missing - self._cached


def _has_taken_steps(cell: epath.Path) -> bool:
    """Whether the cell, or any stage or member inside it, has logged metrics.

    By then it has compiled its step and cached its frozen features. Waiting for a later stage
    would leave other workers idle for most of the cell's time.
    """
    try:
        logs = [run.path / "metrics.jsonl" for run in RunFolder(cell).with_inner_runs()]
        return any(path.exists() and path.stat().length for path in logs)
    except OSError:  # The worker is replacing those files just now.
        return False
