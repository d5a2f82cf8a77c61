"""The process that a job runs in: its logging, compilation cache and machine."""

import logging
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

import jax

from humor_jax.errors import HumorJaxError
from humor_jax.files import cache_folder

_LIBRARIES = (
    *("humor-jax", "jax", "jaxlib", "flax", "optax"),
    *("orbax-checkpoint", "tokenizers", "numpy"),
)

log = logging.getLogger("humor_jax")


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, since a progress bar replaces it to keep lines apart."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@cache
def prepare() -> None:
    """Log to standard error and keep compiled programs, unless the host program has chosen."""
    if not log.handlers and log.level == logging.NOTSET:
        log.addHandler(_CurrentStderr())
        log.setLevel(logging.INFO)
        log.propagate = False
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if jax.distributed.is_initialized() and jax.default_backend() == "cpu":
        # Only the first process would find its program there. Under jax 0.12, a sum between a
        # cached program and a freshly compiled one can hang.
        jax.config.update("jax_enable_compilation_cache", False)


def warn_of_idle_gpu() -> None:
    present = shutil.which("nvidia-smi") or Path("/dev/nvidia0").exists()
    if present and jax.default_backend() == "cpu":
        log.warning(
            "This machine seems to have an NVIDIA GPU, but JAX is using the CPU. "
            'Install the cuda extra: pip install ".[cuda]"'
        )


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
        if not (exhausted or isinstance(error, MemoryError)):
            raise
        raise HumorJaxError(
            "Out of memory. Raise train.accumulation or set train.remat=true, which keep the "
            "recipe's mathematics; or lower train.batch_size or kernel.exact_rows."
        ) from error


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {n: metadata.version(n) for n in _LIBRARIES}


def hardware() -> str:
    devices = jax.devices()
    if devices[0].platform != "cpu":
        return f"{len(devices)} x {devices[0].device_kind}"

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} CPU cores ({names[0] if names else platform.machine()})"
