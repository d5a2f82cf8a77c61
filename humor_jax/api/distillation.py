"""Distilling a model into a small one, and comparing the two afterwards."""

import time
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from humor_jax.api.arguments import require_path
from humor_jax.api.recorded_data import source_for
from humor_jax.config.recipes import RecipeLike, flat_overrides, load_recipe
from humor_jax.config.schema import Config
from humor_jax.data.metrics import Metrics, selection_metric
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import unseen_split
from humor_jax.runs.stored import Stored, open_stored
from humor_jax.runtime import host
from humor_jax.stages.recipe import train_recipe

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

_TIMED_ROWS = 256


class Measured(NamedTuple):
    """One side of the comparison that `distill` prints."""

    metric: str
    dev: float | None  # None if no dev row is left that neither model trained on.
    megabytes: float
    rows_per_second: float


def distill(
    teacher: PathLike,
    out: PathLike,
    recipe: RecipeLike,
    rows: int | None,
    texts: PathLike | None,
    data: "Data | None",
    overrides: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Train the student into `out`, and return its summary. See `Model.distill`."""
    require_path(out, "out")
    host.prepare()
    given = {"distill.teacher": teacher, "distill.rows": rows, "distill.texts": texts}
    keys = flat_overrides(overrides) | {key: x for key, x in given.items() if x is not None}
    config = load_recipe(recipe, keys)
    if not isinstance(config, Config):
        raise HumorJaxError("The student must be one model, and this recipe is an ensemble.")
    return train_recipe(config, source_for(open_stored(teacher), data), out)


def compare(teacher: PathLike, student: PathLike, data: "Data | None") -> dict[str, Measured]:
    """Measure both models on the same dev rows, and time them on the first few hundred of those."""
    models = {"teacher": open_stored(teacher), "student": open_stored(student)}
    source = source_for(models["student"], data)
    has_dev = models["student"].summary["distill"]["validated_on"] == "dev"
    if has_dev:
        dev = unseen_split(list(models.values()), source, "dev").tables[0]
    else:
        dev = evaluation_rows(source, "dev")[0]
    measured = {}
    for name, stored in models.items():
        scorer = open_scorer(stored)
        metrics: Metrics = scorer.evaluate([dev], DiskStore()) if has_dev else {}
        metric = selection_metric(metrics) if has_dev else dev.metric
        refused = scorer.too_long(dev.edits)
        edits = [edit for edit in dict.fromkeys(dev.edits) if edit not in refused][:_TIMED_ROWS]
        scorer.grades(edits)  # This reads the weights and compiles, which are not timed.
        started = time.perf_counter()
        scorer.grades(edits)
        rate = len(edits) / (time.perf_counter() - started)
        measured[name] = Measured(metric, metrics.get(metric), _bytes(stored) / 1e6, rate)
    return measured


def _bytes(stored: Stored) -> int:
    """Return the size of a model's parameters in float32, or of its graph if it is in ONNX."""
    total = 0
    for model in stored.models:
        if model.is_onnx:
            total += sum(path.stat().st_size for path in Path(model.folder).glob("model.onnx*"))
        else:
            shapes = model.model.shapes | {name: x.shape for name, x in model.params.items()}
            total += 4 * sum(map(prod, shapes.values()))
    return total
