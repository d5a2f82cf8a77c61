"""The training step, written for one device with explicit sums across devices."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batch import Graded, Params, Tensor
from humor_jax.data.feeds import Feed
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
    loss: Loss, params: Params, fixed: Params, graded: Graded, key: Array
) -> tuple[Array, Params]:
    """The whole batch's loss and gradient, summed over microbatches and then over devices."""
    count = len(graded.weights)

    def microbatch(index: Any) -> tuple[Array, Params]:
        own_key = jax.random.fold_in(key, jax.lax.axis_index(AXIS) * count + index)
        return jax.value_and_grad(lambda p: loss(fixed | p, _at(graded, index), own_key))(params)

    if count == 1:
        total = microbatch(0)
    else:
        zeros = (jnp.zeros(()), optax.tree.zeros_like(params))
        total = jax.lax.fori_loop(0, count, lambda i, t: optax.tree.add(t, microbatch(i)), zeros)
    # XLA's CPU backend copies every gradient even for a sum over one device.
    return jax.lax.psum(total, AXIS) if jax.lax.axis_size(AXIS) > 1 else total


def steps(
    loss: Loss, optimizer: Optimizer, state: State, shared: Shared, work: Work
) -> tuple[State, Report]:
    def step(index: Any, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = carried
        key = jax.random.fold_in(jax.random.key(shared.schedule.seed), state.step)
        value, grads = gradients(loss, state.params, shared.fixed, _at(work.graded, index), key)
        with jax.named_scope("optimizer"):
            value = jnp.where(jnp.isfinite(optax.tree.norm(grads)), value, jnp.nan)
            state = optimizer.update(state, grads, shared.schedule.rate(state.step))
        return state, losses.at[index].set(value)

    most = len(work.graded.weights)
    start = state, jnp.zeros(most)
    state, losses = (
        step(0, start) if most == 1 else jax.lax.fori_loop(0, work.orders[0], step, start)
    )
    return state, Report(losses, jax.lax.psum(work.orders[1], AXIS))


@lru_cache(maxsize=8)
def compile_steps(
    loss: Loss, optimizer: Optimizer, devices: Devices
) -> Callable[[State, Shared, Work], tuple[State, Report]]:
    """`steps` over all devices. The state that it is given is donated."""
    return devices.map(partial(steps, loss, optimizer), donate=True)


def _at(graded: Graded, index: Any) -> Graded:
    return jax.tree.map(lambda array: array[index], graded)
