"""The hardware that a plan is for: the devices at hand, or a GPU that is described to XLA."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import jax
import psutil
from jax.experimental import topologies

from humor_jax.benchmark.arithmetic import bandwidth, ceiling
from humor_jax.benchmark.hlo import Launch
from humor_jax.errors import HumorJaxError, suggestion
from humor_jax.runtime import accelerators, host
from humor_jax.runtime.devices import Devices

_LAUNCH_SECONDS = 2e-6  # This is assumed. It is about the gap between kernels in a CUDA graph.


class Card(NamedTuple):
    """A GPU's figures from NVIDIA's data sheets. Rates are peaks for dense products."""

    name: str
    capability: tuple[int, int]
    cores: int  # Streaming multiprocessors.
    units: int  # Float32 units in each core.
    threads: int  # Resident threads in each core.
    shared_kb: int  # Shared memory in each core.
    l2_mb: int
    gigahertz: float
    memory: float
    bandwidth: float
    link: float  # Bytes a second to the other cards.
    bfloat16: float  # FLOP/s.


CARDS = {
    "h100": Card("H100 80GB", (9, 0), 132, 128, 2048, 228, 50, 1.98, 85e9, 3352e9, 450e9, 989e12),
    "a100": Card("A100 80GB", (8, 0), 108, 64, 2048, 164, 40, 1.41, 85e9, 2039e9, 300e9, 312e12),
    "l4": Card("L4", (8, 9), 58, 128, 1536, 100, 48, 2.04, 24e9, 300e9, 32e9, 121e12),
}


class Hardware(NamedTuple):
    """Devices to compile for, with the memory and the rates of one of them."""

    name: str
    devices: Devices
    memory: float  # The bytes that XLA may allocate, which on a GPU is less than the card has.
    flops: Callable[[str], float]  # The FLOP/s in a given precision.
    bandwidth: float
    link: float
    compiler_options: dict[str, Any] | None = None

    def seconds(self, kernels: Iterable[Launch], precision: str) -> dict[str, float]:
        """Estimate the kernels' time, split by its cause.

        Each kernel takes the longer of the times that its arithmetic and its memory traffic need.
        """
        total: Any = Counter()
        for kernel in kernels:
            computing, moving = kernel.flops / self.flops(precision), kernel.moved / self.bandwidth
            cause = "arithmetic" if computing > moving else "memory traffic"
            total[cause] += max(computing, moving)
            total["exchange"] += kernel.exchanged / self.link
            total["launches"] += _LAUNCH_SECONDS
        return total


def at_hand(count: int | None, method: str) -> Hardware:
    """This machine's devices, with rates measured now. CPU devices share the machine's rates."""
    devices = Devices.choose(count, method)
    sharing = len(devices) if devices.is_cpu else 1
    statistics, traffic = devices.members[0].memory_stats(), bandwidth() / sharing
    memory = psutil.virtual_memory().total / sharing
    return Hardware(
        host.hardware() if devices.is_cpu else f"{len(devices)} x {devices.members[0].device_kind}",
        devices,
        statistics["bytes_limit"] if statistics else memory,
        cache(lambda precision: ceiling(precision) / sharing),
        traffic,
        traffic / 8,  # The link is assumed to be this much slower than memory, as NVLink is.
    )


def described(name: str, count: int, method: str) -> Hardware:
    """Describe `count` GPUs of a kind in `CARDS`, which XLA can compile for without having them."""
    if name.lower() not in CARDS:
        raise HumorJaxError(f"--for takes {', '.join(CARDS)}, not {name}.{suggestion(name, CARDS)}")
    card = CARDS[name.lower()]
    jax.devices()  # This makes JAX load its plugins.
    try:
        topology = topologies.get_topology_desc(
            name, "cuda", target_config=_target_config(card), topology=f"1x1x{count}"
        )
    except (RuntimeError, NotImplementedError) as error:
        raise missing_compiler(error) from None
    rates = {"bfloat16": card.bfloat16, "float32": 2e9 * card.cores * card.units * card.gigahertz}
    return Hardware(
        f"{count} x NVIDIA {card.name}",
        Devices(tuple(topology.devices), method),
        card.memory * accelerators.memory_fraction(),
        rates.__getitem__,
        card.bandwidth,
        card.link,
        {"xla_gpu_enable_triton_gemm": False},  # Triton's products need a device to tune on.
    )


def missing_compiler(cause: Exception) -> HumorJaxError:
    return HumorJaxError(
        "--for needs XLA's GPU compiler and ptxas. On Linux, the extra `plan` installs them: "
        f'pip install ".[plan]". JAX said: {str(cause).splitlines()[0]}'
    )


def _target_config(card: Card) -> str:
    """The card as XLA's GpuTargetConfigProto, in the protobuf text format."""
    figures = {
        "core_count": card.cores,
        "fpus_per_core": card.units,
        "clock_rate_ghz": card.gigahertz,
        "threads_per_core_limit": card.threads,
        "shared_memory_per_core": card.shared_kb << 10,
        "shared_memory_per_block_optin": card.shared_kb - 1 << 10,
        "l2_cache_size": card.l2_mb << 20,
        "device_memory_size": int(card.memory),
        "memory_bandwidth": int(card.bandwidth),
        # These limits are the same on every card since Volta.
        **{"threads_per_warp": 32, "threads_per_block_limit": 1024},
        **{"shared_memory_per_block": 48 << 10, "block_dim_limit_x": 2**31 - 1},
        **dict.fromkeys(["block_dim_limit_y", "block_dim_limit_z"], 65535),
        **dict.fromkeys(["registers_per_core_limit", "registers_per_block_limit"], 65536),
    }
    fields = " ".join(f"{key}: {value}" for key, value in figures.items())
    major, minor = card.capability
    return (
        f"gpu_device_info {{ cuda_compute_capability {{ major: {major} minor: {minor} }}"
        f' {fields} }} platform_name: "CUDA" device_description_str: "NVIDIA {card.name}"'
        " dnn_version_info { major: 9 minor: 12 }"
    )
