"""The files of an ONNX export, and the check that they grade as the model does."""

import logging
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.data.headlines import Edit
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import write_json
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel

SCRIPT_FILE, _WEIGHTS_FILE = "score.py", "model.onnx.data"
# Both are for grades from 0 to 3, and grow with a wider scale.
TOLERANCE = 1e-4  # Of a float32 graph's grades.
INT8_ALLOWANCE = 0.003  # How much quantising may add to the RMSE.
_RANKING_ALLOWANCE = 0.01  # And take from a ranking's accuracy or correlation.
_CHECKED_EDITS = 128

log = logging.getLogger(__name__)


def require_convertible(stored: Stored, int8: bool) -> None:
    missing = [name for name in ("onnx", "onnxruntime", "torch") if not find_spec(name)]
    if missing:
        raise HumorJaxError(f"--format onnx needs {missing[0]}: pip install 'humor-jax[onnx]'")
    from humor_jax.export.in_torch import graph

    for model in stored.models:
        if not model.is_onnx:
            graph.require_convertible(model)
        elif int8:
            raise HumorJaxError(
                f"{model.folder} is already an ONNX export. For --int8, name the run that it was "
                "made from, or a safetensors export."
            )


def write_files(stored: Stored, folder: Path, int8: bool) -> None:
    """All that score.py needs, but for an ensemble's members."""
    from humor_jax.inference import standalone
    from humor_jax.inference.standalone import GRAPH_FILE, SETTINGS_FILE, TOKENIZER_FILE

    shutil.copyfile(standalone.__file__, folder / SCRIPT_FILE)
    if isinstance(stored, StoredModel) and stored.is_onnx:
        for name in SETTINGS_FILE, TOKENIZER_FILE, GRAPH_FILE, _WEIGHTS_FILE:
            shutil.copyfile(Path(stored.folder, name), folder / name)
        return
    write_json(folder / SETTINGS_FILE, settings(stored))
    if isinstance(stored, StoredModel):
        from humor_jax.export.in_torch.graph import write_graph

        tokenizer = stored.pretrained.tokenizer
        assert isinstance(tokenizer, SubwordTokenizer)
        (folder / TOKENIZER_FILE).write_bytes(tokenizer.definition.encode())
        log.info("Converting %s to ONNX.", stored.folder)
        write_graph(stored, folder / GRAPH_FILE, _WEIGHTS_FILE, int8)


def features_of(stored: Stored) -> list[str]:
    """The columns that it needs beside each edit, in the order in which it takes them."""
    return list(dict.fromkeys(name for model in stored.models for name in model.config.features))


def settings(stored: Stored) -> dict[str, Any]:
    """What score.py has to know beside the graph and the tokenizer."""
    data = stored.data
    common: dict[str, Any] = {
        "scale": data.bounds,
        "features": features_of(stored),
        "whole_texts": data.whole_texts,
        "columns": data.columns.model_dump(exclude_none=True),
    }
    if isinstance(stored, StoredEnsemble):
        return common | {"bias": stored.bias, "weights": stored.weights}
    views, tokenizer = stored.config.views, stored.pretrained.tokenizer
    facts = ["opening", "between", "closing", "unknown", "max_length", "has_types"]
    facts += ["mask"] if "context" in views.names else []
    return {
        **common,
        **{"views": views.names, "marked": views.marked, "joint": views.joint},
        "template": views.template,
        **{name: getattr(tokenizer, name) for name in facts},
    }


def check_float(
    stored: Stored, edits: Sequence[Edit], features: NDArray, folder: Path
) -> dict[str, Any]:
    """On an even sample of `edits`, from the shortest to the longest."""
    by_length = np.argsort([len(edit.edited) for edit in edits], kind="stable")
    chosen = by_length[np.unique(np.linspace(0, len(edits) - 1, _CHECKED_EDITS).astype(int))]
    ours, exported = _both_grades(stored, folder, [edits[i] for i in chosen], features[chosen])
    change = float(np.abs(exported - ours).max())
    if change > (allowed := TOLERANCE * max(1, np.abs(ours).max() / 3)):
        raise HumorJaxError(
            f"The ONNX graph's grades differ from the model's by up to {change:.2g}, and "
            f"{allowed:.2g} is allowed, so nothing was written. Use --format safetensors."
        )
    log.info("On %d edits, the graph's grades are within %.1g of the model's.", len(ours), change)
    return {}


def check_int8(stored: Stored, dev: Rows, folder: Path) -> dict[str, Any]:
    """What quantising did to the grades of `dev`, as the summary records it."""
    log.info("Measuring the int8 model on %s.", dev.name)
    features = dev.features(features_of(stored))
    before, after = _both_grades(stored, folder, dev.edits, features)
    name, sign, allowed = "rmse", 1, INT8_ALLOWANCE * max(1, np.ptp(dev.grades) / 3)
    if dev.target == "preference":
        name, sign, allowed = dev.metric, -1, _RANKING_ALLOWANCE
    old, new = (dev.evaluate(grades)[name] or 0.0 for grades in (before, after))
    figures = {
        "edits": len(dev.edits),
        f"{name}_before": old,
        name: new,
        "largest_change": float(np.abs(after - before).max()),
    }
    outcome = f"{name.replace('rmse', 'RMSE')} is {new:.4f} in int8 and {old:.4f} in float32"
    if sign * (new - old) > allowed:
        raise HumorJaxError(
            f"On {len(dev.edits):,} dev edits the {outcome}. That is more than {allowed:.2g} "
            "worse, so nothing was written. Export it without --int8."
        )
    log.info("The %s. No grade moved by more than %.3f.", outcome, figures["largest_change"])
    return {"int8": figures}


def _both_grades(
    stored: Stored, folder: Path, edits: Sequence[Edit], features: NDArray
) -> tuple[NDArray, NDArray]:
    """The model's grades in float32, and those that the folder's score.py gives."""
    from humor_jax.inference import standalone

    ours = open_scorer(stored).grades(edits, DiskStore(), features)
    try:
        return ours, standalone.Model(folder).grades(edits, features)
    except Exception as error:  # ONNX Runtime raises plain Exceptions.
        raise HumorJaxError(f"The ONNX graph failed, so nothing was written: {error}") from error
