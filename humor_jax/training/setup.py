"""Turning a recipe into a `Task` that the loop can run. `train`, `bench` and `plan` all use it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, Params
from humor_jax.batching.buckets import cached_rows
from humor_jax.batching.feeds import CachedFeed, Feed, LabelledViews, TokenFeed
from humor_jax.batching.order import Order, headline_pairs
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import Config, TrainConfig
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.inference.cached import vectors_shape
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.losses import Loss
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runtime.devices import Devices
from humor_jax.training.calendar import Calendar
from humor_jax.training.choices import Choices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.parameters import Parameters, trains_used_rows
from humor_jax.training.state import OFFSET, Constants, TrainState, Weights
from humor_jax.training.step import Control, Grading, TrainStep
from humor_jax.training.validation import DevGrades, Validator

# The runs of a sweep read the same rows, so a worker tokenizes them only once.
_tokenized = lru_cache(maxsize=2)(make_views)


class CachedVectors(NamedTuple):
    """The shape of a frozen encoder's output for the training spans, and how to compute it."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray]


@dataclass(frozen=True)
class Task:
    """Everything that the loop needs: a step, its batches, its weights and a way to validate.

    A task holds shapes and no arrays until `load` is called. Its programs can therefore be
    compiled while the weights are being read, or for a GPU that is not present.
    """

    config: TrainConfig
    step: TrainStep
    feed: Feed
    calendar: Calendar
    schedule: Schedule
    weights: Weights
    validator: Validator
    cached: CachedVectors | None = None

    def load(self, resumed: Checkpoint | None = None) -> tuple[TrainState, Constants]:
        """Read the weights, encode the rows if the encoder is frozen, and fill the devices."""
        self.validator.prepare()
        cached = self.cached.read() if self.cached else None
        return self.weights.load(self.schedule, cached, resumed)

    def arguments(self, call: range) -> tuple[Any, ...]:
        """Return the shapes and shardings of the step's arguments for one call."""
        devices, parameters = self.step.devices, self.weights.parameters
        cached = self.cached and jax.ShapeDtypeStruct(self.cached.shape, np.float32)
        fixed, tables = dict(parameters.fixed), dict(parameters.tables)
        constants = devices.describe(Constants(fixed, tables, cached, self.schedule))
        inputs = self.feed(call), Control.of(range(len(call)), False, devices)
        return self.weights.state_shapes, constants, *devices.describe(inputs, sharded=True)

    def lower(self, call: range) -> Any:
        """Lower the step for the shape of one call's batches."""
        return self.step.mapped.lower(*self.arguments(call))

    def lower_validation(self) -> Any:
        """Lower the validation program, which exists only if `validator.encoder_calls` is not 0."""
        return self.validator.lower(self.weights.model_shapes)


def set_up(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    start: Params | None = None,
    stores_encoder: bool = False,
) -> Task:
    """Build the task of fitting a recipe's model to its training rows.

    `start` holds the parameters of `train.init_from`. With `stores_encoder`, the checkpoints also
    hold the pretrained layers that fine-tuning leaves unchanged.
    """
    settings, train = config.train, splits.train
    order, tokenizer = order_of(config, train), pretrained.tokenizer
    views = _tokenized(tuple(train.edits), config.views, tokenizer, config.data.max_tokens)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision))
    model = model.with_adapters(config.lora, settings.top_layers)
    chosen = Choices.of(settings, model, order, views, devices, config.cacheable)
    model, devices, calendar = chosen.model, chosen.devices, chosen.calendar

    # Describe the parameters, and the step that updates them.
    features, labels = train.features(config.features), _labels(train, model.loss)
    given = dict(start or jax.device_get(model.feature_scales(features)))
    if settings.source_offset:
        given[OFFSET] = _source_gap(labels, model.loss)
    used_tokens = np.union1d(views.tokens, [0]).astype(np.int32)
    parameters = Parameters.of(
        *(config, model, pretrained, given, used_tokens, devices),
        stores_encoder=stores_encoder,
        pads_tables=chosen.rounds_sizes,
    )
    groups = ParamGroups.of(parameters.trained)
    optimizer = Optimizer(settings.clip_norm, settings.l2, settings.weight_decay)
    step = TrainStep(Grading(model, settings.source_offset), optimizer, groups, devices)
    weights = Weights(parameters, model, groups, optimizer, devices)

    # Build the feed, which makes each call's batches.
    if trains_used_rows(config, model):  # The step's embedding table has only the used tokens.
        views = replace(views, tokens=np.searchsorted(used_tokens, views.tokens).astype(np.int32))
    examples = LabelledViews(
        views, labels, features if config.features else None, model.loss.per_edit
    )
    scorer, cached = JaxScorer(config, pretrained, model, devices), None
    feed: Feed
    if config.cacheable:
        feed = CachedFeed(examples, order, chosen.shards, calendar.steps_per_call)
        spans, *rest = vectors_shape(model, views)
        rows = cached_rows(spans, 4 * int(np.prod(rest))) if chosen.rounds_sizes else spans
        cached = CachedVectors((rows, *rest), partial(_read_cached, scorer, views, rows))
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
            rounds_sizes=chosen.rounds_sizes,
        )

    validator = DevGrades(scorer, splits.dev) if splits.validates else Validator()
    schedule = Schedule.of(settings, calendar.total)
    return Task(settings, step, feed, calendar, schedule, weights, validator, cached)


def order_of(config: Config, train: Rows) -> Order:
    """Return the order in which a run takes its training rows.

    A loss that needs pairs gets them even from single edits, by pairing the edits of a headline.
    """
    rows = np.arange(len(train.edits)).reshape(-1, train.subtask)
    if config.loss_type.needs_pairs and train.subtask == 1:
        rows = headline_pairs(train.headlines())
    return Order(rows, config.train.batch_size, config.train.seed)


def _read_cached(scorer: JaxScorer, views: Views, rows: int) -> NDArray:
    vectors = scorer.cached(views, DiskStore())
    scorer.release_frozen()  # The dev rows were encoded first, so the encoder is no longer needed.
    padding = [(0, rows - len(vectors))] + [(0, 0)] * (vectors.ndim - 1)
    return np.pad(vectors, padding) if rows > len(vectors) else vectors


def _labels(train: Rows, loss: Loss) -> Labels:
    return Labels(
        train.grades.ravel().astype(np.float32),
        np.repeat(train.sources, train.subtask).astype(np.float32),
        train.judges() if loss.needs_judges else None,
    )


def _source_gap(labels: Labels, loss: Loss) -> NDArray:
    """Return how much higher FunLines is graded on average, which is the offset's first value.

    A fine-tuning learning rate is too small to take the offset from 0 to that value.
    """
    is_funlines = labels.sources > 0
    if is_funlines.all() or not is_funlines.any():
        return np.zeros(loss.outputs, np.float32)
    high, low = (
        loss.constant(jax.tree.map(lambda x, m=mask: x[m], labels))
        for mask in (is_funlines, ~is_funlines)
    )
    return (high - low).astype(np.float32)
