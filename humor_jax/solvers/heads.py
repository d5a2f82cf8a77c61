"""Fitting the two heads that need no gradient steps: the baseline's mean, and the kernel."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, Params
from humor_jax.config.schema import Config
from humor_jax.data.folds import Folds
from humor_jax.data.splits import Splits, headline_numbers
from humor_jax.files import write_text
from humor_jax.inference.cached import vectors_shape
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.heads.kernel import Kernel
from humor_jax.models.heads.mean import Mean
from humor_jax.models.losses import RatingLoss
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runtime.devices import Devices
from humor_jax.solvers.kernel import Fitted, fit_kernel, kernel_cost
from humor_jax.solvers.logistic import calibration_stages
from humor_jax.training.logger import Callback, dev_line
from humor_jax.training.validation import Validated


def solve(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    run: RunFolder,
    callbacks: Sequence[Callback],
    folds: Folds | None,
) -> tuple[dict[str, Any], NDArray | None]:
    """Fit the head, and store it as the run's best checkpoint, at step 0.

    Returns entries for the run's summary and, given `folds`, each edit's out-of-fold grade.
    """
    model = Siamese.of(config, pretrained.architecture, devices.precision(config.train.precision))
    scorer = JaxScorer(config, pretrained, model, devices)
    params, (dev, interval), trials, unseen = _SOLVERS[config.head_type](scorer, splits, folds)
    run.checkpoints.write("best", Checkpoint(0, params, {"dev": dev}))
    line = {"step": 0, "epoch": 0, **dev_line(dev)}
    write_text(run.path / "metrics.jsonl", json.dumps(line) + "\n")
    for callback in callbacks:
        callback(dict(line))
    facts = {"dev": dev, "interval": interval} | ({"trials": trials} if trials else {})
    return {"best_step": 0, "resumed_from": None, "steps": 0, **facts}, unseen


def solving_cost(scorer: JaxScorer, splits: Splits) -> tuple[float, float]:
    """Estimate the FLOPs and the peak bytes that `solve` needs, apart from the encoder's."""
    if not scorer.config.cacheable:
        return 0, 0
    rows, views = len(set(splits.train.edits)), scorer.tokenize(splits.dev.edits[:1])
    width = len(views.examples[0]) * prod(vectors_shape(scorer.model, views)[1:])
    config, calibrates = scorer.config, splits.train.target == "label"
    if not splits.validates:  # A refit solves once, with the width and ridge chosen on dev.
        settings = config.kernel.model_copy(update={"widths": (1.0,), "ridges": (1.0,)})
        return kernel_cost(settings, rows, 0, width, 0, calibrates)
    folds = config.data.folds or 0
    return kernel_cost(config.kernel, rows, len(splits.dev.edits), width, folds, calibrates)


def _mean(scorer: JaxScorer, splits: Splits, folds: Folds | None) -> Fitted:
    loss, train = scorer.model.loss, splits.train
    output = loss.constant(Labels(train.grades, train.sources)).astype(np.float32)
    dev, unseen = Validated({}), None
    if splits.validates:
        dev = Validated.of(splits.dev, np.repeat(_grades(scorer, output), len(splits.dev.edits)))
    if folds:
        unseen = np.full(len(folds.of_edits), np.nan)
        for fold in folds.used:
            unseen[folds.of_edits == fold] = folds.training_rows(fold).grades.mean()
    return Fitted(dict.fromkeys(scorer.model.head.shapes, output), dev, [], unseen)


def _kernel(scorer: JaxScorer, splits: Splits, folds: Folds | None) -> Fitted:
    config, train, dev, store = scorer.config, splits.train, splits.dev, DiskStore()
    targets, sources = train.grades.ravel(), np.repeat(train.sources, train.subtask)
    if isinstance(loss := scorer.model.loss, RatingLoss):
        targets = np.asarray(loss.standardised(targets))
    # An edit may appear in several pairs, but it is one observation and so one point of the fit.
    keys: Sequence[Any] = train.edits if train.subtask == 2 else range(len(targets))
    rows = np.fromiter({key: place for place, key in enumerate(keys)}.values(), int)
    stages = None
    if train.target == "label":  # The solver needs the points in the order of their stages.
        stages = calibration_stages(headline_numbers(train).ravel())
        rows = np.argsort(stages, kind="stable")
        stages = stages[rows]
    point_of = {keys[place]: point for point, place in enumerate(rows)}
    points = np.array([point_of[key] for key in keys])  # Maps `train.edits` to their points.
    features = train.features(config.features)[rows]
    views = scorer.tokenize([train.edits[i] for i in rows])
    prepared = scorer.prepare(dev, store)
    x = scorer.cached(views, store)[views.examples].reshape(len(rows), -1)
    scorer.release_frozen()
    scales = jax.device_get(scorer.model.feature_scales(features))
    if config.features:
        x = np.hstack([x, scorer.model.standardised(scales, features)])

    def validate(params: Params) -> Validated:
        if not splits.validates:
            return Validated({})
        return Validated.of(dev, prepared.queue(scorer.place(params | scales))())

    head = scorer.model.head.abstract
    assert isinstance(head, Kernel)
    weights, lengths = zip(*head.shares, strict=True)
    shares = np.repeat(weights, lengths)
    numbers = folds.of_edits[rows] if folds else None
    pairs = None
    if train.target == "preference":
        pairs = points.reshape(-1, 2)
        pairs = np.vstack([pairs[train.labels == 1], pairs[train.labels == 2, ::-1]])
    fitted = fit_kernel(
        config, x, shares, targets[rows], sources[rows], validate, numbers, pairs, stages
    )
    if fitted.out_of_fold is not None:
        fitted = fitted._replace(out_of_fold=_grades(scorer, fitted.out_of_fold)[points])
    return fitted._replace(params=fitted.params | scales)


def _grades(scorer: JaxScorer, outputs: NDArray) -> NDArray:
    """Turn the head's outputs into grades, as scoring does."""
    return scorer.clip(np.asarray(scorer.model.loss.grades(jax.device_put(outputs[:, None]))))


_SOLVERS = {Mean: _mean, Kernel: _kernel}
