"""The training step, written for one device with explicit sums across devices."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Graded, Params, Tensor
from humor_jax.batching.feeds import Feed
from humor_jax.parallel import AXIS, Devices
from humor_jax.training.losses import Loss
from humor_jax.training.optimizer import Optimizer, Schedule, State


class Shared(NamedTuple):
    """What every step reads and none changes."""

    fixed: Params
    schedule: Schedule


class Work(NamedTuple):
    """One call's input on one device."""

    graded: Graded  # With the leading axes [steps, microbatches].
    orders: Tensor  # How many of the steps to take, and whether this process wants to stop.

    @classmethod
    def of(cls, feed: Feed, step: int, count: int = 1, stop: bool = False) -> "Work":
        return cls(feed(step, count), np.array([[count, stop]] * len(feed.shares.own), np.int32))


class Report(NamedTuple):
    losses: Tensor  # One for each step; NaN where the gradient was not finite.
    stop: Tensor  # Whether any process wants to, so that all can do it at the same step.


def gradients(
    loss: Loss, axis: str | None, params: Params, fixed: Params, graded: Graded, key: Array
) -> tuple[Array, Params]:
    """The whole batch's loss and gradient, summed over microbatches and then over devices."""
    count, device = len(graded.weights), jax.lax.axis_index(axis) if axis else 0

    def microbatch(index: Any) -> tuple[Array, Params]:
        own_key = jax.random.fold_in(key, device * count + index)
        return jax.value_and_grad(lambda p: loss(fixed | p, _at(graded, index), own_key))(params)

    if count == 1:
        total = microbatch(0)
    else:
        zeros = (jnp.zeros(()), optax.tree.zeros_like(params))
        total = jax.lax.fori_loop(0, count, lambda i, t: optax.tree.add(t, microbatch(i)), zeros)
    return _across(total, axis)


def steps(
    loss: Loss, optimizer: Optimizer, axis: str | None, state: State, shared: Shared, work: Work
) -> tuple[State, Report]:
    """Take the steps in `work`. `axis` names the devices, and is None if there is only one."""

    def step(index: Any, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = carried
        key = jax.random.fold_in(jax.random.key(shared.schedule.seed), state.step)
        graded = _at(work.graded, index)
        value, grads = gradients(loss, axis, state.params, shared.fixed, graded, key)
        with jax.named_scope("optimizer"):
            value = jnp.where(jnp.isfinite(optax.tree.norm(grads)), value, jnp.nan)
            state = optimizer.update(state, grads, shared.schedule.rate(state.step))
        return state, losses.at[index].set(value)

    most = len(work.graded.weights)
    start = state, jnp.zeros(most)
    state, losses = (
        step(0, start) if most == 1 else jax.lax.fori_loop(0, work.orders[0], step, start)
    )
    return state, Report(losses, _across(work.orders[1], axis))


@lru_cache(maxsize=8)
def compile_steps(
    loss: Loss, optimizer: Optimizer, devices: Devices
) -> Callable[[State, Shared, Work], tuple[State, Report]]:
    """`steps` over all devices. The state that it is given is donated."""
    axis = AXIS if len(devices) > 1 else None
    return devices.map(partial(steps, loss, optimizer, axis), donate=True)


def _across(values: Any, axis: str | None) -> Any:
    return jax.lax.psum(values, axis) if axis else values


def _at(graded: Graded, index: Any) -> Graded:
    return jax.tree.map(lambda array: array[index], graded)
