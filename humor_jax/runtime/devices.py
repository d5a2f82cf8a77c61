"""The devices of a job, and mapping a per-device function over them."""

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

AXIS = "batch"

# Without these, XLA times candidate kernels for every product and fusion as it compiles for a GPU.
UNTUNED = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
}
# Assumed, not timed: tuning takes a minute and saves a tenth, on a card that sustains 150 TFLOP/s.
_FLOPS_THAT_REPAY_TUNING = 600 * 150e12
_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Devices:
    """One named axis over which batches and the optimiser's state are split."""

    members: tuple[Any, ...]
    method: str = "shard_map"
    autotune: bool = False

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

    @property
    def is_gpu(self) -> bool:
        return self.members[0].platform == "gpu"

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
        return Devices(tuple(self.members[i] for i in self.own), autotune=self.autotune)

    @cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @cached_property
    def sharded(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def precision(self, setting: str) -> str:
        """What `train.precision` comes to. NVIDIA's cards have bfloat16 units from 8.0 on."""
        if setting != "auto":
            return setting
        if self.is_cpu:
            return "bfloat16" if _cpu_has_bfloat16() else "float32"
        capability = str(getattr(self.members[0], "compute_capability", ""))
        return "float32" if re.match(r"[0-7]\.", capability) else "bfloat16"

    def tuned(self, setting: bool | str, flops: float) -> Self:
        """These devices as `train.autotune` sets them up, for work of `flops` over all of them."""
        repays = flops / len(self) > _FLOPS_THAT_REPAY_TUNING
        wanted = repays if setting == "auto" else bool(setting)
        return replace(self, autotune=self.is_gpu and wanted)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit` with our compiler options, which thus never reach a host program's own code."""
        return jax.jit(function, compiler_options=self._compiler_options, **options)

    @property
    def _compiler_options(self) -> dict[str, Any] | None:
        return UNTUNED if self.is_gpu and not self.autotune else None

    def replicate(self, tree: Any) -> Any:
        if len(self.own) == len(self):
            return jax.device_put(tree, self.replicated)
        return jax.make_array_from_process_local_data(
            self.replicated, jax.tree.map(np.asarray, tree)
        )

    def shard(self, tree: Any) -> Any:
        """Put host arrays, whose leading axis runs over `own`, on those devices."""
        if len(self.own) == len(self):
            return jax.device_put(tree, self.sharded)
        return jax.make_array_from_process_local_data(self.sharded, tree)

    def describe(self, tree: Any, sharded: bool = False) -> Any:
        """The shapes and shardings that `replicate` or `shard` would give, to compile for."""

        def one(x: Any) -> jax.ShapeDtypeStruct:
            if sharded:
                return jax.ShapeDtypeStruct(
                    (len(self), *x.shape[1:]), x.dtype, sharding=self.sharded
                )
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated)

        return jax.tree.map(one, tree)

    def localize(self, tree: Any) -> Any:
        """View replicated arrays as arrays of `local`, without a copy."""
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
        """Compile a function written for one device, which sums over `AXIS` itself.

        Arguments are replicated, or `sharded` along a leading axis that the function does not
        see. Its result must be the same on every device. If it `carries`, it returns its first
        argument anew ahead of that result, and the old one is donated.
        """
        donated = (0,) if carries else ()
        if self.method == "pmap":
            mapped = jax.pmap(
                function,
                AXIS,
                in_axes=tuple(0 if split else None for split in sharded),
                out_axes=(0, None) if carries else None,
                devices=self.members,
                donate_argnums=donated,
            )
            # pmap takes no compiler options of its own.
            return self.jit(mapped, donate_argnums=donated) if self._compiler_options else mapped

        def on_device(*arguments: Any) -> Any:
            own = (
                jax.tree.map(lambda x: x[0], argument) if split else argument
                for argument, split in zip(arguments, sharded, strict=True)
            )
            result = function(*own)
            return (jax.tree.map(lambda x: x[None], result[0]), result[1]) if carries else result

        inputs = tuple(self.sharded if split else self.replicated for split in sharded)
        outputs = (self.sharded, self.replicated) if carries else self.replicated
        in_specs, out_specs = jax.tree.map(lambda sharding: sharding.spec, (inputs, outputs))
        # With check_vma, gradients would be summed implicitly here but not under pmap.
        mapped = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )
        return self.jit(mapped, in_shardings=inputs, out_shardings=outputs, donate_argnums=donated)


def _cpu_has_bfloat16() -> bool:
    """Whether it multiplies bfloat16 in hardware, and XLA's flags leave it free to."""
    if re.search(r"xla_cpu_max_isa=(?!\w*(BF16|AMX))", os.environ.get("XLA_FLAGS", "")):
        return False
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
