"""All that a step changes, and how it goes to and from a checkpoint."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from humor_jax.batching.batch import Params, Tensor
from humor_jax.runtime.devices import Devices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer

# A checkpoint has whole arrays by name, so that any number of devices can resume it.
_KINDS = ("params", "mu", "nu")


class TrainState(NamedTuple):
    """Outside a step, every array has a leading axis over the devices."""

    step: Tensor
    master: list[Tensor]  # This device's shard of each group, in float32.
    optimizer: Any  # The chain's state for those shards.
    working: list[Tensor | None]  # The whole of each group that is read in a lower precision.


def state_shapes(groups: ParamGroups, optimizer: Optimizer, devices: Devices) -> TrainState:
    def one_device() -> TrainState:
        whole = [jnp.zeros(group.padded_shape(len(devices)), group.dtype) for group in groups]
        master = [array[: len(array) // len(devices)].astype(jnp.float32) for array in whole]
        working = [None if array.dtype == jnp.float32 else array for array in whole]
        state = optimizer.chain(groups, 0.0).init(master)
        return TrainState(jnp.zeros((), jnp.int32), master, state, working)

    return devices.describe(jax.eval_shape(jax.vmap(one_device, axis_size=1)), sharded=True)


def initial_state(
    groups: ParamGroups, optimizer: Optimizer, devices: Devices, params: Params
) -> TrainState:
    arrays = {f"params.{name}": array for name, array in params.items()}
    return restore_state(groups, optimizer, devices, arrays, 0)


def restore_state(
    groups: ParamGroups, optimizer: Optimizer, devices: Devices, arrays: Params, step: int
) -> TrainState:
    """From a checkpoint's arrays. Before the first step it needs no moments."""
    count, own = len(devices), slice(devices.own[0], devices.own[-1] + 1)

    def packed(kind: str) -> list[Tensor]:
        return groups.pack(
            {name: arrays[f"{kind}.{name}"] for g in groups for name in g.names}, count
        )

    def shards(whole: list[Tensor]) -> list[Tensor]:
        return [x.reshape(count, len(x) // count, *x.shape[1:])[own] for x in whole]

    shapes = state_shapes(groups, optimizer, devices).optimizer
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype)[own], shapes)
    steps = np.full(len(devices.own), step, np.int32)
    if step:
        state["adam"] = optax.ScaleByAdamState(
            steps.copy(), shards(packed("mu")), shards(packed("nu"))
        )
    params = packed("params")
    working = [
        np.broadcast_to(x.astype(jnp.dtype(group.dtype)), (len(devices.own), *x.shape))
        if group.dtype != "float32"
        else None
        for group, x in zip(groups, params, strict=True)
    ]
    return devices.shard(TrainState(steps, shards(params), state, working))


def gather(groups: ParamGroups, devices: Devices, shards: list[Tensor]) -> Params:
    """A whole copy on every device, by name, which later steps cannot donate away."""
    return jax.jit(_joined, static_argnums=0, out_shardings=devices.replicated)(groups, shards)


def checkpoint_arrays(groups: ParamGroups, devices: Devices, state: TrainState) -> Params:
    adam = state.optimizer["adam"]
    return {
        f"{kind}.{name}": array
        for kind, shards in zip(_KINDS, (state.master, adam.mu, adam.nu), strict=True)
        for name, array in gather(groups, devices, shards).items()
    }


def _joined(groups: ParamGroups, shards: list[Tensor]) -> Params:
    return groups.unpack([jax.lax.collapse(array, 0, 2) for array in shards])
