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
    """The seed and the rate. They are arguments of the step, so that a sweep compiles it once."""

    seed: Tensor
    peak: Tensor
    warmup: Tensor
    end: Tensor  # The step at which the rate reaches 0; infinite for a constant rate.

    @classmethod
    def of(cls, config: TrainConfig, steps: int) -> Self:
        end = steps if config.schedule == "linear" else np.inf
        numbers = np.array([config.learning_rate, int(config.warmup * steps), end], np.float32)
        return cls(np.int32(config.seed), *numbers)

    def rate(self, step: Array) -> Array:
        """The rate for the update that follows `step` earlier ones."""
        rising = step / jnp.maximum(self.warmup, 1)
        falling = 1 - (step - self.warmup) / (self.end - self.warmup)
        return self.peak * jnp.where(step < self.warmup, rising, falling)


@dataclass(frozen=True)
class Optimizer:
    clip_norm: float
    l2: float = 0.0
    weight_decay: float = 0.0

    def chain(
        self, groups: ParamGroups, rate: Array | float, axis: str | None = None
    ) -> optax.GradientTransformation:
        """It acts on a list with an array for each group, or on one device's shards of them."""
        matrices = [group.is_matrix for group in groups]  # Not biases or norms.
        return optax.named_chain(
            ("clip", clip_by_global_norm(self.clip_norm, axis)),
            # PyTorch Adam's weight_decay: after clipping, before the moments.
            ("l2", _add_weights(self.l2)),
            ("adam", optax.scale_by_adam()),
            ("decay", _add_weights(self.weight_decay, matrices)),
            ("rate", scale_each([-rate * _own_scales(group, axis) for group in groups])),
        )


class ClipState(NamedTuple):
    norm: Tensor  # The latest gradient's, before clipping.


def clip_by_global_norm(most: float, axis: str | None) -> optax.GradientTransformation:
    """Like Optax's, which cannot sum over shards and costs a CPU an extra pass over memory."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, ClipState]:
        # Squares of one shape are added before they are summed, in one kernel for all the layers.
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
    """What `train.layer_decay` makes of the rate, for each row of this device's shard."""
    scales = group.rate_scales(jax.lax.axis_size(axis) if axis else 1)
    if isinstance(scales, np.ndarray):
        return jnp.asarray(scales)[jax.lax.axis_index(axis) if axis else 0]
    return scales


def _add_weights(share: float, mask: list[bool] | None = None) -> optax.GradientTransformation:
    return optax.add_decayed_weights(share, mask) if share else optax.identity()
