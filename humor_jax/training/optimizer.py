"""Adam with clipping, and its learning-rate schedule."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Params, Tensor
from humor_jax.config.schema import TrainConfig


class Schedule(NamedTuple):
    """Arguments of the step and not constants in it, so that a sweep compiles once."""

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


class State(NamedTuple):
    """All that a step changes. Its fields, and not Optax's, name a checkpoint's arrays."""

    step: Tensor
    params: Params
    mu: Params
    nu: Params

    def flat(self) -> Params:
        groups = {name: getattr(self, name) for name in self._fields[1:]}
        return {f"{group}.{k}": v for group, arrays in groups.items() for k, v in arrays.items()}

    @classmethod
    def from_flat(cls, step: int, arrays: Params) -> Self:
        groups: dict[str, Params] = {name: {} for name in cls._fields[1:]}
        for name, array in arrays.items():
            group, _, rest = name.partition(".")
            groups[group][rest] = array
        return cls(np.int32(step), **groups)


@dataclass(frozen=True)
class Optimizer:
    clip_norm: float
    l2: float = 0.0
    layer_decay: float = 1.0
    layers: int = 0

    @classmethod
    def of(cls, c: TrainConfig, layers: int) -> Self:
        return cls(c.clip_norm, c.l2, c.layer_decay, layers)

    def initial(self, params: Params) -> State:
        mu, nu = ({k: np.zeros(v.shape, np.float32) for k, v in params.items()} for _ in range(2))
        return State(np.int32(0), params, mu, nu)

    def update(self, state: State, grads: Params, rate: Array) -> State:
        params = state.params
        # One factor for all: optax.clip_by_global_norm divides, in a pass of its own on a CPU.
        updates = optax.tree.scale(jnp.minimum(1, self.clip_norm / optax.tree.norm(grads)), grads)
        if self.l2:  # PyTorch Adam's weight_decay: after clipping, before the moments.
            updates = optax.tree.add_scale(updates, self.l2, params)
        moments = optax.ScaleByAdamState(state.step, state.mu, state.nu)
        updates, moments = optax.scale_by_adam().update(updates, moments)
        new = {
            name: value - rate * self.layer_decay ** self._below_head(name) * updates[name]
            for name, value in params.items()
        }
        return State(moments.count, new, moments.mu, moments.nu)

    def _below_head(self, name: str) -> int:
        return self.layers - layer_of(name) if name.startswith("encoder.") else 0


def layer_of(name: str) -> int:
    """The transformer layer that an encoder parameter is in, from 1; the embeddings are 0."""
    match = re.match(r"encoder\.layers\.(\d+)\.", name)
    return int(match[1]) + 1 if match else 0
