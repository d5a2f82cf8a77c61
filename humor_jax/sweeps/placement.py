"""This machine's devices, as the environment variables that show a process only one of them."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from humor_jax.errors import HumorJaxError

_FIRST_TPU_PORT = 8476


def worker_environments(workers: int | None) -> list[dict[str, str]]:
    """One for each worker: by default, for each device. Further workers share the devices."""
    # JAX holds every device that it has counted, so a process of its own counts them.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            platform, count = pool.submit(_count_devices).result()
        except RuntimeError as error:
            raise HumorJaxError(f"JAX could not start: {error}") from None
    return environments(platform, count, workers or count)


def environments(platform: str, devices: int, workers: int) -> list[dict[str, str]]:
    if platform == "cpu":
        return [{"JAX_NUM_CPU_DEVICES": "1"}] * workers
    if platform == "tpu":  # A chip serves one process at a time.
        chips = _visible("TPU_VISIBLE_CHIPS", devices)[:workers]
        return [_tpu_chip(chip, _FIRST_TPU_PORT + int(chip)) for chip in chips]
    gpus = _visible("CUDA_VISIBLE_DEVICES", devices)
    return [{"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} for worker in range(workers)]


def _visible(variable: str, count: int) -> list[str]:
    """A scheduler may have granted only some of the machine's devices, by number or by UUID."""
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
    import jax

    from humor_jax.runtime.accelerators import configure_backends

    configure_backends()
    devices = jax.local_devices()
    if devices[0].platform == "tpu":  # Some chips are two devices.
        return "tpu", len({tuple(device.coords) for device in devices})
    return devices[0].platform, len(devices)
