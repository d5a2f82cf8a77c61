"""A sweep's work as jobs, and the order in which workers take them."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from etils import epath

from humor_jax.config.schema import Recipe
from humor_jax.sweeps.grid import Cell

log = logging.getLogger(__name__)


class CellJob(NamedTuple):
    action: Literal["train", "dev", "test"]  # Train the cell, or score it on that split.
    cell: Cell
    recipe: Recipe  # To train; or whose data and subtask the cell is scored on.

    @property
    def needs_several_devices(self) -> bool:
        return self.action == "train" and self.cell.needs_several_devices


class JobQueue:
    """`after` hears of each job's end and why it failed, if it did. It returns further jobs."""

    def __init__(
        self,
        jobs: Sequence[CellJob],
        after: Callable[[CellJob, str | None], list[CellJob]],
        out: epath.Path,
    ) -> None:
        self.waiting, self._after, self._out = list(jobs), after, out
        self._cells, self._started = len(jobs), 0
        self._encoded: set[str | None] = {None}  # The frozen features that are in the cache.

    def take_next(self) -> CellJob:
        return self._take(0)

    def take_for_worker(self, last: CellJob | None, running: Collection[CellJob]) -> CellJob | None:
        """A job for one device, if any can start while the other workers' are `running`.

        Scoring goes first. Then comes a cell that shares the programs of the worker's `last` job,
        and then one whose programs no other worker has compiled.
        """
        encoding = {job.cell.frozen_features for job in running if self._is_encoding(job.cell)}
        own, others = last and last.cell.program, {job.cell.program for job in running}
        ranks = [
            (job.action == "train", job.cell.program != own, job.cell.program in others, place)
            for place, job in enumerate(self.waiting)
            if not job.needs_several_devices and job.cell.frozen_features not in encoding
        ]
        return self._take(min(ranks)[-1]) if ranks else None

    def finish(self, job: CellJob, failure: str | None) -> None:
        if not failure:
            self._encoded.add(job.cell.frozen_features)
        self.waiting[:0] = self._after(job, failure)

    def _take(self, place: int) -> CellJob:
        job = self.waiting.pop(place)
        if job.action == "train":
            self._started += 1
            log.info("Cell %d of %d: %s", self._started, self._cells, job.cell.folder)
        return job

    def _is_encoding(self, cell: Cell) -> bool:
        """A cell has cached its frozen features by the time that it writes metrics."""
        if (self._out / cell.folder / "metrics.jsonl").exists():
            self._encoded.add(cell.frozen_features)
        return cell.frozen_features not in self._encoded
