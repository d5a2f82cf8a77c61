"""The task of learning to grade: on tokens, or on a frozen encoder's cached features."""

from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.feeds import CachedFeed, Examples, Feed, TokenFeed
from humor_jax.batching.order import Order
from humor_jax.cluster import from_every_process
from humor_jax.config.schema import Config
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.inference.predictor import Predictor
from humor_jax.parallel import Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.training.losses import FEATURES, OFFSET, CachedLoss, Loss, TokenLoss
from humor_jax.training.optimizer import Optimizer
from humor_jax.training.parameters import assemble, initial_offset, partition
from humor_jax.training.task import Task, shapes_of, shares_of, steps_per_call


def grading_task(config: Config, splits: Splits, pretrained: Pretrained, devices: Devices) -> Task:
    predictor = Predictor(config, pretrained, devices.local, config.train.precision)
    model, train = predictor.model, splits.train
    views = predictor.views(train.edits)
    sources = np.repeat(train.sources, train.subtask).astype(np.float32)
    examples = Examples(views, train.grades.ravel().astype(np.float32), sources)
    order = Order(len(train), train.subtask, config.train.batch_size, config.train.seed)
    shares = shares_of(config.train, devices)
    trained, fixed, stored = partition(config, model, pretrained, views.tokens)
    if config.train.source_offset:
        trained[OFFSET] = initial_offset(train.grades, train.sources)
    dev_grades = _dev_scorer(predictor, splits.dev)

    steps = steps_per_call(config.train, devices, config.cacheable)
    loss: Loss
    feed: Feed
    if config.cacheable:
        fixed[FEATURES] = predictor.cached_features(views, DiskStore())
        predictor.release_encoder()
        loss, feed = CachedLoss(model), CachedFeed(examples, order, shares, steps)
    else:
        shapes = shapes_of(config.train, devices)
        loss = TokenLoss(model)
        feed = TokenFeed(
            examples, order, shares, shapes, steps, not model.encoder_drops, pretrained.vectors
        )
    fixed = devices.replicate(fixed)
    frozen = {name: array for name, array in fixed.items() if name in model.shapes}

    def validate(snapshot: Params) -> Metrics:
        return splits.dev.evaluate(dev_grades(devices.localize(frozen | snapshot)))

    optimizer = Optimizer.of(config.train, model.architecture.layers)
    return Task(
        loss, optimizer, feed, trained, fixed, lambda p: assemble(p, fixed, stored), validate
    )


def _dev_scorer(predictor: Predictor, dev: Rows) -> Callable[[Params], NDArray]:
    """Each process grades its own part of the dev edits, and all get the whole result."""
    distinct = {edit: place for place, edit in enumerate(dict.fromkeys(dev.edits))}
    count = jax.process_count()
    parts = np.resize(np.arange(len(distinct)), (count, -(-len(distinct) // count)))
    edits = list(distinct)
    views = predictor.views([edits[place] for place in parts[jax.process_index()]])
    cached = predictor.cached_features(views, DiskStore()) if predictor.config.cacheable else None
    back = [distinct[edit] for edit in dev.edits]

    def grades(params: Params) -> NDArray:
        if cached is None:
            own = predictor.grades(params, views)
        else:
            own = predictor.grade(params, cached, views.examples)
        return from_every_process(own).ravel()[back]

    return grades
