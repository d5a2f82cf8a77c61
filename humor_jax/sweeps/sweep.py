"""Training a grid's cells, choosing on dev, and scoring test for the chosen alone."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from humor_jax.data.metrics import Metrics, selection_error
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json, write_json
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.grid import Cell, System
from humor_jax.sweeps.placement import worker_environments
from humor_jax.sweeps.pool import train_side_by_side
from humor_jax.sweeps.worker import train_cell

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """One candidate of one row. The lists have an entry for each seed."""

    row: System
    settings: dict[str, Any]
    status: str  # "selected", "finished", "failed" or "not run"
    summaries: list[dict[str, Any]] = field(default_factory=list)
    test: list[Metrics] = field(default_factory=list)


def claim_folder(out: PathLike) -> None:
    """Tables are rewritten on every call, so the folder must be a sweep's or have none."""
    marker = locate(out) / "sweep.json"
    if not marker.exists():
        if any(marker.parent.glob("results.*")):
            raise HumorJaxError(f"{out} holds results that no sweep wrote. Choose another --out.")
        write_json(marker, {"format": 1})


def train_cells(
    cells: Sequence[Cell], data: str | None, out: PathLike, workers: int | None = 1
) -> dict[Path, str]:
    """Train what is not finished. Returns why each cell that failed did.

    `workers` cells are trained at once, or with None as many as there are devices.
    """
    host.prepare()
    folder, failures = locate(out), {}
    apart = [
        cell
        for cell in cells
        if not (cell.needs_several_devices or (folder / cell.folder / "summary.json").exists())
    ]
    if workers != 1 and apart and len(environments := worker_environments(workers)) > 1:
        failures = train_side_by_side(apart, data, folder, environments)
        tried = {cell.folder for cell in apart}
        cells = [cell for cell in cells if cell.folder not in tried]
    # Only now does this process take the devices. A finished cell is checked against its recipe.
    for number, cell in enumerate(cells, 1):
        log.info("Cell %d of %d: %s", number, len(cells), cell.folder)
        if failure := train_cell(cell, data, folder):
            failures[cell.folder] = failure
    return failures


def conclude(
    rows: Sequence[System], data: str | None, out: PathLike, failures: dict[Path, str]
) -> list[Outcome]:
    outcomes, out = [], locate(out)
    for row in rows:
        own = []
        for candidate in row.candidates:
            if any(cell.folder in failures for cell in candidate.cells):
                own.append(Outcome(row, candidate.settings, "failed"))
                continue
            summaries = [RunFolder(out / cell.folder).summary for cell in candidate.cells]
            if None in summaries:
                own.append(Outcome(row, candidate.settings, "not run"))
            else:
                own.append(
                    Outcome(row, candidate.settings, "finished", [s or {} for s in summaries])
                )
        outcomes += own
        finished = [i for i, outcome in enumerate(own) if outcome.status == "finished"]
        if finished and all(outcome.status != "not run" for outcome in own):
            best = min(
                finished,
                key=lambda i: np.mean([selection_error(s["dev"]) for s in own[i].summaries]),
            )
            own[best].status = "selected"
            try:
                own[best].test = [_test(cell, data, out) for cell in row.candidates[best].cells]
            except HumorJaxError as error:
                log.warning("%s was not scored on test: %s", row.name, error)
    return outcomes


def _test(cell: Cell, data: str | None, out: epath.Path) -> Metrics:
    """The metrics on test, for the subtask that the cell was validated on. Scored only once."""
    tables = evaluation_rows(source_of(cell.recipe, data), "test")
    run = RunFolder(out / cell.folder)
    summary, path = run.summary or {}, run.path / "test.json"
    rows = tables[-1 if "accuracy" in summary["dev"] else 0]
    facts = {"fingerprint": rows.fingerprint(), "precision": "float32"}  # As `evaluate` scores.
    with suppress(HumorJaxError, TypeError, KeyError):  # Not scored yet, or damaged.
        # A file that names no precision was scored in the one that the cell was trained in.
        stored = {"precision": summary.get("precision", "float32")} | read_json(path)
        if facts.items() <= stored.items():
            return stored["metrics"]
    metrics = open_scorer(open_stored(run.path), "float32").evaluate([rows], DiskStore())
    write_json(path, {"format": 1, **facts, "metrics": metrics})
    return metrics
