"""Configuring JAX's GPU backend, and telling the user why a GPU or a TPU is not being used."""

import logging
import os
import shutil
from importlib import metadata

import jax

from humor_jax.errors import HumorJaxError

_NVIDIA_DEVICES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # JAX looks for these files.
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_MEMORY_FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
# We leave a little of the card for CUDA's own context, its libraries and its graphs.
_XLA_FRACTION, _OUR_FRACTION = 0.75, 0.92
_EXTRAS = 'pip install ".[cuda]", or ".[cuda12]" for a card or a driver too old for CUDA 13'

log = logging.getLogger(__name__)

_plugin_failures: list[str] = []


def configure_backends() -> None:
    """Set JAX's defaults for GPUs. It has no effect once JAX has looked for devices."""
    if not _chosen_fraction():
        # JAX would take three quarters of a GPU at once, and leave too little for a second process.
        # Without preallocation that fraction becomes a hard cap, so it is raised.
        os.environ.setdefault(_PREALLOCATE, "false")
        os.environ[_MEMORY_FRACTIONS[0]] = str(memory_fraction())
    if not _has_nvidia_device():
        # Without a GPU the plugin only compiles, for `plan`, so its libraries need not be there.
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    logging.getLogger("jax._src.xla_bridge").addFilter(_note_plugin_failure)


def memory_fraction() -> float:
    """Return the share of a GPU's memory that XLA may use, once `configure_backends` has run."""
    preallocates = os.environ.get(_PREALLOCATE, "false") not in ("false", "False", "0")
    return float(_chosen_fraction() or (_XLA_FRACTION if preallocates else _OUR_FRACTION))


def _chosen_fraction() -> str | None:
    return next(filter(None, map(os.environ.get, _MEMORY_FRACTIONS)), None)


def warn_of_idle_gpu() -> None:
    """Tell a user who has a GPU, or installed for a GPU or a TPU, why JAX is on the CPU."""
    try:
        backend = jax.default_backend()
    except RuntimeError as error:
        raise HumorJaxError(f"JAX could not start: {error}") from error
    if backend == "cpu" and (cause := _why_no_gpu() or _why_no_tpu()):
        log.warning("JAX is using the CPU. %s", cause)


def _why_no_gpu() -> str | None:
    present = _has_nvidia_device() or shutil.which("nvidia-smi")
    if platforms := jax.config.values["jax_platforms"]:
        return f"JAX_PLATFORMS={platforms} rules out this machine's GPU." if present else None
    cuda12, cuda13 = _installed("jax-cuda12-plugin"), _installed("jax-cuda13-plugin")
    # The `plan` extra has the plugin too, but not cuDNN.
    if not (present or cuda12 or (cuda13 and _installed("nvidia-cudnn-cu13"))):
        return None
    if not (cuda12 or cuda13):
        return f"This machine seems to have an NVIDIA GPU, but JAX has no CUDA plugin: {_EXTRAS}."
    if not _has_nvidia_device():
        return (
            "It was installed for a GPU, but no NVIDIA device is visible: the driver is not "
            "loaded, or this job or container was given none."
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU."
    cause = f"Its CUDA plugin did not start: {' '.join(_plugin_failures) or _refusal('cuda')}"
    if cuda12 and _installed("nvidia-cudnn-cu13"):
        return f"{cause} Libraries for both CUDA 12 and CUDA 13 are installed, and they clash."
    return f"{cause} To install its libraries: {_EXTRAS}."


def _why_no_tpu() -> str | None:
    if jax.config.values["jax_platforms"] or not _installed("libtpu"):
        return None
    return f"It was installed for a TPU: {_refusal('tpu')}"


def _refusal(backend: str) -> str:
    try:
        jax.devices(backend)
    except RuntimeError as error:
        return f"{error}."
    return "another backend is the default."


def _note_plugin_failure(record: logging.LogRecord) -> bool:
    """Suppress the traceback that JAX logs for a failed plugin, and keep its cause for later."""
    if record.exc_info:
        _plugin_failures.append(" ".join(str(record.exc_info[1]).split()))
    return not record.exc_info


def _has_nvidia_device() -> bool:
    return any(map(os.path.exists, _NVIDIA_DEVICES))


def _installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))
