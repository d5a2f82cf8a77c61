"""The task of masked-language-model training on the original headlines (LMML, section 5.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from humor_jax.batching.batch import Params, TrainBatch
from humor_jax.batching.masking import MaskingFeed
from humor_jax.config.schema import Config
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training import defaults
from humor_jax.training.calendar import Calendar
from humor_jax.training.groups import ParamGroups
from humor_jax.training.objectives import Unmasking
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.parameters import specs
from humor_jax.training.step import Constants, TrainStep
from humor_jax.training.task import Loaded, Task, Validated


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
    settings = config.train
    headlines = len({edit.headline for edit in splits.train.edits})
    usual = defaults.steps_per_call(settings, devices)
    calendar = Calendar.of(settings, -(-headlines // settings.batch_size), usual)
    scan = defaults.scan_pays(settings, pretrained.architecture, calendar.total, devices)
    model = Siamese.of(config, pretrained.architecture, devices.precision(settings.precision), scan)
    variables, objective = model.encoder.variables | model.masked_lm.variables, Unmasking(model)
    groups = ParamGroups.of(specs(model, variables, variables))
    constants = Constants({}, None, Schedule.of(settings, calendar.total))

    def feed(rows: Rows, seed: int, shapes: int | None, steps: int) -> MaskingFeed:
        tokenizer, shards = pretrained.tokenizer, defaults.shards(settings, devices)
        return MaskingFeed(rows.edits, tokenizer, config.adapt, seed, shards, shapes, steps)

    def batch_loss(params: Params, batches: TrainBatch) -> jax.Array:
        microbatches = jax.tree.map(lambda array: array[0], batches)
        losses = jax.lax.map(lambda part: objective(params, part, None, None), microbatches)
        return jax.lax.psum(jnp.sum(losses), AXIS)

    dev, mapped = feed(splits.dev, 0, 1, 1), devices.map(batch_loss, sharded=(False, True))

    def validate(params: Params) -> Callable[[], Validated]:
        calls = (range(step, step + 1) for step in range(dev.order.steps_per_epoch))
        losses = [mapped(params, devices.shard(dev(call))) for call in calls]
        return lambda: Validated({"masked_loss": float(np.mean(jax.device_get(losses)))})

    def load() -> Loaded:
        params = pretrained.masked_lm_weights() | pretrained.weights()
        check_shapes(params, model.encoder.shapes | model.masked_lm.shapes, pretrained.name)
        return Loaded(params, devices.replicate(constants), dict, validate)

    step = TrainStep(objective, Optimizer(settings.clip_norm), groups, devices)
    shapes = defaults.shapes(settings, devices)
    train = feed(splits.train, settings.seed, shapes, calendar.steps_per_call)
    return Task(settings, step, train, calendar, devices.describe(constants), load)
