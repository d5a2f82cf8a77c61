"""The training step. It is written for one device, and exchanges arrays with the others explicitly.

Each device updates its own shard of the parameters. It receives the gradient of that shard by a
reduce-scatter, and shares the new values by an all-gather, in the precision that the model reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Params, Tensor, TrainBatch
from humor_jax.models.layers import Key
from humor_jax.models.siamese import Siamese
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer
from humor_jax.training.state import OFFSET, Constants, TrainState

# An objective takes the parameters, a microbatch, a dropout key and any cached vectors. It returns
# a weighted sum of losses, with weights that add up to 1 over the whole batch. Summing it over the
# devices and microbatches therefore gives the batch's mean loss, however the rows are divided.
Objective = Callable[[Params, TrainBatch, Key, Array | None], Array]


@dataclass(frozen=True)
class Grading:
    """The objective of a recipe: its loss on the grades that the model gives."""

    model: Siamese
    source_offset: bool = False

    def __call__(self, params: Params, batch: TrainBatch, key: Key, cached: Array | None) -> Array:
        rows, edits = batch.labels.grades.shape
        features = (
            batch.features if batch.features is None else batch.features.reshape(rows * edits, -1)
        )
        if cached is None:
            outputs = self.model(params, batch.inputs, features, key)
        else:
            vectors = cached[batch.inputs.reshape(rows * edits, -1)]
            outputs = self.model.outputs(params, vectors, features, key)
        outputs = outputs.reshape(rows, edits, -1)
        if self.source_offset:
            outputs += params[OFFSET] * batch.labels.sources[..., None]
        # When a row is a pair, the errors of its two edits are added.
        losses = self.model.loss(outputs, batch.labels).reshape(rows, -1).sum(axis=1)
        return jnp.sum(batch.weights * losses).astype(jnp.float32)


class CallResults(NamedTuple):
    losses: Tensor  # The loss of each step in the call, or NaN if its gradient was not finite.
    stop: Tensor  # Whether any process has had a signal. It lets them all stop at the same step.


class Control(NamedTuple):
    """Tells a call which of its steps to take, and whether this process has been asked to stop."""

    first: Tensor
    end: Tensor
    wants_stop: Tensor

    @classmethod
    def of(cls, taken: range, wants_stop: bool, devices: Devices) -> Self:
        values = taken.start, taken.stop, wants_stop
        return cls(*(np.full(len(devices.own), value, np.int32) for value in values))


@dataclass(frozen=True)
class TrainStep:
    """One optimiser step. Instances with equal fields share their compiled programs."""

    objective: Objective
    optimizer: Optimizer
    groups: ParamGroups
    devices: Devices

    @property
    def mapped(self) -> Any:
        """The jitted `call`, mapped over all the devices. It donates the state that it is given."""
        return _mapped(self)

    def call(
        self, state: TrainState, constants: Constants, batches: TrainBatch, control: Control
    ) -> tuple[TrainState, CallResults]:
        """Take a step on each of `batches`, whose leading axes are [steps, microbatches]."""
        steps = len(batches.weights)

        def masked(state: TrainState, inputs: tuple[Array, TrainBatch]) -> tuple[TrainState, Array]:
            # A loop with a traced trip count makes a GPU wait for the host on every trip. So the
            # count is fixed, and a step that is not wanted is computed and then discarded.
            index, batch = inputs
            return self.update(
                state, constants, batch, (control.first <= index) & (index < control.end)
            )

        if steps == 1:
            state, losses = self.update(state, constants, _first(batches))
        else:
            state, losses = jax.lax.scan(masked, state, (jnp.arange(steps), batches))
        return state, CallResults(*self._sum((losses.reshape(steps), control.wants_stop)))

    def update(
        self,
        state: TrainState,
        constants: Constants,
        batch: TrainBatch,
        wanted: Array | None = None,
    ) -> tuple[TrainState, Array]:
        """Take one step. Return the new state, and this device's part of the batch's loss.

        If `wanted` is false, the step is computed but the state keeps its old values.
        """
        loss, grads = self.gradients(state, constants, batch)
        with jax.named_scope("optimizer"):
            rate = constants.schedule.rate(state.step)
            chain = self.optimizer.chain(self.groups, rate, self._axis)
            # The donated arrays have a device axis. XLA updates them in place only if the
            # computation has that axis too, so it is added here and removed again below.
            grads, optimizer, master = jax.tree.map(
                lambda x: x[None], (grads, state.optimizer, state.master)
            )
            updates, optimizer = chain.update(grads, optimizer, master)
            loss = jnp.where(jnp.isfinite(optimizer["clip"].norm), loss, jnp.nan)
            new: Any = state.step + 1, optax.apply_updates(master, updates), optimizer
            new = jax.tree.map(lambda x, old: x.reshape(old.shape), new, state[:3])
            if wanted is not None:
                new = optax.tree.where(wanted, new, state[:3])
            working = [
                None if old is None else self._gather(shard.astype(old.dtype))
                for shard, old in zip(new[1], state.working, strict=True)
            ]
        return TrainState(new[0], new[1], new[2], working), loss

    def gradients(
        self, state: TrainState, constants: Constants, batch: TrainBatch
    ) -> tuple[Array, list[Array]]:
        """Return this device's part of the loss, and its shard of the whole batch's gradient."""
        pairs = zip(state.master, state.working, strict=True)
        params = self.groups.unpack([self._gather(m) if w is None else w for m, w in pairs])
        key = jax.random.fold_in(jax.random.key(constants.schedule.seed), state.step)
        count, device = len(batch.weights), jax.lax.axis_index(AXIS) if self._axis else 0

        def microbatch(index: Any, part: TrainBatch) -> tuple[Array, list[Array]]:
            own_key = jax.random.fold_in(key, device * count + index)
            loss, grads = jax.value_and_grad(
                lambda p: self.objective(constants.fixed | p, part, own_key, constants.cached)
            )(params)
            return loss, self.groups.pack(grads, len(self.devices))

        if count == 1:
            loss, grads = microbatch(0, _first(batch))
        else:
            like = jax.eval_shape(microbatch, 0, _first(batch))
            (loss, grads), _ = jax.lax.scan(
                lambda total, inputs: (optax.tree.add(total, microbatch(*inputs)), None),
                optax.tree.zeros_like(like, jnp.float32),
                (jnp.arange(count), batch),
            )
        if self._axis:
            grads = [grad.astype(g.dtype) for grad, g in zip(grads, self.groups, strict=True)]
            grads = jax.lax.psum_scatter(grads, AXIS, tiled=True)
        return loss, optax.tree.cast(grads, jnp.float32)

    @property
    def _axis(self) -> str | None:
        return AXIS if len(self.devices) > 1 else None

    def _sum(self, values: Any) -> Any:
        return jax.lax.psum(values, AXIS) if self._axis else values

    def _gather(self, shard: Array) -> Array:
        return jax.lax.all_gather(shard, AXIS, tiled=True) if self._axis else shard


@lru_cache(maxsize=8)
def _mapped(step: TrainStep) -> Any:
    return step.devices.map(step.call, sharded=(True, False, True, True), carries=True)


def _first(batch: TrainBatch) -> TrainBatch:
    return jax.tree.map(lambda array: array[0], batch)
