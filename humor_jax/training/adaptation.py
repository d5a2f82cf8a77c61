"""The task of masked-language-model training on the original headlines (LMML, section 5.4)."""

import jax
import jax.numpy as jnp
import numpy as np

from humor_jax.batching.batch import Graded, Params
from humor_jax.batching.masking import MaskingFeed
from humor_jax.config.schema import Config
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.data.splits import Splits
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import AXIS, Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.training.losses import MaskedLoss
from humor_jax.training.optimizer import Optimizer
from humor_jax.training.parameters import assemble
from humor_jax.training.task import Task, shapes_of, shares_of, steps_per_call


def adaptation_config(config: Config) -> Config:
    """The stage's own settings: plain Adam at `adapt`'s rate, decaying, keeping the last step."""
    train = config.train.model_copy(
        update={
            **config.adapt.model_dump(exclude={"mask_rate"}),
            **{"schedule": "linear", "warmup": 0.0, "keep": "last", "validations_per_epoch": 1},
            **{"patience": None, "init_from": None},
        }
    )
    return config.model_copy(update={"train": train})


def adaptation_task(
    config: Config, splits: Splits, pretrained: Pretrained, devices: Devices
) -> Task:
    assert isinstance(pretrained, HuggingFaceFolder)
    model = Siamese.of(config, pretrained.architecture, devices.precision(config.train.precision))
    params = pretrained.masked_lm_weights() | pretrained.weights()
    check_shapes(params, model.encoder.shapes | model.masked_lm.shapes, pretrained.name)
    shares, loss = shares_of(config.train, devices), MaskedLoss(model)

    def feed(rows: Rows, seed: int, shapes: int | None, steps: int) -> MaskingFeed:
        tokenizer, adapt = pretrained.tokenizer, config.adapt
        return MaskingFeed(rows.edits, tokenizer, adapt, seed, shares, shapes, steps)

    def batch_loss(_: tuple[()], snapshot: Params, graded: Graded) -> jax.Array:
        microbatches = jax.tree.map(lambda array: array[0], graded)
        total = jnp.sum(jax.lax.map(lambda part: loss(snapshot, part, None), microbatches))
        return jax.lax.psum(total, AXIS)

    dev, mapped = feed(splits.dev, 0, 1, 1), devices.map(batch_loss)

    def validate(snapshot: Params) -> Metrics:
        steps = range(dev.order.steps_per_epoch)
        losses = [mapped((), snapshot, devices.split(dev(step))) for step in steps]
        return {"masked_loss": float(np.mean([np.asarray(value) for value in losses]))}

    sizes = shapes_of(config.train, devices), steps_per_call(config.train, devices)
    train = feed(splits.train, config.train.seed, *sizes)
    optimizer, stored = Optimizer(config.train.clip_norm), tuple(params)
    return Task(loss, optimizer, train, params, {}, lambda p: assemble(p, {}, stored), validate)
