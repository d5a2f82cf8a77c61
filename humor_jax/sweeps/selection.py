"""Following a sweep's jobs as they end, and deciding what to train, score and delete next."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from etils import epath

from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import OtherDataError, RunFolder
from humor_jax.sweeps.contest import Contest, Outcome
from humor_jax.sweeps.disk import KeptWeights
from humor_jax.sweeps.grid import Cell, Grid, by_compiled_settings
from humor_jax.sweeps.jobs import CellJob, JobResult
from humor_jax.sweeps.sharing import selected_by_other_grids
from humor_jax.sweeps.sources import Sources

_DISCARDED = (
    "`sweep --keep selected` deleted them, because other settings did better on dev. To get them "
    "back, delete the cell's folder and run the sweep with --keep all."
)

log = logging.getLogger(__name__)


class Selection:
    """The state of a whole sweep, which has a `Contest` for each row of each grid.

    `cells` are the cells that this command asks for, after --only and --shard. The grids' other
    cells appear in the tables too if they have already finished. A shard ignores those other cells,
    and selects nothing.
    """

    def __init__(
        self,
        grids: Sequence[Grid],
        cells: Sequence[Cell],
        sources: Sources,
        out: epath.Path,
        keep: KeptWeights,
        is_shard: bool,
    ) -> None:
        self._out, self._keep, self._is_shard = out, keep, is_shard
        self.failures: dict[Path, str] = {}  # Why each cell failed, by its folder.
        # The names of the grids that have a stored result which this command could not reproduce.
        # Their stored tables are left as they are, and none of their weights are deleted.
        self.mismatched: set[str] = set()

        self._contests = [Contest(g, system, sources, out) for g in grids for system in g.systems]
        self._rows_of: dict[Path, set[int]] = {}  # The indices of the contests that a cell is in.
        for row, contest in enumerate(self._contests):
            for cell in contest.system.cells:
                self._rows_of.setdefault(cell.folder, set()).add(row)

        self._wanted = {cell.folder for cell in cells}
        everything = {cell.folder: cell for grid in grids for cell in grid.cells}
        counted = cells if is_shard else everything.values()
        self._finished = {c.folder: c for c in counted if RunFolder(out / c.folder).is_finished}
        self._unfinished = [cell for cell in cells if cell.folder not in self._finished]
        self._checked: list[tuple[Cell, HumorJaxError | None]] = []

        self._deletable = self._wanted - selected_by_other_grids(grids, out)
        names = {name for cell in everything.values() for name in cell.starts_from}
        self._starting_points = [Path(os.path.realpath(os.path.expanduser(name))) for name in names]

    def outcomes(self, grid: Grid) -> list[Outcome]:
        return [
            own for contest in self._contests if contest.grid is grid for own in contest.outcomes
        ]

    def first_jobs(self) -> list[CellJob]:
        """Return a check for each finished cell, or the training jobs if no cell has finished."""
        groups = by_compiled_settings(list(self._finished.values()))
        return [CellJob("check", cell) for group in groups for cell in group] or self._training()

    def after(self, job: CellJob, result: JobResult) -> list[CellJob]:
        """Record how a job ended, and return the jobs that this makes possible."""
        if isinstance(result.error, OtherDataError):
            raise HumorJaxError(
                f"{result.error} The sweep has stopped, and its tables are as they were."
            )
        if job.action == "check":
            return self._after_check(job.cell, result.error)
        if job.action == "train":
            return self._after_training(job.cell, result.error)

        folder, contest = job.cell.folder, self._contests[job.row]
        if job.action == "dev":
            if result.error:
                self._note_failure(folder, result.error, [job.row])
            else:
                contest.note_ready(folder, result.value)
            return self._select(job.row)
        if not result.error:
            contest.note_tested(folder, result.value)
            return []
        log.warning("%s was not scored on test: %s", folder, result.error)
        if (self._out / folder / "test.json").exists():
            self.mismatched.add(contest.grid.name)
        return []

    def _training(self) -> list[CellJob]:
        groups = by_compiled_settings(self._unfinished)
        return [CellJob("train", cell) for group in groups for cell in group]

    def _after_check(self, cell: Cell, error: HumorJaxError | None) -> list[CellJob]:
        """Record a check. After the last one, return the scoring and training jobs.

        Nothing is trained or deleted before then, because any check may find that the command has
        the wrong data or settings.
        """
        self._checked.append((cell, error))
        if error and cell.folder in self._wanted:
            self.mismatched |= {self._contests[row].grid.name for row in self._rows_of[cell.folder]}
        if len(self._checked) < len(self._finished):
            return []
        scoring = [job for checked in self._checked for job in self._after_training(*checked)]
        return scoring + self._training()

    def _after_training(self, cell: Cell, error: HumorJaxError | None) -> list[CellJob]:
        jobs, rows, run = [], sorted(self._rows_of[cell.folder]), RunFolder(self._out / cell.folder)
        if error:
            self._note_failure(cell.folder, error, rows)
            return [job for row in rows for job in self._select(row)]
        for row in rows:
            contest = self._contests[row]
            if contest.varies_dev and (run.has_weights or (run.path / "dev.json").exists()):
                jobs.append(CellJob("dev", cell, contest.system.judged_as, row))
            else:
                contest.note_ready(cell.folder)
                jobs += self._select(row)
        return jobs

    def _note_failure(self, folder: Path, error: HumorJaxError, rows: Sequence[int]) -> None:
        if folder not in self._wanted:
            log.warning("%s cannot be scored, so the table shows it as not run: %s", folder, error)
            return
        log.error("%s failed: %s", folder, error)
        self.failures[folder] = str(error)
        for row in rows:
            self._contests[row].note_failed(folder)

    def _select(self, row: int) -> list[CellJob]:
        """Rank a row's finished candidates. Once all have ended, return the winner's test jobs."""
        contest = self._contests[row]
        if contest.selected:
            return []
        best = contest.rank()
        if self._keep == "selected":
            for cell in contest.system.cells:
                self._discard_if_beaten(cell.folder)
        if best is None or self._is_shard:
            return []
        best.status = "selected"
        judged_as = contest.system.judged_as
        return [CellJob("test", cell, judged_as, row) for cell in best.candidate.cells]

    def _discard_if_beaten(self, folder: Path) -> None:
        """Delete a cell's weights if it has lost in all its rows, and no other cell reads them."""
        if folder not in self._deletable:
            return
        contests = [self._contests[row] for row in self._rows_of[folder]]
        if not all(contest.has_beaten(folder) for contest in contests):
            return
        if any(contest.grid.name in self.mismatched for contest in contests):
            return
        self._deletable.remove(folder)
        run = RunFolder(self._out / folder)
        if not any(path.is_relative_to(Path(run.path).resolve()) for path in self._starting_points):
            run.discard_weights(_DISCARDED)
