"""`Model.evaluate`: finding the graded rows to measure a model on, and measuring it."""

import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from humor_jax.api.recorded_data import source_for
from humor_jax.config.schema import DataConfig
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, read_rows, rows_from_frame
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.inference.scorer import Scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import unseen_rows, unseen_split
from humor_jax.runs.readings import as_judged, reading_for
from humor_jax.runs.stored import Stored

if TYPE_CHECKING:
    import pandas as pd

    from humor_jax.data.sources import Data

log = logging.getLogger(__name__)


def evaluate(
    stored: Stored,
    scorer: Scorer,
    frame: "pd.DataFrame | PathLike | Rows | None",
    data: "Data | None",
    split: str,
    overrides: Mapping[str, Any] | None,
) -> Metrics:
    """`Model.evaluate` describes the arguments."""
    if split not in ("dev", "test", "train"):
        raise HumorJaxError(f"split is {split!r}, not dev, test or train.")
    if frame is not None and data is not None:
        raise HumorJaxError("Name either a file or --data, not both.")
    left_out = 0
    if frame is not None:
        tables = [_graded_rows(frame, reading_for(stored, overrides))]
        if split != "train":
            tables, left_out, _ = unseen_rows(stored, tables)
    else:
        source = source_for(stored, data, overrides)
        if split == "train":
            tables = evaluation_rows(source, split)
        else:
            tables, left_out, _ = unseen_split(stored, source, split)
        log.info("Evaluating on %s", " and ".join(rows.name for rows in tables))
    tables = [as_judged(stored, rows) for rows in tables]
    # Leave out rows with too many tokens. `unseen_rows` has done so already, except for
    # --split train and for ONNX exports.
    tables = [rows.without_too_long(rows.holds(scorer.too_long(rows.edits))) for rows in tables]
    if any(rows.other_scale for rows in tables):
        log.info("These grades are on another scale than the model's, so there is no RMSE.")

    counts = {"left_out": left_out} | {
        reason: sum(len(rows.left_out.get(reason, ())) for rows in tables)
        for reason in ("ungraded", "empty_text", "too_long")
    }
    notes: Metrics = {"training_figure": True} if split == "train" else {}
    notes |= {name: count for name, count in counts.items() if count}
    return scorer.evaluate(tables, DiskStore() if frame is None else None) | notes


def _graded_rows(frame: "pd.DataFrame | PathLike | Rows", data: DataConfig) -> Rows:
    if isinstance(frame, Rows):
        return frame
    if isinstance(frame, str | os.PathLike):
        return read_rows(frame, True, data)
    return rows_from_frame(frame, "The frame", True, data)
