"""Following a sweep's jobs as they end: choosing on dev, and what to score and discard."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from etils import epath

from humor_jax.config.schema import EnsembleConfig
from humor_jax.data.metrics import Metrics, selection_error
from humor_jax.errors import HumorJaxError
from humor_jax.files import read_json
from humor_jax.runs.folder import RunFolder
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.disk import Keep
from humor_jax.sweeps.grid import Candidate, Cell, System, by_program
from humor_jax.sweeps.jobs import CellJob
from humor_jax.sweeps.scores import on_common_dev, rows_for, subtask_of

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

_PAIR_METRICS = ("accuracy", "reward")
_DISCARDED = (
    "`sweep --keep selected` deleted them, because other settings did better on dev. To get them "
    "back, delete the cell's folder and run the sweep with --keep all."
)

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """One candidate of one system. The lists have an entry for each seed."""

    system: System
    candidate: Candidate
    status: Literal["selected", "finished", "failed", "not run"] = "not run"
    summaries: list[dict[str, Any]] = field(default_factory=list)
    dev: list[Metrics] = field(default_factory=list)
    test: list[Metrics] = field(default_factory=list)
    test_left_out: int = 0  # Test rows that are training rows too.


class Selection:
    """`cells` are those to train. With `whole`, the systems' other cells count if finished."""

    def __init__(
        self,
        systems: Sequence[System],
        cells: Sequence[Cell],
        data: "Data | None",
        out: epath.Path,
        keep: Keep,
        whole: bool,
    ) -> None:
        self._data, self._out, self._keep, self._whole = data, out, keep, whole
        self.failures: dict[Path, str] = {}  # By the cell's folder.
        self.outcomes = [Outcome(own, each) for own in systems for each in own.candidates]
        self._outcome_of = {cell.folder: o for o in self.outcomes for cell in o.candidate.cells}
        self._rivals: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            self._rivals.setdefault(outcome.system.name, []).append(outcome)
        self._cells, self._wanted = cells, {cell.folder for cell in cells}
        self._ready: set[Path] = set()  # Finished as the grid describes, and comparable on dev.
        self._tested: set[Path] = set()
        self._discarded: set[Path] = set()
        # Other cells start from the weights in these folders, which therefore stay.
        names = {name for own in systems for cell in own.cells for name in cell.starts_from}
        self._starting_points = [Path(os.path.realpath(os.path.expanduser(name))) for name in names]

    def first_jobs(self) -> list[CellJob]:
        """A finished cell has a job too, which checks it against its recipe and data."""
        others = [
            cell
            for outcome in (self.outcomes if self._whole else [])
            for cell in outcome.candidate.cells
            if cell.folder not in self._wanted and RunFolder(self._out / cell.folder).is_finished
        ]
        groups = by_program([*self._cells, *others])
        return [CellJob("train", cell, cell.recipe) for group in groups for cell in group]

    def after(self, job: CellJob, failure: str | None) -> list[CellJob]:
        """Note a job's end, and return those that it makes possible."""
        folder, outcome = job.cell.folder, self._outcome_of[job.cell.folder]
        if job.action == "test":
            self._note_test(outcome, folder, failure)
            return []
        if failure and folder not in self._wanted:
            log.warning("%s counts as not run: %s", folder, failure)
            return []
        if failure:
            log.error("%s failed: %s", folder, failure)
            self.failures[folder], outcome.status = failure, "failed"
        elif job.action == "train" and outcome.system.varies_dev:
            return [CellJob("dev", job.cell, outcome.system.judged_as)]
        else:
            self._ready.add(folder)
            if not all(cell.folder in self._ready for cell in outcome.candidate.cells):
                return []
            self._note_finished(outcome)
        return self._choose(outcome.system)

    def _note_finished(self, outcome: Outcome) -> None:
        cells = outcome.candidate.cells
        outcome.status = "finished"
        outcome.summaries = [RunFolder(self._out / cell.folder).summary or {} for cell in cells]
        outcome.dev = [summary["dev"] for summary in outcome.summaries]
        recipe = outcome.system.judged_as
        if isinstance(recipe, EnsembleConfig) and {"spearman", "reward"} <= outcome.dev[0].keys():
            on_pairs = subtask_of(recipe) == 2  # Its summary has both subtasks' metrics.
            outcome.dev = [
                {name: value for name, value in dev.items() if (name in _PAIR_METRICS) == on_pairs}
                for dev in outcome.dev
            ]

    def _note_test(self, outcome: Outcome, folder: Path, failure: str | None) -> None:
        cells = outcome.candidate.cells
        if failure:
            log.warning("%s was not scored on test: %s", folder, failure)
            return
        self._tested.add(folder)
        if all(cell.folder in self._tested for cell in cells):
            scores = [read_json(self._out / cell.folder / "test.json") for cell in cells]
            outcome.test = [own["metrics"] for own in scores]
            outcome.test_left_out = max(own["left_out"] for own in scores)

    def _choose(self, system: System) -> list[CellJob]:
        rivals = self._rivals[system.name]
        finished = [outcome for outcome in rivals if outcome.status == "finished"]
        is_decided = all(outcome.status in ("finished", "failed") for outcome in rivals)
        if not finished or any(outcome.status == "selected" for outcome in rivals):
            return []
        if not is_decided and (system.varies_dev or self._keep == "all"):
            return []
        if system.varies_dev and not self._use_common_dev(system, finished):
            return []
        best = min(finished, key=lambda own: np.mean([selection_error(dev) for dev in own.dev]))
        # A failed candidate may finish later, and change which dev rows all have in common.
        if self._keep == "selected" and (not system.varies_dev or len(finished) == len(rivals)):
            for loser in finished:
                for cell in loser.candidate.cells if loser is not best else ():
                    self._discard(cell)
        if not (is_decided and self._whole):
            return []
        best.status = "selected"
        return [CellJob("test", cell, system.judged_as) for cell in best.candidate.cells]

    def _use_common_dev(self, system: System, finished: Sequence[Outcome]) -> bool:
        runs = [self._out / cell.folder for own in finished for cell in own.candidate.cells]
        try:
            rows = rows_for(system.judged_as, source_of(system.judged_as, self._data), "dev")
            metrics = iter(on_common_dev(runs, rows))
        except HumorJaxError as error:
            log.warning("Dev cannot select for %s: %s", system.name, error)
            return False
        for outcome in finished:
            outcome.dev = [next(metrics) for _ in outcome.candidate.cells]
        return True

    def _discard(self, cell: Cell) -> None:
        if cell.folder in self._discarded or cell.folder not in self._wanted:
            return
        self._discarded.add(cell.folder)
        run = RunFolder(self._out / cell.folder)
        if not any(path.is_relative_to(Path(run.path).resolve()) for path in self._starting_points):
            run.discard_weights(_DISCARDED)
