"""Training a grid's cells, choosing on dev, and scoring test for the chosen alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from humor_jax.data.metrics import Metrics
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import read_json, write_json
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.sweeps.grid import Cell, Row
from humor_jax.training.recipe import source_of, train_recipe
from humor_jax.training.task import badness

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """One candidate of one row. The lists have an entry for each seed."""

    row: Row
    settings: dict[str, Any]
    status: str  # "selected", "finished", "failed" or "not run"
    summaries: list[dict[str, Any]] = field(default_factory=list)
    test: list[Metrics] = field(default_factory=list)


def claim_folder(out: Path) -> None:
    """Tables are rewritten on every call, so the folder must be a sweep's or have none."""
    marker = out / "sweep.json"
    if not marker.exists():
        if any(out.glob("results.*")):
            raise HumorJaxError(f"{out} holds results that no sweep wrote. Choose another --out.")
        write_json(marker, {"format": 1})


def train_cells(cells: Sequence[Cell], data: str | None, out: Path) -> dict[Path, str]:
    """Train what is not finished. Returns why each cell that failed did."""
    failures = {}
    for number, cell in enumerate(cells, 1):
        log.info("Cell %d of %d: %s", number, len(cells), cell.folder)
        try:
            train_recipe(cell.recipe, data, out / cell.folder)
        except Exception as error:  # Whatever went wrong, the other cells are still wanted.
            failures[cell.folder] = str(error) or type(error).__name__
            log.error("Failed: %s", error, exc_info=not isinstance(error, HumorJaxError))
    return failures


def conclude(
    rows: Sequence[Row], data: str | None, out: Path, failures: dict[Path, str]
) -> list[Outcome]:
    outcomes = []
    for row in rows:
        own = []
        for candidate in row.candidates:
            summaries = [RunFolder(out / cell.folder).summary for cell in candidate.cells]
            if any(cell.folder in failures for cell in candidate.cells):
                own.append(Outcome(row, candidate.settings, "failed"))
            elif None in summaries:
                own.append(Outcome(row, candidate.settings, "not run"))
            else:
                own.append(
                    Outcome(row, candidate.settings, "finished", [s or {} for s in summaries])
                )
        outcomes += own
        finished = [i for i, outcome in enumerate(own) if outcome.status == "finished"]
        if finished and all(outcome.status != "not run" for outcome in own):
            best = min(
                finished, key=lambda i: np.mean([badness(s["dev"]) for s in own[i].summaries])
            )
            own[best].status = "selected"
            try:
                own[best].test = [_test(cell, data, out) for cell in row.candidates[best].cells]
            except HumorJaxError as error:
                log.warning("%s was not scored on test: %s", row.name, error)
    return outcomes


def _test(cell: Cell, data: str | None, out: Path) -> Metrics:
    """The metrics on test, for the subtask that the cell was validated on. Scored only once."""
    tables = evaluation_rows(source_of(cell.recipe, data), "test")
    run = RunFolder(out / cell.folder)
    summary, path = run.summary or {}, run.path / "test.json"
    rows = tables[-1 if "accuracy" in summary["dev"] else 0]
    if not path.exists() or read_json(path)["fingerprint"] != rows.fingerprint():
        scorer = open_scorer(open_stored(run.path), summary.get("precision", "float32"))
        metrics = scorer.evaluate([rows], DiskStore())
        write_json(path, {"format": 1, "fingerprint": rows.fingerprint(), "metrics": metrics})
    return read_json(path)["metrics"]
