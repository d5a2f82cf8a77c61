"""The arrays that a run keeps on its devices, and how they get there and back.

    host, one array for each layer                    devices
    ------------------------------                    -------
                           fixed ---- stacked -----> Constants.fixed    (in the run's precision)
    Parameters.read ---<
                           trained -- stacked, -----> TrainState.master  (float32; each device
                                      grouped          |     ^            holds one shard)
    checkpoints/latest ---------------^                |     | Adam
                                                       v     |
                                             TrainState.working          (a whole bfloat16 copy,
                                                       |     |            which the model reads)
                                                       +-> gradients

    checkpoints/best   <-- by_layer -- Weights.snapshot(master), with the stored fixed parameters
    checkpoints/latest <-- by_layer -- Weights.resumable(master and Adam's moments)

*Stacked* means that the layers of a scan are joined into one array (`models/stacks.py`), and
*grouped* means that small arrays are concatenated for the optimiser (`groups.py`). Both are undone
before anything is written, so a checkpoint does not depend on the devices or on the scan. A run in
float32, or on a single CPU device, has no working copy: its model reads the master weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import ShapeDtypeStruct
from numpy.typing import NDArray

from humor_jax.batching.batch import Params, Tensor
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import layer_names, layer_shapes, stacked
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runtime.devices import Devices
from humor_jax.training.groups import ParamGroups
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.parameters import Parameters

# With `train.source_offset`, this parameter learns how much higher FunLines is graded. It is
# trained and can be resumed, but it is not part of the stored model.
OFFSET = "training.offset"

# A resumable checkpoint holds three arrays for each trained parameter, under these prefixes.
_PREFIXES = ("params.", "mu.", "nu.")


class TrainState(NamedTuple):
    """Everything that a step changes. Outside a step, each array has a leading device axis."""

    step: Tensor
    master: list[Tensor]  # This device's shard of each group of parameters, in float32.
    optimizer: Any  # The Optax state for those shards.
    working: list[Tensor | None]  # Each whole group in bfloat16, or None if it is read in float32.


class Constants(NamedTuple):
    """Everything that stays unchanged on the devices for the whole run."""

    fixed: Params  # The parameters that are not trained.
    tables: Params  # Whole embedding tables, into which a snapshot writes the trained rows.
    cached: Tensor | None  # A frozen encoder's pooled vectors for every training span.
    schedule: Schedule


class _Moments(NamedTuple):
    """Adam's state as a checkpoint holds it."""

    step: Tensor
    mu: Params
    nu: Params


