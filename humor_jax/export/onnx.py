"""Writing the files of an ONNX export, and checking that they grade as the model does."""

import logging
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.config.schema import READING_KEYS
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.export.script import script_source
from humor_jax.files import locate, read_json, write_json
from humor_jax.inference.scorer import Scorer
from humor_jax.inference.scorers import open_scorer
from humor_jax.preprocessing import Edit
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel

SCRIPT_FILE, WEIGHTS_FILE = "score.py", "model.onnx.data"
# These two limits are for grades from 0 to 3. On a wider scale they grow in proportion.
TOLERANCE = 1e-4  # How far a float32 graph's grade may be from the model's.
INT8_ALLOWANCE = 0.003  # How much quantising may add to the RMSE.
_RANKING_ALLOWANCE = 0.01  # How much quantising may lower an accuracy or a correlation.
_CHECKED_EDITS = 128

log = logging.getLogger(__name__)


def require_convertible(stored: Stored, int8: bool) -> None:
    """Raise before anything is written if a package is missing or a model cannot be converted."""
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
    """Write score.py and the files that it reads. The caller writes an ensemble's members."""
    from humor_jax.inference.standalone.model import GRAPH_FILE, SETTINGS_FILE, TOKENIZER_FILE

    (folder / SCRIPT_FILE).write_bytes(script_source().encode())
    if isinstance(stored, StoredModel) and stored.is_onnx:
        for name in TOKENIZER_FILE, GRAPH_FILE, WEIGHTS_FILE:
            shutil.copyfile(Path(stored.folder, name), folder / name)
        # An older export lacks some of the settings that the current script needs to read a file.
        saved = read_json(locate(stored.folder) / SETTINGS_FILE)
        write_json(folder / SETTINGS_FILE, saved | _row_settings(stored))
        return
    write_json(folder / SETTINGS_FILE, settings(stored))
    if isinstance(stored, StoredModel):
        from humor_jax.export.in_torch.graph import write_graph

        tokenizer = stored.pretrained.tokenizer
        assert isinstance(tokenizer, SubwordTokenizer)
        (folder / TOKENIZER_FILE).write_bytes(tokenizer.definition.encode())
        log.info("Converting %s to ONNX.", stored.folder)
        write_graph(stored, folder / GRAPH_FILE, WEIGHTS_FILE, int8)


def features_of(stored: Stored) -> list[str]:
    """The numeric columns that the model reads beside each edit, in the order of its input."""
    return list(dict.fromkeys(name for model in stored.models for name in model.config.features))


def settings(stored: Stored) -> dict[str, Any]:
    """The content of scoring.json: what score.py must know beside the graph and the tokenizer."""
    if isinstance(stored, StoredEnsemble):
        return _row_settings(stored) | {"bias": stored.bias, "weights": stored.weights}
    views, tokenizer = stored.config.views, stored.pretrained.tokenizer
    facts = ["opening", "between", "closing", "unknown", "max_length", "has_types"]
    facts += ["mask"] if "context" in views.names else []
    return {
        **_row_settings(stored),
        **{"views": views.names, "marked": views.marked, "joint": views.joint},
        "template": views.template,
        **{name: getattr(tokenizer, name) for name in facts},
    }


def _row_settings(stored: Stored) -> dict[str, Any]:
    """How the model reads the rows of a file, and what it predicts for them."""
    data = stored.data
    return {
        **data.model_dump(mode="json", include=set(READING_KEYS)),
        "columns": data.columns.model_dump(exclude_none=True),
        "features": features_of(stored),
        "scale": data.bounds,
    }


def check_float(
    stored: Stored, edits: Sequence[Edit], features: NDArray, folder: Path
) -> dict[str, Any]:
    """Refuse a float32 graph whose grades differ from the model's.

    The two are compared on a sample of `edits` that runs from the shortest to the longest. The
    result is empty, because this check has no entries for the export's summary.
    """
    scorer = open_scorer(stored)
    too_long = scorer.too_long(edits)  # Training left such rows out of dev too.
    usable = np.flatnonzero([edit not in too_long for edit in edits])
    if not len(usable):
        raise HumorJaxError("Every dev row is too long for the encoder. Pass other rows as --data.")
    by_length = usable[np.argsort([len(edits[i].edited) for i in usable.tolist()], kind="stable")]
    chosen = by_length[np.unique(np.linspace(0, len(usable) - 1, _CHECKED_EDITS).astype(int))]
    ours, exported = _both_grades(
        scorer, folder, [edits[i] for i in chosen.tolist()], features[chosen]
    )
    change = float(np.abs(exported - ours).max())
    if change > (allowed := TOLERANCE * max(1, np.abs(ours).max() / 3)):
        raise HumorJaxError(
            f"The ONNX graph's grades differ from the model's by up to {change:.2g}, and "
            f"{allowed:.2g} is allowed, so nothing was written. Use --format safetensors."
        )
    log.info("On %d rows, the graph's grades are within %.1g of the model's.", len(ours), change)
    return {}


def check_int8(stored: Stored, dev: Rows, folder: Path) -> dict[str, Any]:
    """Refuse an int8 graph that does much worse on `dev`, or return the figures for the summary."""
    log.info("Measuring the int8 model on %s.", dev.name)
    features = dev.features(features_of(stored))
    before, after = _both_grades(open_scorer(stored), folder, dev.edits, features)
    name, sign, allowed = "rmse", 1, INT8_ALLOWANCE * max(1, np.ptp(dev.grades) / 3)
    if dev.target == "preference" or dev.other_scale:  # Then only the order of grades matters.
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
            f"On {len(dev.edits):,} dev rows the {outcome}. That is more than {allowed:.2g} "
            "worse, so nothing was written. Export it without --int8."
        )
    log.info("The %s. No grade moved by more than %.3f.", outcome, figures["largest_change"])
    return {"int8": figures}


def _both_grades(
    scorer: Scorer, folder: Path, edits: Sequence[Edit], features: NDArray
) -> tuple[NDArray, NDArray]:
    """The model's own grades in float32, and those of the graph that was written to `folder`."""
    from humor_jax.inference.standalone.model import Model

    ours = scorer.grades(edits, DiskStore(), features)
    try:
        return ours, Model(folder, verify=False).grades(edits, features)  # It has no manifest yet.
    except Exception as error:  # ONNX Runtime raises plain Exceptions.
        raise HumorJaxError(f"The ONNX graph failed, so nothing was written: {error}") from error
