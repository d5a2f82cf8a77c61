"""Heads that are solved for, not trained by gradient: the baseline and the kernel."""

import json
from typing import Any

import jax
import numpy as np

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config
from humor_jax.data.metrics import Metrics
from humor_jax.data.splits import Splits
from humor_jax.files import write_text
from humor_jax.inference.predictor import Predictor
from humor_jax.parallel import Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.training.kernel import fit_kernel

DIRECT_HEADS = ("mean", "kernel")


def fit_directly(
    config: Config, splits: Splits, pretrained: Pretrained, devices: Devices, run: RunFolder
) -> dict[str, Any]:
    """Fit the head, store it as step 0, and return the facts for the summary."""
    facts: dict[str, Any] = {}
    if config.head.kind == "mean":
        params = {"head.grade": np.array([splits.train.grades.mean()], np.float32)}
        dev = splits.dev.evaluate(np.repeat(params["head.grade"], len(splits.dev.edits)))
    else:
        params, dev, facts["trials"] = _kernel(config, splits, pretrained, devices)
    run.checkpoints.write("best", Checkpoint(0, params, {"dev": dev}))
    line = {"step": 0, "epoch": 0, **{f"dev_{name}": value for name, value in dev.items()}}
    write_text(run.path / "metrics.jsonl", json.dumps(line) + "\n")
    return {"best_step": 0, "resumed_from": None, "steps": 0, "dev": dev, **facts}


def _kernel(
    config: Config, splits: Splits, pretrained: Pretrained, devices: Devices
) -> tuple[Params, Metrics, list[dict[str, float | None]]]:
    predictor = Predictor(config, pretrained, devices, config.train.precision)
    train, store = splits.train, DiskStore()
    grades, sources = train.grades.ravel(), np.repeat(train.sources, train.subtask)
    # An edit appears in several pairs, but is one observation.
    keys = train.edits if train.subtask == 2 else range(len(grades))
    rows = list({key: place for place, key in enumerate(keys)}.values())
    views, dev = (predictor.views(e) for e in ([train.edits[i] for i in rows], splits.dev.edits))
    dev_features = predictor.cached_features(dev, store)
    features = predictor.cached_features(views, store)[views.examples]
    predictor.release_encoder()

    def validate(params: Params) -> Metrics:
        on_device = jax.device_put(params)
        return splits.dev.evaluate(predictor.grade(on_device, dev_features, dev.examples))

    return fit_kernel(config, features, grades[rows], sources[rows], validate)
