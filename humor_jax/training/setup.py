"""Setting a recipe's step up. `train`, `bench` and `plan` all do it here."""

from dataclasses import replace
from functools import lru_cache, partial

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, Params
from humor_jax.batching.feeds import CachedFeed, Feed, LabelledViews, TokenFeed
from humor_jax.batching.order import Order, headline_pairs
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import Config
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.inference.cached import vectors_shape
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.losses import Loss
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import grouped
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runtime.devices import Devices
from humor_jax.training import parameters
from humor_jax.training.choices import Choices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.objectives import OFFSET, Grading
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.step import TrainStep
from humor_jax.training.task import CachedVectors, Task
from humor_jax.training.validation import DevGrades, Validator
from humor_jax.training.weights import Weights

# The runs of a sweep read the same rows, and so tokenize them once.
_tokenized = lru_cache(maxsize=2)(make_views)


def set_up(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    start: Params | None = None,
) -> Task:
    """No weights are read until `Task.load`. `start` are those of `train.init_from`."""
    settings, order = config.train, order_of(config, splits.train)
    views = _tokenized(tuple(splits.train.edits), config.views, pretrained.tokenizer)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision))
    chosen = Choices.of(settings, model, order, views, devices, config.cacheable)
    model, devices, calendar = chosen.model, chosen.devices, chosen.calendar

    features, labels = splits.train.features(config.features), _labels(splits.train, model.loss)
    used = np.union1d(views.tokens, [0]).astype(np.int32)
    if parameters.trains_used_rows(config, model):
        views = replace(views, tokens=np.searchsorted(used, views.tokens).astype(np.int32))
    examples = LabelledViews(views, labels, features if config.features else None)

    offset = {OFFSET: _source_gap(labels, model.loss)} if settings.source_offset else {}
    wanted = parameters.wanted_shapes(config, model)
    start = start and grouped(start, wanted)
    like = parameters.partition(
        config, model, (start or parameters.stand_ins(wanted, model.variables)) | offset, used
    )
    step = TrainStep(
        Grading(model, settings.source_offset),
        Optimizer(settings.clip_norm, settings.l2, settings.weight_decay),
        ParamGroups.of(
            parameters.specs(model, like.trained, model.variables, settings.layer_decay)
        ),
        devices,
    )

    def read() -> parameters.Partition:
        given = start or given_params(config, model, pretrained, features)
        return parameters.partition(config, model, given | offset, used)

    weights = Weights(model, step, like, read, frozenset(() if start else model.random), used)
    scorer, cached = JaxScorer(config, pretrained, model, devices), None
    feed: Feed
    if config.cacheable:
        feed = CachedFeed(examples, order, chosen.shards, calendar.steps_per_call)
        cached = CachedVectors(vectors_shape(model, views), partial(_read_cached, scorer, views))
    else:
        feed = TokenFeed(
            examples,
            order,
            chosen.shards,
            chosen.shapes,
            calendar.steps_per_call,
            share_sequences=not model.encoder.abstract.drops,
            vectors=pretrained.vectors,
            row_length=settings.row_length,
            steps=calendar.total,
        )
    validator = DevGrades(scorer, splits.dev) if splits.validates else Validator()
    schedule = Schedule.of(settings, calendar.total)
    return Task(settings, step, feed, calendar, schedule, weights, validator, cached)


def given_params(
    config: Config, model: Siamese, pretrained: Pretrained, features: NDArray
) -> Params:
    """A new run's parameters that do not start at random. `features` are the training rows'."""
    wanted = parameters.wanted_shapes(config, model)
    params = model.feature_scales(features) | ({} if config.cacheable else pretrained.weights())
    params = grouped(params, wanted)
    check_shapes(
        params, {n: s for n, s in wanted.items() if n not in model.random}, pretrained.name
    )
    return params


def order_of(config: Config, train: Rows) -> Order:
    rows = np.arange(len(train.edits)).reshape(-1, train.subtask)
    if config.loss_type.needs_pairs and train.subtask == 1:
        rows = headline_pairs(train.headlines())
    return Order(rows, config.train.batch_size, config.train.seed)


def _read_cached(scorer: JaxScorer, views: Views) -> NDArray:
    """Dev has been encoded before this, so the encoder's weights are then needed no more."""
    vectors = scorer.cached(views, DiskStore())
    scorer.release_frozen()
    return vectors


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
