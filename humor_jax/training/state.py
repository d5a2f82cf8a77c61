"""All that a step changes, and how it goes to and from parameters by name.

These functions are traced, so that zeros and bfloat16 copies are made on the devices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from humor_jax.batching.batch import Params, Tensor
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer


class TrainState(NamedTuple):
    """Outside a step, every array has a leading axis over the devices."""

    step: Tensor
    master: list[Tensor]  # This device's shard of each group, in float32.
    optimizer: Any  # The chain's state for those shards.
    working: list[Tensor | None]  # The whole of each group that is read in a lower precision.


class Moments(NamedTuple):
    """Adam's state after some steps, as whole arrays by name."""

    step: Tensor
    mu: Params
    nu: Params


def build_state(
    groups: ParamGroups, optimizer: Optimizer, devices: int, params: Params, moments: Moments | None
) -> TrainState:
    def shards(named: Params) -> list[Tensor]:
        packed = groups.pack(named, devices)
        return [x.reshape(devices, len(x) // devices, *x.shape[1:]) for x in packed]

    master, steps = shards(params), jnp.full(devices, moments.step if moments else 0, jnp.int32)
    state = jax.vmap(optimizer.chain(groups, 0.0).init)(master)
    if moments:
        state["adam"] = optax.ScaleByAdamState(steps, shards(moments.mu), shards(moments.nu))
    working = [
        None if group.dtype == "float32" else jnp.broadcast_to(x, (devices, *x.shape))
        for group, whole in zip(groups, groups.pack(params, devices), strict=True)
        for x in [whole.astype(group.dtype)]
    ]
    return TrainState(steps, master, state, working)


def by_name(groups: ParamGroups, shards: list[Tensor]) -> Params:
    """Whole arrays, from every device's shard of each group."""
    return groups.unpack([jax.lax.collapse(array, 0, 2) for array in shards])
