"""The papers' Adam as a chain of Optax transformations, and its learning-rate schedule."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Tensor
from humor_jax.config.schema import TrainConfig
from humor_jax.training.groups import ParamGroup, ParamGroups


class Schedule(NamedTuple):
    """The seed and the learning-rate schedule.

    They are arguments of the compiled step, so runs that differ only in these share one program.
    """

    seed: Tensor
    peak: Tensor
    warmup: Tensor
    end: Tensor  # The step at which the rate reaches 0. It is infinite for a constant rate.

    @classmethod
    def of(cls, config: TrainConfig, steps: int) -> Self:
        end = steps if config.schedule == "linear" else np.inf
        numbers = np.array([config.learning_rate, int(config.warmup * steps), end], np.float32)
        return cls(np.int32(config.seed), *numbers)

    def rate(self, step: Array) -> Array:
        """Return the learning rate for an update, given how many updates came before it."""
        rising = step / jnp.maximum(self.warmup, 1)
        falling = 1 - (step - self.warmup) / (self.end - self.warmup)
        return self.peak * jnp.where(step < self.warmup, rising, falling)


@dataclass(frozen=True)
class Optimizer:
    """Adam with gradient clipping. `l2` is added to the gradient, and `weight_decay` is AdamW's."""

    clip_norm: float
    l2: float = 0.0
    weight_decay: float = 0.0

    def chain(
        self, groups: ParamGroups, rate: Array | float, axis: str | None = None
    ) -> optax.GradientTransformation:
        """Build the transformation, which acts on a list with one array for each group.

        With an `axis`, each array is this device's shard of its group.
        """
        matrices = [group.is_matrix for group in groups]  # Biases and norms are not decayed.
        return optax.named_chain(
            ("clip", clip_by_global_norm(self.clip_norm, axis)),
            # This is PyTorch Adam's weight_decay, which is added before the moments are updated.
            ("l2", _add_weights(self.l2)),
            ("adam", optax.scale_by_adam()),
            ("decay", _add_weights(self.weight_decay, matrices)),
            ("rate", scale_each([-rate * _own_scales(group, axis) for group in groups])),
        )


class ClipState(NamedTuple):
    norm: Tensor  # The norm of the latest gradient, before it was clipped.


def clip_by_global_norm(most: float, axis: str | None) -> optax.GradientTransformation:
    """Clip the gradient to a global norm of at most `most`.

    Optax's own version cannot sum over the devices' shards, and makes an extra pass over memory.
    """

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, ClipState]:
        # Arrays of equal shape are added together first, so one kernel serves all the layers.
        by_shape: dict[tuple[int, ...], Any] = defaultdict(float)
        for update in jax.tree.leaves(updates):
            by_shape[update.shape] += jnp.square(update)
        total = sum(map(jnp.sum, by_shape.values()))
        norm = jnp.sqrt(jax.lax.psum(total, axis) if axis else total)
        return optax.tree.scale(jnp.minimum(1, most / norm), updates), ClipState(norm)

    return optax.GradientTransformation(lambda _: ClipState(jnp.zeros((), jnp.float32)), update)


def scale_each(factors: Sequence[Array | float]) -> optax.GradientTransformation:
    return optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, list(factors), updates))


def _own_scales(group: ParamGroup, axis: str | None) -> Array | float:
    """Return the factor of `train.layer_decay` for each row of this device's shard of a group."""
    scales = group.rate_scales(jax.lax.axis_size(axis) if axis else 1)
    if isinstance(scales, np.ndarray):
        return jnp.asarray(scales)[jax.lax.axis_index(axis) if axis else 0]
    return scales


def _add_weights(share: float, mask: list[bool] | None = None) -> optax.GradientTransformation:
    return optax.add_decayed_weights(share, mask) if share else optax.identity()
