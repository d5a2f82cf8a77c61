"""Preparing the process that a job runs in, and describing its machine and library versions."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

import jax

from humor_jax.errors import HumorJaxError
from humor_jax.runtime.accelerators import configure_backends
from humor_jax.runtime.compilation_cache import keep_compiled_programs
from humor_jax.version import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "numpy")

log = logging.getLogger("humor_jax")


class _StderrHandler(logging.StreamHandler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it while it is up."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def prepare() -> None:
    """Set up logging, GPU memory and the compilation cache, wherever the user has not done so."""
    if not log.handlers and log.level == logging.NOTSET:
        log.addHandler(_StderrHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
    configure_backends()
    keep_compiled_programs()


def is_terminal() -> bool:
    """Whether a progress bar can be drawn on standard error, which a process may lack."""
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
        if not (exhausted or isinstance(error, MemoryError)):
            raise
        raise HumorJaxError(
            "Out of memory. Raising train.accumulation or setting train.remat=true saves memory "
            "without changing the batch. Otherwise set lora.rank, or lower train.batch_size or "
            "kernel.exact_rows."
        ) from error


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), "humor-jax": __version__} | {
        name: metadata.version(name) for name in _LIBRARIES
    }


def hardware() -> str:
    devices = jax.devices()
    if devices[0].platform != "cpu":
        return f"{len(devices)} x {devices[0].device_kind}"

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} CPU cores ({names[0] if names else platform.machine()})"
