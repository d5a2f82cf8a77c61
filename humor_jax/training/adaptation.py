"""Adaptation: training the encoder as a masked language model on the original headlines.

This stage comes before the fit, and follows section 5.4 of the LMML paper.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Params, TrainBatch
from humor_jax.batching.masking import MaskingFeed, original_headlines
from humor_jax.batching.order import Order
from humor_jax.config.schema import Config
from humor_jax.data.splits import Splits
from humor_jax.models.layers import Key
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training.choices import Choices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.parameters import Parameters, specs
from humor_jax.training.setup import Task
from humor_jax.training.state import Weights
from humor_jax.training.step import TrainStep
from humor_jax.training.validation import Validated, Validator


@dataclass(frozen=True)
class Unmasking:
    """The objective of this stage: the cross-entropy of guessing the masked tokens."""

    model: Siamese

    def __call__(self, params: Params, batch: TrainBatch, key: Key, cached: Array | None) -> Array:
        logits = self.model.logits(params, batch.inputs, key)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return jnp.sum(batch.weights * errors)


def adaptation_config(config: Config) -> Config:
    """Return this stage's config, in which the section `adapt` replaces the keys of `train`.

    The learning rate decays linearly, and the last step is kept.
    """
    train = config.train.model_copy(
        update={
            **config.adapt.model_dump(exclude={"mask_rate"}),
            **{"schedule": "linear", "warmup": 0.0, "keep": "last", "validations_per_epoch": 1},
            **{"patience": None, "init_from": None, "max_steps": None},
        }
    )
    return config.model_copy(update={"train": train})


def set_up_adaptation(
    config: Config, splits: Splits, pretrained: Pretrained, devices: Devices
) -> Task:
    """Build the task of adapting the encoder. It runs through the same loop as a fine-tune."""
    assert isinstance(pretrained, HuggingFaceFolder)
    settings, tokenizer, max_tokens = config.train, pretrained.tokenizer, config.data.max_tokens
    views = original_headlines(splits.train.edits, tokenizer, max_tokens)
    order = Order(np.arange(len(views.examples))[:, None], settings.batch_size, settings.seed)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision))
    model, devices, calendar, shards, shapes, _ = Choices.of(settings, model, order, views, devices)
    feed = MaskingFeed(
        views, tokenizer, config.adapt, settings.seed, shards, shapes, calendar.steps_per_call
    )
    dev_views = original_headlines(splits.dev.edits, tokenizer, max_tokens)
    dev = MaskingFeed(dev_views, tokenizer, config.adapt, 0, shards, 1)

    variables = model.encoder.variables | model.masked_lm.variables
    trained = specs(model, model.encoder.shapes | model.masked_lm.shapes, variables, devices)
    parameters = Parameters(trained, pretrained, given=pretrained.masked_lm_weights())
    groups, optimizer = ParamGroups.of(trained), Optimizer(settings.clip_norm)
    step = TrainStep(Unmasking(model), optimizer, groups, devices)
    weights = Weights(parameters, model, groups, optimizer, devices)
    schedule = Schedule.of(settings, calendar.total)
    return Task(settings, step, feed, calendar, schedule, weights, _MaskedLoss(step, dev))


class _MaskedLoss(Validator):
    """Validates by the masked-token loss on the dev headlines, always with the same masks."""

    def __init__(self, step: TrainStep, dev: MaskingFeed) -> None:
        self._step, self._dev = step, dev
        self._mapped = step.devices.map(self._batch_loss, sharded=(False, True))

    def __call__(self, params: Params) -> Callable[[], Validated]:
        calls = (range(step, step + 1) for step in range(self._dev.order.steps_per_epoch))
        losses = [self._mapped(params, self._step.devices.shard(self._dev(c))) for c in calls]
        return lambda: Validated({"masked_loss": float(np.mean(jax.device_get(losses)))})

    def _batch_loss(self, params: Params, batches: TrainBatch) -> jax.Array:
        objective, microbatches = self._step.objective, jax.tree.map(lambda x: x[0], batches)
        losses = jax.lax.map(lambda part: objective(params, part, None, None), microbatches)
        return jax.lax.psum(jnp.sum(losses), AXIS)
