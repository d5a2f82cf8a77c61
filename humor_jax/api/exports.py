"""Exporting a model to a folder or to the Hugging Face hub, and finding rows to check it on."""

import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import HfApi

from humor_jax.api.recorded_data import source_for
from humor_jax.data.sources import Data, open_source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.export import folder as writing
from humor_jax.export import onnx
from humor_jax.export.folder import Check, Format
from humor_jax.files import PathLike, require_vacant
from humor_jax.inference.details import calibrated
from humor_jax.runs.held_out import seen_by, split_tables, unseen_split
from humor_jax.runs.readings import as_judged
from humor_jax.runs.stored import Stored, open_stored
from humor_jax.runtime import host

log = logging.getLogger(__name__)


def export(
    stored: Stored,
    folder: PathLike,
    format: Format | None = None,
    int8: bool = False,
    headlines: bool = False,
    calibrate: bool = False,
    data: "Data | None" = None,
) -> None:
    """`Model.export` describes the arguments."""
    require_vacant(folder)
    if data is not None and not (calibrate or format == "onnx"):
        raise HumorJaxError("--data is read only with --calibrate or --format onnx.")
    writing.require_exportable(stored, format, int8)
    if calibrate:
        stored = calibrated(stored, source_for(stored, data))
    check = (_int8_check if int8 else _float_check)(stored, data) if format == "onnx" else None
    writing.export(stored, folder, format, headlines, int8, check)


def export_from(model: PathLike, folder: PathLike, **options: Any) -> None:
    """Open a stored model and export it, without the cost of preparing it for scoring."""
    host.prepare()
    export(open_stored(model), folder, **options)


def push_to_hub(stored: Stored, repo_id: str, private: bool, **options: Any) -> str:
    """`Model.push_to_hub` describes the arguments."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, hub = Path(scratch, "export"), HfApi()
        export(stored, folder, **options)
        try:
            repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
            commit = hub.upload_folder(
                repo_id=repo_id, folder_path=folder, delete_patterns=_stale_file_patterns()
            )
            return commit.commit_url
        except Exception as error:  # The client raises its own errors and its HTTP library's.
            reason = " ".join(str(error).split())
            raise HumorJaxError(f"Could not upload to {repo_id}: {reason}") from error


def _stale_file_patterns() -> list[str]:
    """Match what an earlier export may have left in a repository, and none of its other files."""
    return [*writing.FILE_NAMES, *(f"members/*/{name}" for name in writing.FILE_NAMES)]


def _float_check(stored: Stored, data: "Data | None") -> Check:
    """Check a float32 graph on the dev rows or, if those are not at hand, on the packaged sample.

    Any rows will do, because the graph is compared with the model and not with gold grades.
    """
    names = onnx.features_of(stored)
    try:
        dev = split_tables(stored, source_for(stored, data), "dev")[0]
        features = dev.features(names)
    except HumorJaxError as error:
        if data is not None:
            raise
        log.info("%s The graph is checked on the sample's headlines instead.", error)
        dev = evaluation_rows(open_source(None, sample=True), "dev")[0]
        means = dict[str, float]()
        for model in stored.models:
            means.update(
                zip(model.config.features, model.params.get("features.mean", ()), strict=False)
            )
        features = np.tile(
            np.array([means.get(name, 0) for name in names], np.float32), (len(dev.edits), 1)
        )
    return partial(onnx.check_float, stored, dev.for_model(stored.data).edits, features)


def _int8_check(stored: Stored, data: "Data | None") -> Check:
    source = source_for(stored, data)
    if all(seen_by(stored).holds(rows).all() for rows in split_tables(stored, source, "dev")):
        raise HumorJaxError(
            f"--int8 is measured on dev rows, and the model trained on all those of {source.name}. "
            "Pass --data, with a dev file of other graded rows."
        )
    dev = unseen_split(stored, source, "dev").tables[0]
    return partial(onnx.check_int8, stored, as_judged(stored, dev))