@dataclass(frozen=True)
class Weights:
    """Moves a run's parameters to the devices, and brings them back for validation and saving."""

    parameters: Parameters
    model: Siamese
    groups: ParamGroups
    optimizer: Optimizer
    devices: Devices

    def load(
        self, schedule: Schedule, cached: NDArray | None, resumed: Checkpoint | None
    ) -> tuple[TrainState, Constants]:
        """Put a new run's first state on the devices, or the state that `resumed` holds."""
        parameters, replicate = self.parameters, self.devices.replicate
        tables = parameters.read(parameters.tables)
        if resumed:
            trained, mu, nu = (self._saved(resumed.arrays, prefix) for prefix in _PREFIXES)
            moments = _Moments(np.int32(resumed.step), mu, nu)
        else:
            shapes = {n: x for n, x in self._undrawn_trained.items() if n not in tables}
            trained, moments = parameters.read(shapes), None
            for name, table in tables.items():
                trained[name] = self._padded(name, table[parameters.used_tokens])
        state, fixed = self._start(*replicate((trained, moments, schedule.seed)))
        return state, Constants(fixed | self._load_fixed(), *replicate((tables, cached, schedule)))

    def snapshot(self, state: TrainState, constants: Constants) -> Params:
        """Copy the trained parameters out of the state, which the next step will donate."""
        return self._snapshot(state.master, constants.tables, self._table_rows)

    def stored(self, snapshot: Params, constants: Constants) -> Params:
        """Return what a best checkpoint holds: the snapshot and the stored fixed parameters."""
        parameters = self.parameters
        drawn = {name: constants.fixed[name] for name in parameters.drawn & parameters.fixed.keys()}
        others = parameters.fixed.keys() - parameters.drawn - parameters.unstored
        # The host's copies are saved, because those on the devices may be rounded to bfloat16.
        given = {layer: parameters.given[layer] for name in others for layer in layer_names(name)}
        return given | self.devices.localize(drawn | snapshot)

    def resumable(self, state: TrainState) -> Params:
        """Copy out the arrays from which `load` can resume, on any number of devices."""
        adam, gather = state.optimizer["adam"], _gather_program(self.groups, self.devices)
        arrays = {
            prefix + name: array
            for prefix, shards in zip(_PREFIXES, (state.master, adam.mu, adam.nu), strict=True)
            for name, array in gather(shards).items()
        }
        return self.devices.localize(arrays)

    # The next four members work from the arrays' shapes alone, so that programs can be compiled
    # before any weights have been read.

    @cached_property
    def state_shapes(self) -> TrainState:
        return _state_shapes(self.groups, self.optimizer, self.devices)

    @property
    def model_shapes(self) -> Params:
        """The shapes of the fixed parameters together with a snapshot, which validation reads."""
        parameters = self.parameters
        trained = {n: x for n, x in _float32_shapes(self.groups).items() if n != OFFSET}
        return {**parameters.fixed, **trained, **parameters.tables}

    def lower_start(self) -> Any:
        shapes = layer_shapes({name: x.shape for name, x in self._undrawn_trained.items()})
        trained = {name: ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
        return self._start.lower(*self.devices.describe((trained, None, np.int32(0))))

    def lower_snapshot(self) -> Any:
        tables = self.devices.describe(dict(self.parameters.tables))
        return self._snapshot.lower(self.state_shapes.master, tables, self._table_rows)

    def _load_fixed(self) -> Params:
        parameters = self.parameters
        fixed: Params = {}
        wanted = {name: x for name, x in parameters.fixed.items() if name not in parameters.drawn}
        on_host = parameters.read(wanted)
        for name in wanted:  # Each array is freed once it is copied, so none is held twice.
            layers = {layer: on_host.pop(layer) for layer in layer_names(name)}
            fixed |= jax.block_until_ready(self.devices.replicate(stacked(layers, [name])))
        return fixed

    def _saved(self, arrays: Mapping[str, Tensor], prefix: str) -> Params:
        names = [layer for name in self.groups.names for layer in layer_names(name)]
        params = {name: arrays[prefix + name] for name in names}
        used = len(self.parameters.used_tokens)  # The checkpoint's tables may be padded otherwise.
        return params | {n: self._padded(n, params[n][:used]) for n in self.parameters.tables}

    def _padded(self, name: str, rows: NDArray) -> NDArray:
        """Add rows of zeros to the trained part of an embedding table, up to its compiled size."""
        return np.pad(rows, [(0, self.parameters.trained[name].shape[0] - len(rows)), (0, 0)])

    @cached_property
    def _table_rows(self) -> dict[str, NDArray]:
        """For each table, the token id of each trained row. Padding has ids beyond the table."""
        used, rows = self.parameters.used_tokens, {}
        for name, table in self.parameters.tables.items():
            padding = np.arange(self.parameters.trained[name].shape[0] - len(used))
            rows[name] = np.append(used, table.shape[0] + padding).astype(np.int32)
        return rows

    @property
    def _undrawn_trained(self) -> dict[str, ShapeDtypeStruct]:
        drawn = self.parameters.drawn
        return {name: x for name, x in _float32_shapes(self.groups).items() if name not in drawn}

    @property
    def _start(self) -> Any:
        drawn = self.parameters.drawn
        return _start_program(self.model, drawn, self.groups, self.optimizer, self.devices)

    @property
    def _snapshot(self) -> Any:
        return _snapshot_program(self.groups, self.devices)


def _build_state(
    groups: ParamGroups,
    optimizer: Optimizer,
    devices: int,
    params: Params,
    moments: _Moments | None,
) -> TrainState:
    """Group and shard the parameters, and add Adam's state and the working copies.

    This function runs under `jit`, so the zeros and the bfloat16 copies are made on the devices.
    """

    def whole_groups(by_name: Params) -> list[Tensor]:
        return groups.pack(stacked(by_name, groups.names, jnp.stack), devices)

    def shards(arrays: list[Tensor]) -> list[Tensor]:
        return [x.reshape(devices, len(x) // devices, *x.shape[1:]) for x in arrays]

    whole = whole_groups(params)
    master, steps = shards(whole), jnp.full(devices, moments.step if moments else 0, jnp.int32)
    state = jax.vmap(optimizer.chain(groups, 0.0).init)(master)
    if moments:
        mu, nu = (shards(whole_groups(moment)) for moment in (moments.mu, moments.nu))
        state["adam"] = optax.ScaleByAdamState(steps, mu, nu)
    working = [
        None if g.dtype == "float32" else jnp.broadcast_to(x.astype(g.dtype), (devices, *x.shape))
        for g, x in zip(groups, whole, strict=True)
    ]
    return TrainState(steps, master, state, working)


def _by_name(groups: ParamGroups, shards: list[Tensor]) -> Params:
    """Join the devices' shards of each group, and split the groups into named parameters."""
    return groups.unpack([jax.lax.collapse(array, 0, 2) for array in shards])


def _float32_shapes(groups: ParamGroups) -> dict[str, ShapeDtypeStruct]:
    return {
        name: ShapeDtypeStruct(spec.shape, np.float32)
        for group in groups
        for name, spec in zip(group.names, group.specs, strict=True)
    }


# The functions below are cached by the values of their arguments, so that the runs of a sweep
# share what has been traced and compiled.


@lru_cache(maxsize=8)
def _state_shapes(groups: ParamGroups, optimizer: Optimizer, devices: Devices) -> TrainState:
    build = partial(_build_state, groups, optimizer, len(devices))
    return devices.describe(jax.eval_shape(build, _float32_shapes(groups), None), sharded=True)


@lru_cache(maxsize=8)
def _start_program(
    model: Siamese,
    drawn: frozenset[str],
    groups: ParamGroups,
    optimizer: Optimizer,
    devices: Devices,
) -> Any:
    """Jit a function that returns the first state, and any random parameters that stay fixed."""

    def start(trained: Params, moments: _Moments | None, seed: Tensor) -> tuple[TrainState, Params]:
        random = {name: x for name, x in model.initial(seed).items() if name in drawn}
        params = trained if moments else random | trained
        state = _build_state(groups, optimizer, len(devices), params, moments)
        return state, {name: x for name, x in random.items() if name not in groups.names}

    return devices.jit(start, out_shardings=(devices.sharded, devices.replicated))


@lru_cache(maxsize=8)
def _snapshot_program(groups: ParamGroups, devices: Devices) -> Any:
    def snapshot(master: list[Tensor], tables: Params, rows: Params) -> Params:
        params = _by_name(groups, master)
        params.pop(OFFSET, None)
        for name, table in tables.items():
            params[name] = table.at[rows[name]].set(params[name], unique_indices=True, mode="drop")
        return params

    return devices.jit(snapshot, out_shardings=devices.replicated)


@lru_cache(maxsize=8)
def _gather_program(groups: ParamGroups, devices: Devices) -> Any:
    return devices.jit(partial(_by_name, groups), out_shardings=devices.replicated)
