"""The task of masked-language-model training on the original headlines (LMML, section 5.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from humor_jax.batching.batch import Params, TrainBatch
from humor_jax.batching.masking import MaskingFeed, original_headlines
from humor_jax.batching.order import Order
from humor_jax.config.schema import Config
from humor_jax.data.splits import Splits
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import grouped
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training.choices import Choices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.objectives import Unmasking
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.parameters import Partition, specs, stand_ins
from humor_jax.training.step import TrainStep
from humor_jax.training.task import Task
from humor_jax.training.validation import Validated, Validator
from humor_jax.training.weights import Weights


def adaptation_config(config: Config) -> Config:
    """The stage's own settings: plain Adam at `adapt`'s rate, decaying, keeping the last step."""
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
    assert isinstance(pretrained, HuggingFaceFolder)
    settings, tokenizer = config.train, pretrained.tokenizer
    views = original_headlines(splits.train.edits, tokenizer)
    order = Order(np.arange(len(views.examples))[:, None], settings.batch_size, settings.seed)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision))
    model, devices, calendar, shards, shapes = Choices.of(settings, model, order, views, devices)
    feed = MaskingFeed(
        views, tokenizer, config.adapt, settings.seed, shards, shapes, calendar.steps_per_call
    )
    dev_views = original_headlines(splits.dev.edits, tokenizer)
    dev = MaskingFeed(dev_views, tokenizer, config.adapt, 0, shards, 1)

    variables = model.encoder.variables | model.masked_lm.variables
    wanted = model.encoder.shapes | model.masked_lm.shapes
    like = Partition(stand_ins(wanted, variables), {}, {}, {})
    groups = ParamGroups.of(specs(model, like.trained, variables))
    step = TrainStep(Unmasking(model), Optimizer(settings.clip_norm), groups, devices)

    def read() -> Partition:
        params = grouped(pretrained.masked_lm_weights() | pretrained.weights(), wanted)
        check_shapes(params, wanted, pretrained.name)
        return like._replace(trained=params)

    schedule, weights = Schedule.of(settings, calendar.total), Weights(model, step, like, read)
    return Task(settings, step, feed, calendar, schedule, weights, _MaskedLoss(step, dev))


class _MaskedLoss(Validator):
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
