"""Selecting among the candidates of one row, as their cells finish."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from etils import epath

from humor_jax.config.schema import EnsembleConfig, models_of
from humor_jax.data.metrics import Metrics, selection_error
from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import RunFolder
from humor_jax.sweeps.common_dev import on_common_dev, varies_dev
from humor_jax.sweeps.grid import Candidate, Grid, System
from humor_jax.sweeps.scores import Scores, rows_for, subtask_of
from humor_jax.sweeps.sources import Sources

_PAIR_METRICS = ("accuracy", "reward")

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Outcome:
    """What became of one candidate, which is one line of a table. Lists have an entry per seed."""

    system: System
    candidate: Candidate
    status: Literal["selected", "finished", "failed", "not run"] = "not run"
    target: str = ""  # The column that its runs predict, or "" if their config names none.
    summaries: list[dict[str, Any]] = field(default_factory=list)
    dev: list[Metrics] = field(default_factory=list)
    test: list[Metrics] = field(default_factory=list)
    test_left_out: int = 0  # How many test rows are also training rows.
    test_too_long: int = 0  # How many test rows are too long for the encoder.
    lacks_weights: bool = False  # Whether an earlier sweep deleted the weights of any seed.
    is_beaten: bool = False  # Whether a better candidate has the weights of all its seeds.

    @cached_property
    def folders(self) -> list[Path]:
        return [cell.folder for cell in self.candidate.cells]


class Contest:
    """The state of one row of a grid. It records how each cell ends, and ranks the candidates."""

    def __init__(self, grid: Grid, system: System, sources: Sources, out: epath.Path) -> None:
        self.grid, self.system, self._sources, self._out = grid, system, sources, out
        self.outcomes = [Outcome(system, candidate) for candidate in system.candidates]
        self._outcomes_of: dict[Path, list[Outcome]] = {}  # The candidates that a cell is in.
        for outcome in self.outcomes:
            for folder in outcome.folders:
                self._outcomes_of.setdefault(folder, []).append(outcome)
        self._ready: dict[Path, Scores | None] = {}  # Finished cells. See `note_ready`.
        self._tested: dict[Path, Scores] = {}

    @cached_property
    def varies_dev(self) -> bool:
        """Whether the candidates may validate on different dev rows.

        If so, every cell is scored on dev again, and only the rows in common are compared.
        """
        return varies_dev(self.system, self._sources, self._out)

    @property
    def selected(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.status == "selected"), None)

    def note_failed(self, folder: Path) -> None:
        for outcome in self._outcomes_of[folder]:
            outcome.status = "failed"

    def note_ready(self, folder: Path, dev: Scores | None = None) -> None:
        """Record that a cell can be ranked. `dev` has its scores if it was scored on dev again."""
        self._ready[folder] = dev
        for outcome in self._outcomes_of[folder]:
            if outcome.status == "not run" and all(own in self._ready for own in outcome.folders):
                self._finish(outcome)

    def note_tested(self, folder: Path, test: Scores) -> None:
        self._tested[folder] = test
        if (outcome := self.selected) and all(own in self._tested for own in outcome.folders):
            scores = [self._tested[own] for own in outcome.folders]
            outcome.test = [own["metrics"] for own in scores]
            outcome.test_left_out = max(own["left_out"] for own in scores)
            outcome.test_too_long = max(own.get("too_long", 0) for own in scores)

    def rank(self) -> Outcome | None:
        """Mark the candidates that are beaten. Return the best one once every candidate has ended.

        A candidate is beaten only by one that has all its weights, so that deleting the weights of
        beaten candidates always leaves one candidate with weights for every seed.
        """
        finished = [outcome for outcome in self.outcomes if outcome.status == "finished"]
        all_ended = all(outcome.status in ("finished", "failed") for outcome in self.outcomes)
        ranked = finished
        if self.varies_dev:
            ranked = self._on_common_dev(finished) if all_ended else []
        ranked = sorted(ranked, key=lambda own: np.mean([selection_error(dev) for dev in own.dev]))

        # A failed candidate may finish later, and change which dev rows are common to all.
        if not self.varies_dev or len(finished) == len(self.outcomes):
            complete = [place for place, own in enumerate(ranked) if not own.lacks_weights]
            for outcome in ranked[complete[0] + 1 :] if complete else []:
                outcome.is_beaten = True
        return ranked[0] if ranked and all_ended else None

    def has_beaten(self, folder: Path) -> bool:
        """Whether every candidate of this row that uses the cell has lost to a better one."""
        return all(outcome.is_beaten for outcome in self._outcomes_of[folder])

    def _finish(self, outcome: Outcome) -> None:
        runs = [RunFolder(self._out / folder) for folder in outcome.folders]
        outcome.status = "finished"
        outcome.target = models_of(runs[0].config)[0].data.columns.grade or ""
        outcome.lacks_weights = not all(run.has_weights for run in runs)
        outcome.summaries = [run.summary or {} for run in runs]
        outcome.dev = [summary["dev"] for summary in outcome.summaries]
        recipe = self.system.judged_as
        if isinstance(recipe, EnsembleConfig) and {"spearman", "reward"} <= outcome.dev[0].keys():
            # An ensemble's summary has the metrics of both subtasks, and only one is judged.
            on_pairs = subtask_of(recipe) == 2
            outcome.dev = [
                {name: value for name, value in dev.items() if (name in _PAIR_METRICS) == on_pairs}
                for dev in outcome.dev
            ]

    def _on_common_dev(self, finished: list[Outcome]) -> list[Outcome]:
        """Recompute the candidates' dev metrics on the dev rows that they have in common.

        Return the candidates that can be compared in this way. A candidate cannot be if its weights
        were deleted before it was scored on dev.
        """
        scores = {folder: own for folder, own in self._ready.items() if own is not None}
        comparable = [own for own in finished if all(f in scores for f in own.folders)]
        if not comparable:
            return []
        try:
            scored = [
                (rows_for(self._out / f, self.system.judged_as, self._sources, "dev"), scores[f])
                for outcome in comparable
                for f in outcome.folders
            ]
            metrics = iter(on_common_dev(scored))
        except HumorJaxError as error:
            log.warning("No candidate of %s was selected: %s", self.system.name, error)
            return []
        for outcome in finished:
            is_comparable = outcome in comparable
            outcome.dev = [next(metrics) for _ in outcome.folders] if is_comparable else []
        return comparable
