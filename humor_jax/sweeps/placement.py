"""Choosing how many workers to start, and the environment that shows each one a single device."""

import json
import os
import subprocess
import sys
from collections.abc import Callable

import jax

from humor_jax.errors import HumorJaxError
from humor_jax.runtime.accelerators import configure_backends, memory_fraction

_FIRST_TPU_PORT = 8476
_QUERY = ["nvidia-smi", "--query-gpu=compute_mode,memory.free", "--format=csv,noheader,nounits"]


def worker_environments(
    workers: int | None, cell_bytes: Callable[[], float]
) -> list[dict[str, str]]:
    """The environment variables of each worker. Workers are dealt out over the devices in turn.

    By default each device gets one worker. A GPU gets two if it has room for two cells of
    `cell_bytes` each, so that it is kept busy while one of them reads, compiles or saves.
    """
    platform, count = _count_devices()
    if workers is None:
        has_room = platform == "gpu" and (room := _shareable_bytes()) and 2 * cell_bytes() <= room
        workers = 2 * count if has_room else count
    return environments(platform, count, workers)


def environments(platform: str, devices: int, workers: int) -> list[dict[str, str]]:
    if platform == "cpu":
        return [{"JAX_NUM_CPU_DEVICES": "1"}] * workers
    if platform == "tpu":  # A chip serves one process at a time.
        chips = _visible("TPU_VISIBLE_CHIPS", devices)[:workers]
        return [_tpu_chip(chip, _FIRST_TPU_PORT + int(chip)) for chip in chips]
    gpus = _visible("CUDA_VISIBLE_DEVICES", devices)
    return [{"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} for worker in range(workers)]


def _shareable_bytes() -> float:
    """How much memory two processes can share on each GPU. It is 0 unless every GPU admits two.

    A card in an exclusive compute mode refuses a second process, and JAX's preallocation leaves no
    room for one. A MIG slice is not shared, because nvidia-smi reports on the whole card.
    """
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() not in ("false", "0")
    if preallocates or "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
        return 0
    try:
        listing = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=30)
        cards = [line.split(", ") for line in listing.stdout.splitlines()]
        free_mib = min(int(free) if mode == "Default" else 0 for mode, free in cards)
    except (OSError, subprocess.SubprocessError, ValueError):
        return 0
    return free_mib * 2**20 * memory_fraction()


def _visible(variable: str, count: int) -> list[str]:
    """The devices' ids. A scheduler may have granted only some of them, by number or by UUID."""
    granted = os.environ.get(variable)
    return granted.replace(" ", "").split(",")[:count] if granted else [*map(str, range(count))]


def _tpu_chip(chip: str, port: int) -> dict[str, str]:
    return {
        "TPU_VISIBLE_CHIPS": chip,
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
        "TPU_PROCESS_PORT": str(port),
        "CLOUD_TPU_TASK_ID": "0",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }


def _count_devices() -> tuple[str, int]:
    """Return the platform and the number of devices.

    A subprocess finds them out. If this process started JAX's backend, it would keep the devices
    that the workers need.
    """
    process = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True)
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise HumorJaxError(f"JAX could not start: {cause}")
    platform, count = json.loads(process.stdout.splitlines()[-1])
    return platform, count


def _print_devices() -> None:
    configure_backends()
    devices = jax.local_devices()
    platform = devices[0].platform
    # Some TPU chips appear as two devices, and a worker takes a whole chip.
    count = len({tuple(device.coords) for device in devices}) if platform == "tpu" else len(devices)
    print(json.dumps([platform, count]))


if __name__ == "__main__":
    _print_devices()
