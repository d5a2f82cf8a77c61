"""The devices of a job, and mapping a per-device function over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from humor_jax.errors import HumorJaxError

AXIS = "batch"


@dataclass(frozen=True)
class Devices:
    """One named axis over which batches are split and parameters are replicated."""

    members: tuple[Any, ...]
    method: str = "shard_map"

    @classmethod
    def choose(cls, count: int | None = None, method: str = "shard_map") -> Self:
        available = jax.devices()
        if jax.process_count() > 1 and (method == "pmap" or count):
            raise HumorJaxError(
                "Several processes need train.parallel=shard_map and train.devices unset."
            )
        if count and count > len(available):
            raise HumorJaxError(f"{count} devices were asked for, but JAX sees {len(available)}.")
        return cls(tuple(available[:count]), method)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def is_cpu(self) -> bool:
        return self.members[0].platform == "cpu"

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    @cached_property
    def own(self) -> list[int]:
        """The positions along the axis that this process feeds."""
        here = jax.process_index()
        return [i for i, device in enumerate(self.members) if device.process_index == here]

    @cached_property
    def local(self) -> "Devices":
        return Devices(tuple(self.members[i] for i in self.own))

    @cached_property
    def _replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @cached_property
    def _split(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def precision(self, setting: str) -> str:
        if setting != "auto":
            return setting
        return "float32" if self.is_cpu else "bfloat16"

    def replicate(self, tree: Any) -> Any:
        if len(self.own) == len(self):
            return jax.device_put(tree, self._replicated)
        return jax.make_array_from_process_local_data(
            self._replicated, jax.tree.map(np.asarray, tree)
        )

    def split(self, tree: Any) -> Any:
        """Ready host arrays, whose leading axis runs over `own`, for a mapped function."""
        if len(self.own) == len(self):
            return tree  # The call transfers NumPy arrays itself, for less than device_put.
        return jax.make_array_from_process_local_data(self._split, tree)

    def localize(self, tree: Any) -> Any:
        """View replicated arrays as arrays of `local`, without a copy."""
        if len(self.own) == len(self):
            return tree
        return jax.tree.map(
            lambda x: jax.make_array_from_single_device_arrays(
                x.shape, self.local._replicated, [shard.data for shard in x.addressable_shards]
            ),
            tree,
        )

    def map(self, function: Callable[..., Any], donate: bool = False) -> Callable[..., Any]:
        """Compile `function(carried, shared, share)`, written for one device.

        `carried` (donated on request) and `shared` are replicated, and `share` is split along
        its leading axis. Collectives over `AXIS` must leave the result the same everywhere.
        """
        donated = (0,) if donate else ()
        if self.method == "pmap":
            return jax.pmap(
                function,
                AXIS,
                in_axes=(None, None, 0),
                out_axes=None,
                devices=self.members,
                donate_argnums=donated,
            )

        def on_device(carried: Any, shared: Any, share: Any) -> Any:
            return function(carried, shared, jax.tree.map(lambda x: x[0], share))

        # With check_vma, gradients would be summed implicitly here but not under pmap.
        mapped = jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec(AXIS)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
        return jax.jit(
            mapped,
            in_shardings=(self._replicated, self._replicated, self._split),
            out_shardings=self._replicated,
            donate_argnums=donated,
        )
