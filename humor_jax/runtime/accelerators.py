"""Starting JAX's GPU and TPU backends, and saying why one was not used."""

import logging
import os
import shutil
from importlib import metadata

import jax

from humor_jax.errors import HumorJaxError

_NVIDIA_DEVICES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # Those that JAX looks for.
_MEMORY_FRACTIONS = {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}
_EXTRAS = 'pip install ".[cuda]", or ".[cuda12]" for a card or a driver too old for CUDA 13'

log = logging.getLogger(__name__)

_plugin_failures: list[str] = []


def configure_backends() -> None:
    """Set JAX's defaults for GPUs. It has no effect once JAX has looked for devices."""
    if not _MEMORY_FRACTIONS & os.environ.keys():
        # JAX would take three quarters of a GPU at once, and leave too little for a second process.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not _has_nvidia_device():
        # Here the plugin can only compile, for `plan`, and needs none of the libraries it checks.
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    logging.getLogger("jax._src.xla_bridge").addFilter(_note_plugin_failure)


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
    """Keep the cause for our own warning, in place of the traceback that JAX would log."""
    if record.exc_info:
        _plugin_failures.append(" ".join(str(record.exc_info[1]).split()))
    return not record.exc_info


def _has_nvidia_device() -> bool:
    return any(map(os.path.exists, _NVIDIA_DEVICES))


def _installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))
