"""A run's weights on their way to the devices, and back as a snapshot or a checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params, Tensor
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import ByLayer, grouped, joined
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runtime.devices import Devices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.objectives import OFFSET
from humor_jax.training.parameters import Partition
from humor_jax.training.state import Moments, TrainState, build_state, by_name
from humor_jax.training.step import TrainStep

# A checkpoint has whole arrays by name, so that any number of devices can resume it.
_KINDS = ("params", "mu", "nu")


class Untrained(NamedTuple):
    """On the devices, the parameters that no step changes."""

    as_read: Params  # The fixed and the frozen ones, in the precision that the model reads.
    fixed: Params  # In float32, as they are stored.
    tables: Params


@dataclass(frozen=True)
class Weights:
    model: Siamese
    step: TrainStep
    like: Partition  # Stand-ins for every parameter.
    read: Callable[[], Partition]  # The values of all but those `drawn`, on the host.
    drawn: frozenset[str] = frozenset()  # These start at random, and are drawn on the devices.
    used: NDArray | None = None  # Which rows of the token tables are trained.

    def load(self, seed: Tensor, resumed: Checkpoint | None) -> tuple[TrainState, Untrained]:
        given, devices = self.read(), self.step.devices
        trained, moments = given.trained, None
        if resumed:
            trained, mu, nu = (self._of_kind(kind, resumed.arrays) for kind in _KINDS)
            moments = Moments(np.int32(resumed.step), mu, nu)
        fixed, tables = devices.replicate((joined(given.fixed), given.tables))
        frozen = devices.replicate(self.model.as_read(joined(given.frozen)))
        state, drawn, rounded = self._start(fixed, *devices.replicate((trained, moments, seed)))
        return state, Untrained(frozen | fixed | drawn | rounded, fixed | drawn, tables)

    def snapshot(self, state: TrainState, untrained: Untrained) -> Params:
        """A copy of the model on every device, which later steps cannot donate away."""
        return untrained.fixed | self._snapshot(state.master, untrained.tables, self.used)

    def checkpoint_arrays(self, state: TrainState) -> ByLayer:
        devices, adam = self.step.devices, state.optimizer["adam"]
        gather = _gather_program(self.step.groups, devices)
        arrays = {
            f"{kind}.{name}": array
            for kind, shards in zip(_KINDS, (state.master, adam.mu, adam.nu), strict=True)
            for name, array in gather(shards).items()
        }
        return ByLayer(devices.localize(arrays))

    @cached_property
    def state_shapes(self) -> TrainState:
        return _state_shapes(self.step)

    @property
    def as_read_shapes(self) -> Params:
        return {
            name: jax.ShapeDtypeStruct(x.shape, self.model.dtype_of(name))
            for name, x in (self.like.fixed | self.like.frozen).items()
        }

    @property
    def snapshot_shapes(self) -> Params:
        stored = self.like.trained | self.like.fixed | self.like.tables
        return _shapes({name: x for name, x in stored.items() if name != OFFSET}, self.model)

    def lower_start(self) -> Any:
        """The program that makes a new run's state."""
        fixed, trained = (
            {name: x for name, x in part.items() if name not in self.drawn}
            for part in (_shapes(self.like.fixed, self.model), self.like.trained)
        )
        return self._start.lower(*self.step.devices.describe((fixed, trained, None, np.int32(0))))

    def lower_snapshot(self) -> Any:
        tables = self.step.devices.describe(self.like.tables)
        return self._snapshot.lower(self.state_shapes.master, tables, self.used)

    def _of_kind(self, kind: str, arrays: Mapping[str, Tensor]) -> Params:
        names = {name: f"{kind}.{name}" for name in self.step.groups.names}
        stacks = grouped(dict(arrays), names.values())
        return {name: stacks[stored] for name, stored in names.items()}

    @property
    def _start(self) -> Any:
        return _start_program(self.model, self.step, self.drawn)

    @property
    def _snapshot(self) -> Any:
        return _snapshot_program(self.step.groups, self.step.devices)


def _shapes(params: Params, model: Siamese) -> Params:
    """The shapes of these parameters once their layers are joined, in their stored precision."""
    dtypes = {name: variable.dtype for name, variable in model.variables.items()}
    return {n: jax.ShapeDtypeStruct(x.shape, dtypes.get(n, np.float32)) for n, x in params.items()}


# These are cached by value, so that the runs of a sweep share them.


@lru_cache(maxsize=8)
def _state_shapes(step: TrainStep) -> TrainState:
    params = {
        name: jax.ShapeDtypeStruct(spec.shape, np.float32)
        for group in step.groups
        for name, spec in zip(group.names, group.specs, strict=True)
    }
    build = partial(build_state, step.groups, step.optimizer, len(step.devices))
    return step.devices.describe(jax.eval_shape(build, params, None), sharded=True)


@lru_cache(maxsize=8)
def _start_program(model: Siamese, step: TrainStep, drawn: frozenset[str]) -> Any:
    """It gives the state, the fixed parameters that were drawn, and rounded copies of the rest."""
    groups, devices = step.groups, step.devices

    def start(
        fixed: Params, trained: Params, moments: Moments | None, seed: Tensor
    ) -> tuple[TrainState, Params, Params]:
        random = {name: x for name, x in model.initial(seed).items() if name in drawn}
        trained = random | joined(trained, jnp.stack)
        if moments:
            moments = Moments(
                moments.step, *(joined(x, jnp.stack) for x in (moments.mu, moments.nu))
            )
        state = build_state(groups, step.optimizer, len(devices), trained, moments)
        rounded = {n: x for n, x in model.as_read(fixed).items() if x.dtype != fixed[n].dtype}
        return state, {n: x for n, x in random.items() if n not in groups.names}, rounded

    return devices.jit(start, out_shardings=(devices.sharded, *[devices.replicated] * 2))


@lru_cache(maxsize=8)
def _snapshot_program(groups: ParamGroups, devices: Devices) -> Any:
    def snapshot(master: list[Tensor], tables: Params, used: Tensor) -> Params:
        params = by_name(groups, master)
        params.pop(OFFSET, None)
        for name, table in tables.items():
            params[name] = table.at[used].set(params[name], unique_indices=True)
        return params

    return devices.jit(snapshot, out_shardings=devices.replicated)


@lru_cache(maxsize=8)
def _gather_program(groups: ParamGroups, devices: Devices) -> Any:
    return devices.jit(partial(by_name, groups), out_shardings=devices.replicated)
