"""Setting a recipe's step up. `train`, `bench` and `plan` all do it here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, Params
from humor_jax.batching.feeds import CachedFeed, Feed, LabelledViews, TokenFeed
from humor_jax.batching.order import Order, headline_pairs
from humor_jax.config.schema import Config
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.inference import encoding
from humor_jax.inference.cached import vectors_shape
from humor_jax.inference.pipeline import Pipeline, clip
from humor_jax.models.losses import Loss
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runtime.devices import Devices
from humor_jax.training import defaults, parameters
from humor_jax.training.calendar import Calendar
from humor_jax.training.groups import ParamGroups
from humor_jax.training.objectives import OFFSET, Grading
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.step import Constants, TrainStep
from humor_jax.training.task import Loaded, Task, Validated


def set_up(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    start: Params | None = None,
) -> Task:
    """No weights are read until `Task.load`. `start` are those of `train.init_from`."""
    settings, train, dev = config.train, splits.train, splits.dev
    order = order_of(config, train)
    usual = defaults.steps_per_call(settings, devices, config.cacheable)
    calendar = Calendar.of(settings, order.steps_per_epoch, usual)
    scan = defaults.scan_pays(settings, pretrained.architecture, calendar.total, devices)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision), scan)
    pipeline = Pipeline(config, pretrained, model, devices)

    views, dev_views = pipeline.views(train.edits), pipeline.views(dev.edits)
    features, dev_features = train.features(config.features), dev.features(config.features)
    labels, used = _labels(train, model.loss), np.union1d(views.tokens, [0]).astype(np.int32)
    if parameters.trains_used_rows(config, model):
        views = replace(views, tokens=np.searchsorted(used, views.tokens).astype(np.int32))
    examples = LabelledViews(views, labels, features if config.features else None)
    shards, steps = defaults.shards(settings, devices), calendar.steps_per_call
    feed: Feed
    if config.cacheable:
        feed = CachedFeed(examples, order, shards, steps)
    else:
        shapes, shared = defaults.shapes(settings, devices), not model.encoder.abstract.drops
        feed = TokenFeed(
            examples, order, shards, shapes, steps, shared, pretrained.vectors, settings.row_length
        )

    def partition(params: Params) -> parameters.Partition:
        parts = parameters.partition(config, model, params, used)
        if settings.source_offset:
            parts.trained[OFFSET] = _source_gap(labels, model.loss)
        return parts

    like = partition(start or parameters.stand_ins(config, model))
    step = TrainStep(
        Grading(model, settings.source_offset),
        Optimizer(settings.clip_norm, settings.l2, settings.weight_decay),
        ParamGroups.of(
            parameters.specs(model, like.trained, model.variables, settings.layer_decay)
        ),
        devices,
    )
    schedule = Schedule.of(settings, calendar.total)
    table = (
        jax.ShapeDtypeStruct(vectors_shape(model, views), np.float32) if config.cacheable else None
    )
    constants = devices.describe(
        Constants(model.as_read(like.fixed | like.frozen), table, schedule)
    )
    dev_tokens = None if config.cacheable else pipeline.prepare(dev_views, dev_features, None)

    def load() -> Loaded:
        parts = partition(start or parameters.initial_params(config, model, pretrained, features))
        cached = pipeline.cached(views, DiskStore()) if config.cacheable else None
        prepared = dev_tokens or pipeline.prepare(dev_views, dev_features, DiskStore())
        pipeline.release_frozen()
        fixed, tables = devices.replicate((parts.fixed, parts.tables))
        frozen = devices.replicate(model.as_read(parts.frozen))

        def snapshot(trained: Params) -> Params:
            whole = {name: _with_rows(x, used, trained[name]) for name, x in tables.items()}
            return fixed | {name: x for name, x in trained.items() if name in model.shapes} | whole

        def validate(params: Params) -> Callable[[], Validated]:
            if not splits.validates:
                return lambda: Validated({})
            queued = pipeline.run(frozen | params, prepared)
            return lambda: Validated.of(dev, clip(pipeline.finish(prepared, queued)))

        rest = devices.replicate((cached, schedule))
        return Loaded(
            parts.trained, Constants(model.as_read(fixed) | frozen, *rest), snapshot, validate
        )

    task = Task(settings, step, feed, calendar, constants, load)
    packed = dev_tokens.inputs if dev_tokens and splits.validates else None
    if not isinstance(packed, encoding.Packed):
        return task

    def lower_validation() -> Any:
        stored = like.trained | like.fixed | like.tables
        params = {name: stored[name] for name in stored if name in model.shapes}
        return pipeline.lower(Siamese.read, params, packed)

    return replace(task, lower_validation=lower_validation, validation_calls=len(packed.batches))


def order_of(config: Config, train: Rows) -> Order:
    rows = np.arange(len(train.edits)).reshape(-1, train.subtask)
    if config.loss_type.needs_pairs and train.subtask == 1:
        rows = headline_pairs(train.headlines())
    return Order(rows, config.train.batch_size, config.train.seed)


def _labels(train: Rows, loss: Loss) -> Labels:
    return Labels(
        train.grades.ravel().astype(np.float32),
        np.repeat(train.sources, train.subtask).astype(np.float32),
        train.judges() if loss.needs_judges else None,
    )


def _source_gap(labels: Labels, loss: Loss) -> NDArray:
    """Where the offset starts. From 0, fine-tuning's small steps would not reach it."""
    extra = labels.sources > 0
    if extra.all() or not extra.any():
        return np.zeros(loss.outputs, np.float32)
    high, low = (
        loss.constant(jax.tree.map(lambda x, m=mask: x[m], labels)) for mask in (extra, ~extra)
    )
    return (high - low).astype(np.float32)


@jax.jit
def _with_rows(table: jax.Array, ids: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[ids].set(rows, unique_indices=True)
