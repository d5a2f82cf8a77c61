"""Heads that are solved for, not trained by gradient: the baseline and the kernel."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import numpy as np

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config
from humor_jax.data.splits import Splits
from humor_jax.files import write_text
from humor_jax.inference.cached import vectors_shape
from humor_jax.inference.pipeline import Pipeline, clip
from humor_jax.models.heads.kernel import Kernel
from humor_jax.models.heads.mean import Mean
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.training.kernel import fit_kernel, kernel_cost
from humor_jax.training.logger import Callback, dev_line
from humor_jax.training.task import Validated

Solved = tuple[Params, Validated, dict[str, Any]]  # With facts for the summary.


def solve(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    run: RunFolder,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    """Fit the head, store it as step 0, and return the facts for the summary."""
    model = Siamese.of(config, pretrained.architecture, devices.precision(config.train.precision))
    solver = _SOLVERS[config.head_type]
    params, (dev, interval), facts = solver(Pipeline(config, pretrained, model, devices), splits)
    run.checkpoints.write("best", Checkpoint(0, params, {"dev": dev}))
    line = {"step": 0, "epoch": 0, **dev_line(dev)}
    write_text(run.path / "metrics.jsonl", json.dumps(line) + "\n")
    for callback in callbacks:
        callback(dict(line))
    facts = {"dev": dev, "interval": interval, **facts}
    return {"best_step": 0, "resumed_from": None, "steps": 0, **facts}


def solving_cost(pipeline: Pipeline, splits: Splits) -> tuple[float, float]:
    """About how many FLOPs and bytes `solve` needs, beyond encoding."""
    if not pipeline.config.cacheable:
        return 0, 0
    rows, views = len(set(splits.train.edits)), pipeline.views(splits.dev.edits[:1])
    width = len(views.examples[0]) * prod(vectors_shape(pipeline.model, views)[1:])
    return kernel_cost(pipeline.config.kernel, rows, len(splits.dev.edits), width)


def _mean(pipeline: Pipeline, splits: Splits) -> Solved:
    grade = np.array([splits.train.grades.mean()], np.float32)
    dev = Validated.of(splits.dev, np.repeat(grade, len(splits.dev.edits)))
    return dict.fromkeys(pipeline.model.head.shapes, grade), dev, {}


def _kernel(pipeline: Pipeline, splits: Splits) -> Solved:
    config, train, dev, store = pipeline.config, splits.train, splits.dev, DiskStore()
    grades, sources = train.grades.ravel(), np.repeat(train.sources, train.subtask)
    # An edit appears in several pairs, but is one observation.
    keys = train.edits if train.subtask == 2 else range(len(grades))
    rows = list({key: place for place, key in enumerate(keys)}.values())
    features = train.features(config.features)[rows]
    views = pipeline.views([train.edits[i] for i in rows])
    prepared = pipeline.prepare(pipeline.views(dev.edits), dev.features(config.features), store)
    x = pipeline.cached(views, store)[views.examples].reshape(len(rows), -1)
    pipeline.release_frozen()
    scales = jax.device_get(pipeline.model.feature_scales(features))
    if config.features:
        x = np.hstack([x, pipeline.model.standardised(scales, features)])

    def validate(params: Params) -> Validated:
        queued = pipeline.run(pipeline.place(params | scales), prepared)
        return Validated.of(dev, clip(pipeline.finish(prepared, queued)))

    head = pipeline.model.head.abstract
    assert isinstance(head, Kernel)
    weights, lengths = zip(*head.shares, strict=True)
    shares = np.repeat(weights, lengths)
    params, best, trials = fit_kernel(config, x, shares, grades[rows], sources[rows], validate)
    return params | scales, best, {"trials": trials}


_SOLVERS = {Mean: _mean, Kernel: _kernel}
