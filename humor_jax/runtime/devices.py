"""The devices of a job: placing arrays on them, and mapping a per-device function over them."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from humor_jax.errors import HumorJaxError
from humor_jax.runtime.forks import refuse_forked_child

AXIS = "batch"

# By default, XLA times candidate kernels as it compiles for a GPU. These options turn that off for
# cuBLASLt's algorithms, for Triton's matrix products and for other fusions, in that order.
UNTUNED = {
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
}
# This assumes, without a timing, that tuning takes a minute and saves a tenth of each step on a
# card that sustains 150 TFLOP/s.
_FLOPS_THAT_REPAY_TUNING = 600 * 150e12
_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Devices:
    """Some devices along one named axis, over which batches and optimiser state are sharded."""

    members: tuple[Any, ...]
    method: str = "shard_map"
    autotune: bool = False

    @classmethod
    def choose(cls, count: int | None = None, method: str = "shard_map") -> Self:
        refuse_forked_child()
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

    @property
    def is_gpu(self) -> bool:
        return self.members[0].platform == "gpu"

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    @cached_property
    def own(self) -> list[int]:
        """The positions along the axis of the devices that belong to this process."""
        here = jax.process_index()
        return [i for i, device in enumerate(self.members) if device.process_index == here]

    @cached_property
    def local(self) -> "Devices":
        return Devices(tuple(self.members[i] for i in self.own), autotune=self.autotune)

    @cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @cached_property
    def sharded(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def precision(self, setting: str) -> str:
        """Resolve `train.precision`. `auto` is bfloat16 wherever the hardware multiplies in it.

        NVIDIA's cards do so from compute capability 8.0 on.
        """
        if setting != "auto":
            return setting
        if self.is_cpu:
            return "bfloat16" if _cpu_has_bfloat16() else "float32"
        capability = str(getattr(self.members[0], "compute_capability", ""))
        return "float32" if re.match(r"[0-7]\.", capability) else "bfloat16"

    def tuned(self, setting: bool | str, flops: float) -> Self:
        """Apply `train.autotune`. `auto` tunes only if the job's total `flops` will repay that."""
        repays = flops / len(self) > _FLOPS_THAT_REPAY_TUNING
        wanted = repays if setting == "auto" else bool(setting)
        return replace(self, autotune=self.is_gpu and wanted)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Call `jax.jit` with our compiler options.

        The options are set for each program, because XLA_FLAGS would affect the user's code too.
        """
        untuned = self.is_gpu and not self.autotune
        return jax.jit(function, compiler_options=UNTUNED if untuned else None, **options)

    def replicate(self, tree: Any) -> Any:
        if len(self.own) == len(self):
            return jax.device_put(tree, self.replicated)
        return jax.make_array_from_process_local_data(
            self.replicated, jax.tree.map(np.asarray, tree)
        )

    def shard(self, tree: Any) -> Any:
        """Split host arrays along their leading axis, which has one entry for each of `own`."""
        if len(self.own) == len(self):
            return jax.device_put(tree, self.sharded)
        return jax.make_array_from_process_local_data(self.sharded, tree)

    def describe(self, tree: Any, sharded: bool = False) -> Any:
        """Return the shapes and shardings that `replicate` or `shard` would give, for lowering."""

        def one(x: Any) -> jax.ShapeDtypeStruct:
            if sharded:
                return jax.ShapeDtypeStruct(
                    (len(self), *x.shape[1:]), x.dtype, sharding=self.sharded
                )
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated)

        return jax.tree.map(one, tree)

    def localize(self, tree: Any) -> Any:
        """View replicated arrays as arrays on this process's devices alone, without a copy."""
        if len(self.own) == len(self):
            return tree
        return jax.tree.map(
            lambda x: jax.make_array_from_single_device_arrays(
                x.shape, self.local.replicated, [shard.data for shard in x.addressable_shards]
            ),
            tree,
        )

    def map(
        self, function: Callable[..., Any], sharded: Sequence[bool], carries: bool = False
    ) -> Any:
        """Jit a function that is written for one device, and run it on all of them.

        `sharded` has a flag for each argument. A flagged argument is split along a leading axis
        that the function does not see, and the others are replicated. The function does its own
        sums over `AXIS`, and its result must be equal on every device. With `carries`, its first
        argument is a state, which is donated, and it returns the new state and that result.
        """
        inputs = tuple(self.sharded if split else self.replicated for split in sharded)
        outputs = (self.sharded, self.replicated) if carries else self.replicated

        def on_device(*arguments: Any) -> Any:
            own = (
                jax.tree.map(lambda x: x[0], argument) if split else argument
                for argument, split in zip(arguments, sharded, strict=True)
            )
            result = function(*own)
            return (jax.tree.map(lambda x: x[None], result[0]), result[1]) if carries else result

        # Jitting pmap's result directly would copy its `lower` method, which has no compiler
        # options, over jit's own. This plain function has no such method to copy.
        def pmapped(*arguments: Any) -> Any:
            in_axes = tuple(0 if split else None for split in sharded)
            axes: Any = {"in_axes": in_axes, "out_axes": (0, None) if carries else None}
            return jax.pmap(function, AXIS, devices=self.members, **axes)(*arguments)

        in_specs, out_specs = jax.tree.map(lambda sharding: sharding.spec, (inputs, outputs))
        # With check_vma, shard_map would sum the gradients implicitly, which pmap does not do.
        shard_mapped = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )
        return self.jit(
            pmapped if self.method == "pmap" else shard_mapped,
            in_shardings=inputs,
            out_shardings=outputs,
            donate_argnums=(0,) if carries else (),
        )


def _cpu_has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions, and XLA_FLAGS does not forbid their use."""
    if re.search(r"xla_cpu_max_isa=(?!\w*(BF16|AMX))", os.environ.get("XLA_FLAGS", "")):
        return False
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
